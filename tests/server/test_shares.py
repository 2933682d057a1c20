"""Strangers and each key have their own share of whatever is scarce."""

import asyncio
import json
import os
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import pytest

from bahi.api.http.connections import Connection, Connections, surplus_of
from bahi.api.http.sockets import AcceptedSockets
from bahi.domain.access.shares import STRANGERS, Shares
from bahi.domain.errors import Fault
from bahi.server.features import ROUTES
from bahi.storage.postgres.fair_semaphore import FairSemaphore
from tests.support.bookkeeper import at_once, codes, transfer, unique, wire
from tests.support.faults.stalls import FORM, Stalls, is_closed, request
from tests.support.parties.visitors import Visitor
from tests.support.routes.access import ROWS
from tests.support.servers import ADMIN_KEY, BAHI, Server, eventually

pytestmark = pytest.mark.one_shard

MAX_CONNECTIONS = 150  # A third of the files that the server may open.
BLOCKED = """
SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'
"""


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    """It is so patient that no time-out can be what lets another caller in."""
    flags = ("--idle-seconds", "3600", "--queue-limit", "4", "--role", "api")
    command = ["prlimit", f"--nofile={3 * MAX_CONNECTIONS}", *BAHI]
    folder = tmp_path_factory.mktemp("server")
    with Server(folder, *database.flags, *flags, command=command) as running:
        yield running


@pytest.fixture
def stalls(server):
    with Stalls(server.url) as opened:
        yield opened


def large_batch(books):
    entry = {"idempotency_key": unique(), **wire(books.bank, books.wallet(), 1)}
    return json.dumps({"entries": [entry]}).encode().ljust(8 * 2**20)


def test_each_holder_leaves_room_for_the_next():
    shares = Shares(8, "the seats")

    def take_all(holder):
        taken = 0
        with suppress(Fault):
            while taken < 100:
                shares.check_room(holder)
                shares.add(holder, 1)
                taken += 1
        return taken

    assert [take_all(holder) for holder in "abcde"] == [8, 4, 2, 1, 1]
    shares.add("a", -8)
    assert (take_all("b"), shares.total) == (2, 10)


def test_two_holders_of_large_amounts_leave_room_for_a_third():
    shares = Shares(160, "the memory")
    for holder in "aaabbb":
        with suppress(Fault):
            shares.check_room(holder, 79)
            shares.add(holder, 79)

    assert shares.total == 3 * 79
    shares.check_room("c", 80)


def test_strangers_lose_connections_first_and_then_the_key_with_the_most():
    def connections(holder, count, requests=0):
        return [Connection(("", ""), since, holder, requests) for since in range(count)]

    strangers, modest = connections(STRANGERS, 5, requests=1), connections("modest", 4)
    working, idle = connections("greedy", 9, requests=1), connections("greedy", 3)

    assert surplus_of(working + idle + modest, limit=16) == []
    assert surplus_of(strangers + working + idle + modest, limit=16) == strangers[:3] + idle[:2]
    multiplexed = connections(STRANGERS, 1, requests=200)
    assert surplus_of(multiplexed + modest, limit=16) == multiplexed


def test_a_free_database_connection_goes_to_the_caller_with_the_fewest():
    async def story():
        places, served = FairSemaphore(2), []

        async def use(holder):
            await places.acquire(holder)
            served.append(holder)

        waits = [asyncio.create_task(use(holder)) for holder in "aaaabcd"]
        await asyncio.sleep(0)
        assert served == ["a", "a", "b"]
        waits[5].cancel()
        for holder in "baa":
            places.release(holder)
            await asyncio.sleep(0)
        assert served[3:] == ["d", "a"]

    asyncio.run(story())


@pytest.mark.parametrize(
    "sent",
    [
        b"",
        request("POST", "/console/sign-in", None, 100, FORM),
        request("POST", "/v1/entries", ADMIN_KEY, 100),
    ],
    ids=["nothing", "a sign-in form", "a post"],
)
def test_more_stalled_connections_than_fit_keep_nobody_out(books, server, stalls, sent):
    checkout = books.acting_as("service")
    theirs = stalls.open(request("GET", "/v1/ledger", checkout.api_key))
    assert theirs.recv(1000).startswith(b"HTTP/1.1 200")
    stalled = [stalls.open(sent) for _ in range(3 * MAX_CONNECTIONS)]

    assert httpx.get(f"{server.url}/healthz", timeout=25).status_code == 200
    assert checkout.posted(checkout.wallet(5)) == 5
    eventually(lambda: sum(map(is_closed, stalled)) >= 2 * MAX_CONNECTIONS)
    assert not is_closed(theirs)


def test_stalled_uploads_use_up_only_their_own_callers_memory(books, stalls):
    greedy, batch = books.acting_as("service"), large_batch(books)
    stalled = request("POST", "/v1/entries/batch", greedy.api_key, len(batch)) + batch[:6_000_000]

    def is_refused_after_one_more():
        stalls.open(stalled)
        return greedy.send("/v1/entries/batch", batch).status_code == 429

    eventually(is_refused_after_one_more)
    assert greedy.posted(greedy.wallet(5)) == 5
    assert books.send("/v1/entries/batch", batch).status_code == 200

    stalls.close()
    eventually(lambda: greedy.send("/v1/entries/batch", large_batch(greedy)).status_code == 200)


