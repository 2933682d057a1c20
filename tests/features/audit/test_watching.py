"""The scheduled checks, quarantine, and the rebuild that ends it."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from threading import Event
from types import SimpleNamespace

import pytest

from bahi.client import errors
from bahi.features.audit.checks import accounts
from bahi.features.audit.checks.catching_up import check_now
from tests.features.audit.damage import (
    audit,
    findings,
    keep_some_books,
    run_on,
    tamper,
    wait_for_anchors,
)
from tests.support.bookkeeper import Bookkeeper, transfer, unique
from tests.support.servers import ADMIN_KEY, eventually, run_bahi

pytestmark = pytest.mark.long


def alarms(books, account=None):
    events = books.http.get("/v1/events", params={"types": "check.failed"}).json()["data"]
    return [event["data"] for event in events if account in (None, event["data"]["account"])]


def brought_up_to_date(server, database):
    books = SimpleNamespace(shards=range(database.shards))
    return audit(database, server.data, partial(check_now, books))


def first_shard(books):
    return books.shards()[0].name


def test_no_check_raises_a_false_alarm_under_load(books, server, database):
    daily = [{"direction": "debit", "per": "day", "max_amount": 10**9}]
    wallets = [books.wallet(10**6, limits=daily if n % 2 else []) for n in range(6)]
    fees, done = books.open("fees", "revenue", shared=True), Event()

    def trade(seed):
        dice = random.Random(seed)
        while not done.is_set():
            payer, payee = dice.sample(wallets, 2)
            when = datetime.now(UTC) - timedelta(hours=dice.randrange(3))
            with suppress(errors.Unavailable):
                books.refund(books.pay(payer, payee, 9, effective_at=when).id, amount=2)
                hold = books.reserve(dice.choice(wallets[::2]), fees, 5)
                books.capture(hold.id, amount=3, final=dice.random() < 0.5)
                entry = {"postings": transfer(payer, fees, 1), "effective_at": when}
                books.post_batch([{**entry, "idempotency_key": unique()} for _ in range(40)])

    with ThreadPoolExecutor() as threads:
        trading = [threads.submit(trade, seed) for seed in range(3)]
        try:
            for _ in range(5):
                assert findings(database, server.data, step=300) == []
                assert brought_up_to_date(server, database) == []
        finally:
            done.set()
    assert [each.result() for each in trading] == [None] * 3
    assert alarms(books) == []


def test_a_check_that_is_cut_short_does_not_pass_over_drift(serve, new_database, monkeypatch):
    server = serve(*new_database.flags, "--role", "api")  # So no scheduled check runs.
    with Bookkeeper(server.url) as books:
        wallet = books.wallet(100, shard=first_shard(books))
        tamper(new_database, f"UPDATE accounts SET credits = 1100 WHERE name = '{wallet}'")
        books.deposit(wallet, 10)

    async def crash(*_):
        raise ConnectionResetError

    with monkeypatch.context() as patched:
        patched.setattr(accounts, "count_ahead", crash)
        with pytest.raises(ConnectionResetError):
            brought_up_to_date(server, new_database)

    found = brought_up_to_date(server, new_database)
    assert ("counters", wallet) in [(finding.check, finding.account) for finding in found]


def test_drift_quarantines_a_wallet_until_it_is_rebuilt(books, server, database):
    wallet, key = books.wallet(100, shard=first_shard(books)), unique()
    drift = books.metric("bahi_drift_total", check="counters")
    tamper(database, f"UPDATE accounts SET credits = 1100 WHERE name = '{wallet}'")
    books.deposit(wallet, 10)

    eventually(lambda: len(alarms(books, wallet)) == 2)
    assert books.account(wallet).quarantined
    eventually(lambda: books.metric("bahi_drift_total", check="counters") == drift + 1)
    with pytest.raises(errors.Unavailable, match="quarantine"):
        books.pay(wallet, books.bank, 50, idempotency_key=key)
    books.deposit(wallet, 1)
    shown = run_bahi("checks", BAHI_URL=books.url, BAHI_API_KEY=ADMIN_KEY)
    assert shown.returncode == 1
    assert f"the counters of {wallet} differ" in shown.stdout
    assert "counters" in [finding.check for finding in brought_up_to_date(server, database)]

    rebuilt = run_on(server, database, "rebuild")
    assert rebuilt.returncode == 0, rebuilt.stdout + rebuilt.stderr
    books.pay(wallet, books.bank, 50, idempotency_key=key)
    assert books.posted(wallet) == 61
    assert brought_up_to_date(server, database) == []
    assert sorted(alarm["check"] for alarm in alarms(books, wallet)) == ["counters", "running"]
    [logged] = books.actions(action="account.rebuilt")
    assert (logged.principal[:6], logged.subject) == ("local:", wallet)

    # The two deposits keep the running balances that they were given.
    [note] = findings(database, server.data)
    assert (note.check, note.level, note.account) == ("running", "note", wallet)
    tamper(
        database,
        "UPDATE postings SET balance_after = balance_after - 1000 FROM accounts "
        f"WHERE balance_after > 1000 AND account_id = id AND name = '{wallet}'",
    )


def test_a_scan_finds_terms_that_no_entry_touches(books, server, database):
    wallet = books.wallet(100, shard=first_shard(books))
    tamper(database, f"UPDATE accounts SET overdraft_limit = 5000 WHERE name = '{wallet}'")
    eventually(lambda: books.account(wallet).quarantined)

    # The quarantine's own record has the false limit in it, and must not make that true.
    assert "terms" in [finding.check for finding in findings(database, server.data)]
    assert run_on(server, database, "rebuild").returncode == 0
    assert not books.account(wallet).quarantined
    with pytest.raises(errors.InsufficientFunds):
        books.pay(wallet, books.bank, 101)


def test_a_rebuild_restores_all_that_is_derived_but_not_from_an_unsound_journal(
    books, server, database
):
    ledger = keep_some_books(books)
    books.begin_closing("2020-01-31")
    wait_for_anchors(database)
    derived = [
        "SELECT id, debits, credits, pending_debits, version, last_late_seq FROM accounts",
        "SELECT seq, status, expires_at, authorised::jsonb, captured::jsonb, forced FROM holds",
        "SELECT seq, refunded::jsonb FROM refund_totals",
        "SELECT closing_through FROM head",
        "TABLE open_holds",
        "TABLE links",
    ]
    before = [set(map(tuple, database.query(sql))) for sql in derived]
    its_own = f"WHERE seq BETWEEN {ledger.sale} AND {ledger.voided}"
    tamper(
        database,
        f"""
        UPDATE postings SET amount = amount + 1 WHERE seq = {ledger.mistake};
        UPDATE accounts SET debits = 3, pending_debits = 0, version = 1, last_late_seq = 0,
            tallies = NULL
        WHERE name IN ('{ledger.wallet}', '{ledger.card}', '{ledger.busy}');
        UPDATE anchors SET debits = debits + 1;
        UPDATE group_totals SET debits = debits + 1;
        UPDATE head SET closing_through = NULL;
        DELETE FROM holds {its_own}; DELETE FROM open_holds {its_own};
        DELETE FROM refund_totals {its_own}; DELETE FROM links {its_own};
        DELETE FROM idempotency_keys {its_own};
        """,
    )

    refused = run_on(server, database, "rebuild", "--json")
    assert refused.returncode == 1
    assert [finding["seq"] for finding in json.loads(refused.stdout)["refused_for"]] == [
        ledger.mistake
    ]
    assert database.query(f"SELECT FROM holds {its_own}") == []

    tamper(database, f"UPDATE postings SET amount = amount - 1 WHERE seq = {ledger.mistake}")
    rebuilt = run_on(server, database, "rebuild")
    assert rebuilt.returncode == 0, rebuilt.stdout + rebuilt.stderr
    assert [set(map(tuple, database.query(sql))) for sql in derived] == before
    assert findings(database, server.data) == []
    assert {total.closing for total in books.trial_balance().totals} == {0}
    with pytest.raises(errors.LimitExceeded):
        books.pay(ledger.card, books.bank, 281)


def test_a_clearing_account_lists_what_is_open_and_warns_only_of_the_old(books, server, database):
    transit = books.open("transit", clearing=True, shared=True, clears_within=86_400)
    first, last = (books.open("till", "asset", shard=books.shards()[n].name) for n in (0, -1))
    long_ago = datetime.now(UTC) - timedelta(days=3)
    for reference in ("cleared", "short"):
        books.pay(first, transit, 100, reference=reference, effective_at=long_ago)
    books.pay(transit, last, 100, reference="cleared")
    books.pay(transit, last, 70, reference="short")
    books.pay(first, transit, 5, reference="used again", effective_at=long_ago)
    books.pay(transit, first, 5, reference="used again", effective_at=long_ago)
    books.pay(first, transit, 8, reference="used again")
    books.pay(first, transit, 1)

    items = [(item.reference, item.amount, item.overdue) for item in books.open_items(transit)]
    assert items == [(None, 1, False), ("short", 30, True), ("used again", 8, False)]
    path, pages = f"/v1/accounts/{transit}/open-items", [{"next": None}]
    for _ in items:
        after = {"after": pages[-1]["next"]} if pages[-1]["next"] else {}
        pages.append(books.http.get(path, params={"limit": 1, **after}).json())
    assert [page["data"][0]["amount"] for page in pages[1:]] == [1, 30, 8]
    assert pages[-1]["next"] is None
    listed = run_bahi("open-items", transit, BAHI_URL=books.url, BAHI_API_KEY=ADMIN_KEY)
    assert "overdue" in listed.stdout.splitlines()[2]

    verified = run_on(server, database, "verify", "--json")
    found = [
        finding
        for finding in json.loads(verified.stdout)["findings"]
        if finding["account"] == transit
    ]
    assert verified.returncode == 0
    assert [finding["level"] for finding in found] == ["note", "note", "warning"]
    assert "0.30 INR open under 'short' for 3 days" in found[-1]["detail"].replace('"', "'")


def test_an_item_that_was_cleared_from_another_shard_starts_its_age_anew(books):
    transit = books.open("transit", clearing=True, shared=True, clears_within=86_400)
    first, last = (books.open("till", "asset", shard=books.shards()[n].name) for n in (0, -1))
    monday, tuesday = (datetime.now(UTC) - timedelta(days=n) for n in (5, 4))
    for reference in ("here again", "there again"):
        books.pay(first, transit, 100, reference=reference, effective_at=monday)
        books.pay(transit, last, 100, reference=reference, effective_at=tuesday)
    here = books.pay(first, transit, 100, reference="here again")
    there = books.pay(last, transit, 100, reference="there again")

    items = [(item.amount, item.since, item.overdue) for item in books.open_items(transit)]
    assert items == [(100, here.effective_at, False), (100, there.effective_at, False)]


def test_a_key_with_prefixes_sees_only_its_own_open_items(books):
    own, other = (books.open(stem, clearing=True) for stem in ("own:transit", "transit"))
    narrow = books.acting_as("reader", prefixes=["own"])
    assert list(narrow.open_items(own)) == []
    for read in (narrow.checks, partial(narrow.open_items, other)):
        with pytest.raises(errors.Forbidden):
            read()
    assert len(books.acting_as("reader").checks().shards) == len(books.shards())
    with pytest.raises(errors.NotFound):
        books.open_items("nobody")
    with pytest.raises(errors.InvalidRequest, match="not a clearing account"):
        books.open_items(books.bank)
