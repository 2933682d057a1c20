"""What goes on while one shard is down, and what stops."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from tests.support.bookkeeper import Bookkeeper, at_once, codes, transfer
from tests.support.ledgers.regions import STALLED, key_at
from tests.support.servers import ADMIN_KEY, Server, eventually, reason

pytestmark = [pytest.mark.own_shards, pytest.mark.long]


@pytest.mark.parametrize("lost", ["north", "south"])
def test_the_other_shards_go_on(books, regions, lost):
    bank = books.open("bank", "asset", shared=True)
    away = books.wallet(100, shard=lost)
    asha, bela = books.wallet(100, shard="west"), books.wallet(shard="west")
    books.pay(bank, bela, 1)
    pay = partial(books.pay, asha, amount=10)
    stopped = {
        "a balance there": partial(books.balance, away),
        "a shared balance": partial(books.balance, bank),
        "totals": partial(books.totals),
        "a search": lambda: list(books.entries(kind="sale")),
        "an entry with a leg there": partial(pay, away, idempotency_key=key_at("west")),
        "an entry whose key's home is there": partial(pay, bela, idempotency_key=key_at(lost)),
    }

    with regions.down(lost):
        pay(bela, idempotency_key=key_at("west"))
        pay(bank, idempotency_key=key_at("west"))
        assert [line.balance for line in books.statement(asha).lines] == [100, 90, 80]
        outcomes = dict(zip(stopped, codes(at_once(stopped.values())), strict=True))
        assert outcomes == dict.fromkeys(stopped, "unavailable")
        assert (books.available(asha), books.posted(bela)) == (80, 11)
        assert [shard.name for shard in books.shards() if not shard.up] == [lost]
        assert books.http.get("/readyz").status_code == 200

    assert set(codes(at_once(stopped.values()))) == {"ok"}
    assert [books.posted(account) for account in (asha, bela, away)] == [60, 21, 110]


def test_a_hold_ends_and_frees_its_payer_while_the_payees_shard_is_down(books, regions):
    wallet, shop = books.wallet(100, shard="west"), books.wallet(shard="south")
    voided, expiring = books.reserve(wallet, shop, 30), books.reserve(wallet, shop, 70)
    books.adjust_hold(expiring.id, expires_at=datetime.now(UTC) + timedelta(seconds=2))

    with regions.down("south"):
        assert books.void(voided.id, idempotency_key=key_at("west")).status == "in_transit"
        eventually(lambda: books.available(wallet) == 100)

    eventually(lambda: books.balance(shop).pending_credits == 0)


def test_a_batch_that_needs_a_shard_that_is_down_can_be_sent_again(books, regions):
    bank = books.open("bank", "asset", shared=True)
    items = [
        {
            "idempotency_key": key_at(shard),
            "postings": transfer(bank, books.wallet(shard=shard), 10),
        }
        for shard in ("north", "south", "west")
    ]
    with regions.down("south"):
        assert codes(at_once([partial(books.post_batch, items)])) == ["outcome_unknown"]

    assert codes(books.post_batch(items)) == ["ok"] * 3
    assert books.posted(bank) == 30


def shards_down(books):
    ready = books.http.get("/readyz")
    assert ready.status_code == 200
    return ready.json().get("shards_down", [])


def test_a_server_starts_while_a_shard_is_down_and_takes_it_in(books, serve, regions):
    away = books.wallet(100, shard="south")
    asha, bela = books.wallet(100, shard="west"), books.wallet(shard="west")
    regions.query("south", "REVOKE SELECT ON accounts FROM bahi")  # Only a start grants it again.

    with regions.down("south"):
        assert "database of shard south" in reason("shards", "add", *regions.flags)
        late = serve(*regions.flags, admin_key=f"{ADMIN_KEY}-2")
        served = Bookkeeper(late.url, f"{ADMIN_KEY}-2")
        served.pay(asha, bela, 10, idempotency_key=key_at("west"))
        assert shards_down(served) == ["south"]
        assert codes(at_once([partial(served.balance, away)])) == ["unavailable"]

    eventually(lambda: not shards_down(served))
    served.pay(away, bela, 5)
    assert [served.posted(name) for name in (away, asha, bela)] == [95, 90, 15]
    assert '"level":"error"' not in late.log


def test_a_shard_that_returns_is_not_used_until_it_passes_the_checks(books, serve, regions):
    payer, payee = books.wallet(100, shard="south"), books.wallet(shard="west")
    books.pay(payer, payee, 30)
    [[ledger]] = regions.query("south", "SELECT ledger FROM head")
    # Each flaw is a way to spoil the shard, and a way to mend it.
    stranger = (
        "UPDATE head SET ledger = gen_random_uuid()",
        f"UPDATE head SET ledger = '{ledger}'",
    )
    newer = ("INSERT INTO migrations VALUES (999)", "DELETE FROM migrations WHERE number = 999")
    behind = ("UPDATE outbox SET shard = shard + 50", "UPDATE outbox SET shard = shard - 50")
    flaws = {"another ledger": stranger, "upgrade Bahi": newer, "that shard has lost": behind}

    def change(sql):
        with regions.session("south") as session:
            session.tamper(f"SET LOCAL session_replication_role = replica; {sql}")

    for spoil, _ in flaws.values():
        change(spoil)
    with regions.down("south"):
        late = serve(*regions.flags, "--role", "api")
    served = Bookkeeper(late.url)

    for complaint, (_, mend) in flaws.items():
        eventually(lambda complaint=complaint: complaint in late.log)
        assert shards_down(served) == ["south"]
        assert codes(at_once([partial(served.balance, payer)])) == ["unavailable"]
        change(mend)
    eventually(lambda: not shards_down(served))
    assert served.posted(payer) == 70


def test_a_server_starts_while_a_shard_cannot_be_migrated(server, serve, regions, cluster):
    setting = f"ALTER DATABASE {regions.databases['west'].name} SET default_transaction_read_only"
    cluster.execute(f"{setting} = on")
    try:
        served = Bookkeeper(serve(*regions.flags, "--role", "api").url)
        assert shards_down(served) == ["west"]
    finally:
        cluster.execute(f"{setting} = off")
    eventually(lambda: not shards_down(served))


def test_a_shard_is_taken_in_while_another_is_down(server, serve, regions):
    with ExitStack() as outage:
        outage.enter_context(regions.down("south"))
        served = Bookkeeper(serve(*regions.flags, "--role", "api").url)
        with regions.down("west"):
            outage.close()
            eventually(lambda: shards_down(served) == ["west"])


def test_a_server_waits_for_its_first_database_and_says_so(server, regions):
    again = Server(server.data.parent / "again", *regions.flags, "--role", "api")
    again.data.symlink_to(server.data)
    again.joins_ledger = False
    try:
        with regions.down("north"):
            again.launch()
            eventually(lambda: "waiting_for_database" in again.log, seconds=60)
        assert shards_down(Bookkeeper(again.wait_until_serving().url)) == []
    finally:
        again.stop()


def test_a_shard_that_is_stuck_sheds_only_its_own_requests(serve, regions):
    books = Bookkeeper(serve(*regions.flags, "--queue-limit", "3", "--role", "api").url)
    accounts = {
        shard: [books.open("till", shard=shard) for _ in range(2)] for shard in ("south", "west")
    }

    def pay(region):
        return books.pay(*accounts[region], 1, idempotency_key=key_at(region))

    with ThreadPoolExecutor(4) as threads, regions.stalling_entries("south") as south:
        threads.submit(pay, "south")
        eventually(lambda: south.query(STALLED))
        for _ in range(3):
            threads.submit(pay, "south")
        eventually(lambda: books.metric("bahi_queued_requests", shard="south") == 3)
        assert codes(at_once([partial(pay, "south"), partial(pay, "west")])) == ["overloaded", "ok"]


def test_one_worker_has_each_shards_lease_and_another_takes_over(serve, new_database):
    flags = [*new_database.flags, "--shards", "2"]
    books = Bookkeeper(serve(*flags, "--role", "api").url)
    wallet = books.wallet(100)
    books.reserve(wallet, books.bank, 40, expires_at=datetime.now(UTC) + timedelta(seconds=1))
    first = serve(*flags, "--role", "worker")
    eventually(lambda: Bookkeeper(first.url).metric("bahi_lease_held") == 2)
    eventually(lambda: books.available(wallet) == 100)

    second = Bookkeeper(serve(*flags, "--role", "worker").url)
    assert second.http.get(f"/v1/accounts/{wallet}").status_code == 404
    assert (second.metric("bahi_lease_held"), books.metric("bahi_lease_held")) == (0, 0)

    first.process.kill()
    books.reserve(wallet, books.bank, 40, expires_at=datetime.now(UTC) + timedelta(seconds=1))
    eventually(lambda: books.available(wallet) == 100)
    eventually(lambda: second.metric("bahi_lease_held") == 2)
