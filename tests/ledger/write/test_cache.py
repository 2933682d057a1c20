"""The writer decides from what it remembers. Whatever has happened since, it is never wrong."""

import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from bahi.client import errors
from bahi.domain.accounts import Terms
from bahi.domain.chart import add_account
from bahi.domain.draft import Draft
from bahi.ledger.write import cache
from tests.support.bookkeeper import Bookkeeper, transfer, unique

pytestmark = [pytest.mark.one_shard, pytest.mark.long]


def batches(books, decided_from):
    return books.metric("bahi_batches_total", decided_from=decided_from)


def warm(books, wallet):
    """Pay into and out of a wallet, until the writer does that with no read."""
    for _ in range(200):
        before = batches(books, "cache")
        books.deposit(wallet, 1)
        books.pay(wallet, books.bank, 1)
        if batches(books, "cache") == before + 2:
            return
    pytest.fail("the cache was never used")


def test_a_declined_spend_stays_declined_after_a_top_up(books):
    wallet, key = books.wallet(funds=10), unique()
    with pytest.raises(errors.InsufficientFunds):
        books.pay(wallet, books.bank, 50, idempotency_key=key)
    books.deposit(wallet, 90)
    warm(books, wallet)

    with pytest.raises(errors.InsufficientFunds, match="has 10 available"):
        books.pay(wallet, books.bank, 50, idempotency_key=key)
    assert books.posted(wallet) == 100


@pytest.mark.parametrize("funds", [50, 500], ids=["could not pay again", "could pay again"])
def test_a_spend_that_was_posted_replays(books, funds):
    wallet, key = books.wallet(funds=funds), unique()
    first = books.pay(wallet, books.bank, 50, idempotency_key=key)
    warm(books, wallet)

    assert books.pay(wallet, books.bank, 50, idempotency_key=key) == first
    assert books.posted(wallet) == funds - 50


def test_what_another_server_has_spent_cannot_be_spent_again(books, serve, database):
    wallet = books.wallet(funds=100)
    with Bookkeeper(serve(*database.flags, "--role", "api").url) as other:
        warm(books, wallet)
        other.pay(wallet, books.bank, 100)
        with pytest.raises(errors.InsufficientFunds):
            books.pay(wallet, books.bank, 100)

        warm(books, wallet)
        other.deposit(wallet, 30)
        books.pay(wallet, books.bank, 30)
    assert books.posted(wallet) == 0


def test_an_account_that_was_changed_in_the_database_is_read_again(books, database):
    wallet = books.wallet(funds=100)
    warm(books, wallet)
    database.execute(f"UPDATE accounts SET status = 'frozen' WHERE name = '{wallet}'")
    with pytest.raises(errors.AccountFrozen):
        books.pay(wallet, books.bank, 1)
    database.execute(f"UPDATE accounts SET status = 'open' WHERE name = '{wallet}'")


def test_a_lost_deposit_cannot_be_spent_while_the_head_only_creeps(serve, new_database):
    live = new_database
    with Bookkeeper(serve(*live.flags, "--role", "api").url, deadline_s=60) as books:
        wallet = books.wallet(funds=1)
        live.execute("UPDATE head SET turn = turn + 1, created_at = now() + interval '30 seconds'")
        books.deposit(wallet, 1)
        backup = live.copy_while_served()
        books.deposit(wallet, 100)

        # Another server's commit there gets the same version, place and time as the lost one.
        second = serve(*backup.flags, "--role", "api")
        with Bookkeeper(second.url) as other:
            other.pay(books.bank, wallet, 1)
        second.stop()
        live.replace_with(backup)

        with pytest.raises(errors.InsufficientFunds):
            books.pay(wallet, books.bank, 100)


def test_a_deposit_that_a_restore_or_a_failover_lost_cannot_be_spent(serve, new_database):
    live = new_database
    with Bookkeeper(serve(*live.flags, "--role", "api").url, deadline_s=60) as books:
        wallet = books.wallet(funds=1)
        backup = live.copy_while_served()
        books.deposit(wallet, 100)
        warm(books, wallet)
        version = live.value("SELECT turn FROM head")

        # Other work brings the older copy to the very version that the writer remembers.
        backup.execute(f"""
            DO $$ BEGIN WHILE (SELECT turn FROM head) < {version} LOOP
                UPDATE head SET turn = turn + 1;
            END LOOP; END $$
        """)
        live.replace_with(backup)

        with pytest.raises(errors.InsufficientFunds):
            books.pay(wallet, books.bank, 100)
    live.audit()


def test_any_text_is_stored_as_it_was_sent(books):
    dice, wallet = random.Random(18), books.wallet()
    pieces = ["\\", '"', "{", "}", ",", " ", "NULL", "\n", "\\x41", "'", "é", "\\u0000", "$now"]
    texts = [*pieces, *("".join(dice.choices(pieces, k=6)) for _ in range(60))]
    items = [
        {
            "idempotency_key": f"{unique()}{text}",
            "postings": transfer(books.bank, wallet, 1),
            "reference": text,
            "metadata": {text: text},
        }
        for text in texts
    ]
    assert books.post_batch(items) == books.post_batch(items)

    stored = [(entry.reference, entry.metadata) for entry in books.entries(account=wallet)]
    assert stored == [(text, {text: text}) for text in texts]


def test_the_cache_forgets_the_accounts_that_it_has_used_least_recently(monkeypatch):
    monkeypatch.setattr(cache, "_MOST_BYTES", 20_000)
    monkeypatch.setattr(cache, "_EVICTED_AT_ONCE", 1)
    now, kept = datetime(2026, 6, 15, tzinfo=UTC), cache.Cache()
    head = cache.Head(0, now, 0, 1, None, None, (), 0)
    names = [f"seller:{number}" for number in range(100)]

    for name in names:
        draft = Draft(0, 0, now, ZoneInfo("UTC"))
        for used in ("cash", name):
            add_account(draft, Terms(used, "asset", "INR", used), 0, metadata="x" * 4000)
        kept.remember(kept.head or head, None, draft)

    assert kept.lacks({"cash", *names}) == set(names[:-3])