def test_stalled_webhooks_give_way_to_one_that_arrives_and_use_no_keys_memory(books, stalls):
    path, nearly_all = "/v1/providers/any/webhook", b" " * (2**20 - 1)
    stalled = [stalls.open(request("POST", path, None, 2**20) + nearly_all) for _ in range(12)]
    eventually(lambda: len(select.select(stalled, [], [], 0)[0]) == 4)

    answer = httpx.post(books.url + path, content=nearly_all, timeout=25)
    assert answer.json()["detail"] == "there is no provider 'any'"
    assert books.send("/v1/entries/batch", large_batch(books)).status_code == 200


def test_a_connection_belongs_to_the_caller_of_its_latest_request():
    connections, proxy = Connections("test", 1, limit=10, idle_seconds=30), ("127.0.0.1", "5000")
    connection = connections.begin_request(proxy)
    connection.holder = "a key"
    connection.end_request()

    assert connections.begin_request(proxy).holder == STRANGERS


def test_a_descriptor_that_was_reused_for_another_socket_is_left_alone():
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as stack:
        address = listener.getsockname()
        stack.enter_context(socket.create_connection(address))
        accepted = stack.enter_context(listener.accept()[0])
        [found] = AcceptedSockets(address[1]).scan().values()
        outgoing = stack.enter_context(socket.create_connection(address))
        os.dup2(outgoing.fileno(), accepted.fileno())

        found.shut_down()
        assert outgoing.send(b"still open") == 10


def test_one_key_cannot_fill_the_writers_queue_for_another(books, database):
    greedy, wallet = books.acting_as("service"), books.wallet(1)
    payment = transfer(books.bank, wallet, 1)
    with database.session() as holder, ThreadPoolExecutor(6) as threads:
        holder.execute("BEGIN; SELECT FROM head FOR UPDATE")
        accepted = [threads.submit(greedy.post, payment)]
        eventually(lambda: database.query(BLOCKED))
        accepted += [threads.submit(greedy.post, payment) for _ in range(4)]
        eventually(lambda: books.metric("bahi_queued_requests") == 4)
        assert codes(at_once([lambda: greedy.post(payment)])) == ["overloaded"]

        accepted.append(threads.submit(books.post, payment))
        eventually(lambda: books.metric("bahi_queued_requests") == 5)
        holder.execute("ROLLBACK")

    assert [future.result().status for future in accepted] == ["posted"] * 6


def test_a_keys_backlog_of_exports_does_not_hold_up_anothers(books, database):
    greedy, _ = books.acting_as("reader"), books.wallet(1)

    def export(caller):
        return "".join(caller.trial_balance_csv(start="2020-01-01"))

    with database.session() as holder, ThreadPoolExecutor(6) as threads:
        holder.execute("BEGIN; LOCK TABLE accounts")
        exports = [threads.submit(export, greedy) for _ in range(5)]
        eventually(lambda: len(database.query(BLOCKED)) == 2)
        exports.append(threads.submit(export, books))
        eventually(lambda: len(database.query(BLOCKED)) == 3)
        holder.execute("ROLLBACK")

    assert all(books.bank in future.result() for future in exports)


@pytest.mark.parametrize("sent_before", [0, 10])
def test_a_key_that_is_revoked_while_its_body_is_awaited_posts_nothing(books, stalls, sent_before):
    key, wallet = books.issue_key(unique(), "service"), books.wallet()
    body = json.dumps(wire(books.bank, wallet, 5)).encode()
    head = request("POST", "/v1/entries", key.secret, len(body), {"Idempotency-Key": unique()})
    caller = stalls.open(head + body[:sent_before])
    books.posted(wallet)  # The request has been let in by now.
    books.revoke_key(key.id)

    caller.sendall(body[sent_before:])
    assert caller.recv(12) == b"HTTP/1.1 401"
    assert books.posted(wallet) == 0


def test_long_polls_whose_callers_hang_up_give_up_their_places(books, stalls):
    poll = request("GET", "/v1/events?from=now&wait=60", ADMIN_KEY)
    for _ in range(50):
        stalls.open(poll)
    eventually(lambda: books.metric("bahi_long_polls") == 50)

    stalls.close()
    eventually(lambda: books.metric("bahi_long_polls") == 0, seconds=20)


def test_the_role_and_then_the_size_are_checked_before_the_body_is_decoded(books):
    reader, service = books.acting_as("reader"), books.acting_as("service")
    garbage = b"{" * 7_800_000

    for path in ("/v1/entries", "/v1/entries/batch", "/v1/accounts", "/v1/statement-files"):
        assert reader.send(path, garbage).status_code == 403
    assert service.send("/v1/chart", garbage).status_code == 403
    assert service.send("/v1/entries", garbage).status_code == 413
    assert reader.send("/v1/events/missing", garbage).status_code == 413


def test_the_console_reads_no_large_form_from_a_stranger_or_a_reader(books, stalls):
    with Visitor(books.url) as console:
        console.sign_in(books.acting_as("reader").api_key)
        cookie = {"Cookie": "; ".join(f"{name}={value}" for name, value in console.cookies.items())}

    stranger = stalls.open(request("POST", "/console/sign-in", None, 20_000, FORM))
    reader = stalls.open(request("POST", "/console/reconciliation", None, 10**9, cookie))
    assert stranger.recv(12) == b"HTTP/1.1 413"
    assert reader.recv(12) == b"HTTP/1.1 403"


def test_each_write_is_admitted_by_its_least_role():
    for route in ROUTES:
        if route.method != "GET" and not route.public:
            assert route.role == ROWS[route.method, route.path].role, route.path
