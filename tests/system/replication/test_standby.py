"""With a synchronous standby required, nothing is answered or shown that the standby lacks."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import pytest

from bahi.domain.sharding.placement import key_homes
from tests.support.audit import audit
from tests.support.bookkeeper import Bookkeeper, unique
from tests.support.databases import SERVING
from tests.support.ledgers import nodes
from tests.support.ledgers.nodes import Node
from tests.support.ledgers.regions import write_shard_file
from tests.support.servers import eventually
from tests.system.replication.pairs import WAITING, Pair, outcome, patient


@pytest.fixture
def pair(tmp_path):
    with ExitStack() as stack:
        yield Pair(stack, tmp_path)


def test_without_a_standby_writes_fail_closed_and_reads_go_on(pair, serve):
    books = Bookkeeper(serve(*pair.flags).url)
    wallet = books.wallet(100)
    deposit = partial(books.deposit, wallet, 10, idempotency_key=unique())

    pair.standby.kill()
    eventually(lambda: not pair.primary.database.query("SELECT FROM pg_stat_replication"))
    assert "no synchronous standby" in books.http.get("/readyz").json()["detail"]
    assert outcome(deposit) == "unavailable"
    assert patient(books).posted(wallet) == 100

    # PostgreSQL would now commit at once, with no warning.
    pair.primary.set("synchronous_standby_names", "")
    pair.standby.start()
    assert outcome(deposit) == "unavailable"

    pair.primary.replicate_synchronously()
    assert eventually(lambda: outcome(deposit) == "ok")
    assert books.posted(wallet) == 110


def test_a_commit_whose_wait_was_cancelled_is_never_relied_on(pair, serve):
    books = Bookkeeper(serve(*pair.flags, "--role", "api").url)
    wallet, key = books.wallet(100), unique()
    deposit = partial(books.deposit, wallet, 10, idempotency_key=key)

    pair.link.is_silent = True
    with pair.waits_cancelled():
        # The second time, the entry is visible and the request is a replay.
        assert [outcome(deposit), outcome(deposit)] == ["outcome_unknown"] * 2
        assert outcome(partial(books.balance, wallet)) == "unavailable"
        assert outcome(lambda: list(books.entries(account=wallet))) == "unavailable"

    pair.fail_over()
    assert patient(books).posted(wallet) == 100
    patient(books).pay(books.bank, wallet, 10, idempotency_key=key)
    assert books.posted(wallet) == 110
    pair.primary.database.audit()


def test_a_commit_that_shows_after_the_primarys_restart_is_not_relied_on_either(pair, serve):
    books = Bookkeeper(serve(*pair.flags, "--role", "api").url)
    wallet = books.wallet(100)
    deposit = partial(books.deposit, wallet, 10, idempotency_key=unique())

    pair.link.is_silent = True
    with ThreadPoolExecutor(1) as thread:
        attempt = thread.submit(outcome, deposit)
        eventually(lambda: pair.primary.database.query(WAITING))
        pair.primary.kill()
    pair.primary.start()

    assert attempt.result() == "outcome_unknown"
    assert pair.primary.database.value("SELECT count(*) FROM entries") == 2
    assert [outcome(deposit), outcome(partial(books.balance, wallet))] == ["unavailable"] * 2

    pair.standby.kill()
    pair.link.is_silent = False
    pair.standby.start()
    eventually(lambda: outcome(deposit) == "ok")
    pair.fail_over()
    assert patient(books).posted(wallet) == 110


def test_the_relay_delivers_nothing_that_its_sources_standby_lacks(pair, serve, tmp_path):
    """Or the payee would keep money that the payer, after a failover, never paid."""
    with Node(tmp_path / "south") as south, Node(tmp_path / "south-standby") as south_standby:
        south_standby.follow(south.found())
        south.replicate_synchronously()
        flags = write_shard_file(
            tmp_path / "shards.toml",
            [
                nodes.site("south", south.port),
                nodes.site("north", pair.primary.port, pair.standby.port),
            ],
        )
        books = Bookkeeper(serve(*flags, "--require-standby").url)
        payer, payee = books.wallet(100, shard="north"), books.wallet(shard="south")
        hold = books.reserve(payer, payee, 30)
        key = next(key for key in iter(unique, None) if key_homes(key, [0, 1], []) == [1])

        pair.link.is_silent = True
        with pair.waits_cancelled():
            assert outcome(partial(books.void, hold.id, idempotency_key=key)) == "outcome_unknown"
            time.sleep(2)  # The relay looks four times a second.
        assert books.balance(payee).pending_credits == 30

        pair.fail_over()
        patient(books).capture(hold.id)
        assert [books.posted(payer), books.posted(payee)] == [70, 30]
        audit(south.database, pair.primary.database)


@pytest.mark.parametrize("shards", ["1", "2"])
def test_a_replica_says_how_fresh_it_is_and_a_balance_never_comes_from_it(pair, serve, shards):
    replica = ["--replica-database", nodes.url(SERVING, pair.standby.port)]
    books = Bookkeeper(serve(*pair.flags, *replica, "--shards", shards).url)
    wallet = books.wallet()
    first = books.deposit(wallet, 100)
    statement = partial(books.statement, wallet, replica=True)
    eventually(lambda: statement().fresh_as_of > first.created_at)
    assert books.totals(wallet, replica=True)[0].posted == statement().closing_balance == 100

    pair.standby.database.execute("SELECT pg_wal_replay_pause()")
    paused = "SELECT pg_get_wal_replay_pause_state() = 'paused'"
    eventually(lambda: pair.standby.database.value(paused))
    second = books.deposit(wallet, 20)

    assert (books.posted(wallet), books.statement(wallet).closing_balance) == (120, 120)
    assert statement().closing_balance == 100
    assert statement().fresh_as_of < second.created_at
    assert books.http.get(f"/v1/accounts/{wallet}/balance?replica=true").status_code == 400

    def lag():
        return max(books.samples("bahi_replica_lag_seconds"))

    eventually(lambda: lag() > 1)
    pair.standby.database.execute("SELECT pg_wal_replay_resume()")
    eventually(lambda: lag() == 0)
