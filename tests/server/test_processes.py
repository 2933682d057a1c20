"""A server of several processes is still one server to its callers and its operator."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, unique, wire
from tests.support.charts import example_chart, order, with_commission
from tests.support.servers import ADMIN_KEY, Server, eventually, has_ended, reason

pytestmark = [pytest.mark.long, pytest.mark.one_shard]

WAITING = """
SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'
"""
LOCK_HEAD = "BEGIN; SELECT FROM head FOR UPDATE"
ON_SIXTEEN_CORES = """
import os
from bahi.cli.main import main
from bahi.server.processes import sizing
del os.environ["BAHI_PROCESSES"]
sizing.usable_cores, sizing.usable_memory = lambda: 16, lambda: 64 * 2**30
main()
"""
CONNECTIONS = 20  # The kernel picks a front for each, so these all but surely reach both.


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    flags = ("--processes", 2, "--queue-limit", 5)
    with Server(tmp_path_factory.mktemp("server"), *database.flags, *flags) as running:
        yield running


@pytest.fixture
def books(server, database):
    """It retries, since a test may have just killed the front that it was connected to."""
    with Bookkeeper(server.url, deadline_s=60) as bookkeeper:
        yield bookkeeper
    database.audit()


def on_every_front(server, act, api_key=ADMIN_KEY):
    outcomes = []
    for _ in range(CONNECTIONS):
        with Bookkeeper(server.url, api_key) as books, books.http:
            outcomes.append(act(books))
    return outcomes


def status_of(path):
    return lambda books: books.http.get(path).status_code


def test_a_revoked_key_is_refused_by_every_front(server, books):
    key = books.issue_key(unique("till"), "service")
    assert set(on_every_front(server, status_of("/v1/ledger"), key.secret)) == {200}
    books.revoke_key(key.id)
    assert set(on_every_front(server, status_of("/v1/ledger"), key.secret)) == {401}


def test_every_front_books_by_the_chart_that_was_just_applied(server, books):
    def commission(books):
        entry = books.book_event("payment.captured", order("asha", 10_000), id=unique("evt"))
        return entry.postings[-1].amount

    books.apply_chart(with_commission(example_chart("marketplace"), "10%", 1))
    assert set(on_every_front(server, commission)) == {-1000}
    books.apply_chart(with_commission(example_chart("marketplace"), "20%", 2))
    assert set(on_every_front(server, commission)) == {-2000}


def test_the_queues_limit_is_for_all_fronts_together(server, books, database):
    wallet = books.wallet(funds=1)

    def deposit(books):
        return books.send("/v1/entries", wire(bank, wallet, 100)).status_code

    bank = books.bank
    with ThreadPoolExecutor(6) as threads, database.session() as holder:
        holder.execute(LOCK_HEAD)
        accepted = [threads.submit(books.deposit, wallet, 1)]
        eventually(lambda: database.query(WAITING))
        accepted += [threads.submit(books.deposit, wallet, 1) for _ in range(5)]
        eventually(lambda: books.metric("bahi_queued_requests") == 5)
        assert set(on_every_front(server, deposit)) == {429}
        holder.execute("ROLLBACK")

    assert {future.result().status for future in accepted} == {"posted"}
    assert books.posted(wallet) == 7


def test_every_front_knows_a_key_while_the_database_is_away(server, books, cluster, database):
    scraper = books.acting_as("reader")
    assert scraper.http.get("/metrics").status_code == 200
    cluster.execute(f"ALTER DATABASE {database.name} ALLOW_CONNECTIONS false")
    try:
        sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1"
        cluster.query(sessions, database.name)
        eventually(
            lambda: set(on_every_front(server, status_of("/metrics"), scraper.api_key)) == {200}
        )
        assert set(on_every_front(server, status_of("/readyz"))) == {503}
    finally:
        cluster.execute(f"ALTER DATABASE {database.name} ALLOW_CONNECTIONS true")


def test_a_write_that_a_dead_writer_had_is_in_doubt_and_posts_once(server, books, database):
    wallet, key = books.wallet(funds=1), unique()
    impatient = Bookkeeper(server.url)
    with ThreadPoolExecutor(1) as thread, database.session() as holder:
        holder.execute(LOCK_HEAD)
        doubtful = thread.submit(impatient.pay, books.bank, wallet, 10, idempotency_key=key)
        eventually(lambda: database.query(WAITING))
        server.kill_child("writer-0")
        with pytest.raises(errors.OutcomeUnknown):
            doubtful.result()
        holder.execute("ROLLBACK")

    books.deposit(wallet, 10, idempotency_key=key)
    assert books.posted(wallet) == 11


def test_one_scrape_counts_every_process_and_no_death_lowers_a_count(server, books):
    def counts():
        scraper = Bookkeeper(server.url)
        posts = {"route": "post_entry", "status": "200"}
        return (
            scraper.metric("bahi_http_request_seconds_count", **posts),
            scraper.metric("bahi_journal_records_total"),
        )

    wallet, bank = books.wallet(funds=1), books.bank
    posts, records = counts()
    on_every_front(server, lambda books: books.pay(bank, wallet, 1))
    expected = (posts + CONNECTIONS, records + CONNECTIONS)
    eventually(lambda: counts() == expected)

    for name in ("front-1", "writer-0"):
        server.kill_child(name)
    assert counts() == expected
    books.deposit(wallet, 1)
    eventually(lambda: counts() == (expected[0] + 1, expected[1] + 1))
    eventually(lambda: Bookkeeper(server.url).metric("bahi_stopped_tasks", task="process:front-1"))


def test_no_other_server_can_share_the_port(server, tmp_path):
    port = server.url.rpartition(":")[2]
    assert "already in use" in reason("serve", "--data", tmp_path, "--port", port)


def test_a_large_machine_takes_no_more_processes_than_its_database_has_room_for(
    serve, new_database
):
    new_database.execute(f"ALTER DATABASE {new_database.name} CONNECTION LIMIT 100")
    server = serve(*new_database.flags, command=[sys.executable, "-c", ON_SIXTEEN_CORES])
    assert '"event":"fewer_processes","processes":1,"wanted":8' in server.log
    assert not server.children()


def test_a_signal_to_every_process_lets_a_queued_write_finish(server, books, database):
    """It stops the file's server, so it comes last."""

    def refuses_connections():
        try:
            httpx.get(f"{server.url}/healthz")
        except httpx.TransportError:
            return True
        return False

    wallet, children = books.wallet(funds=1), server.children().values()
    with ThreadPoolExecutor(2) as threads, database.session() as holder:
        holder.execute(LOCK_HEAD)
        deposits = [threads.submit(books.deposit, wallet, 10)]
        eventually(lambda: database.query(WAITING))
        deposits.append(threads.submit(books.deposit, wallet, 100))
        eventually(lambda: books.metric("bahi_queued_requests") == 1)
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
            server.signal_all(number)
        eventually(refuses_connections)
        holder.execute("ROLLBACK")
        assert [deposit.result().status for deposit in deposits] == ["posted"] * 2

    assert server.process.wait(60) == 0
    assert all(map(has_ended, children))
    lines = [json.loads(line) for line in server.log.splitlines() if "{" in line]
    assert [line["status"] for line in lines if line.get("path") == "/v1/entries"][-2:] == [200] * 2
