"""A caller that keeps the server waiting loses its connection, but a slow one does not."""

import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import grpc
import httpx
import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, transfer, unique, wire
from tests.support.faults.stalls import (
    FORM,
    HTTP2_PREFACE,
    Stalls,
    http2_request,
    is_closed,
    read_to_end,
    request,
    ways_to_stall,
)
from tests.support.parties.visitors import Visitor
from tests.support.servers import ADMIN_KEY, Server, eventually

pytestmark = [pytest.mark.one_shard, pytest.mark.long]

CANCEL_THE_BLOCKED = """
SELECT pg_cancel_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND wait_event = 'relation'
"""
CLOSE = {"Connection": "close"}


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    flags = ("--idle-seconds", "2", "--grpc-port", "0", "--role", "api")
    with Server(tmp_path_factory.mktemp("server"), *database.flags, *flags) as running:
        yield running


@pytest.fixture
def stalls(server):
    with Stalls(server.url) as opened:
        yield opened


@pytest.fixture(scope="module")
def wordy(server):
    """An account whose statement has three pages, and is more than a connection can buffer."""
    with Bookkeeper(server.url) as books:
        wallet = books.wallet()
        entry = {"postings": transfer(books.bank, wallet, 1), "metadata": {"note": "x" * 4000}}
        for _ in range(3):
            books.post_batch([entry] * 700)
        return wallet


def statement_of(account):
    return f"/v1/accounts/{account}/postings?format=csv"


def logged(server, request_id):
    line = eventually(lambda: re.search(f'.*"request_id":"{request_id}".*\n', server.log))
    return json.loads(line[0])


def test_a_caller_that_falls_silent_anywhere_is_cut_off(books, server, stalls):
    callers = {way: stalls.open(sent) for way, sent in ways_to_stall(ADMIN_KEY).items()}
    grpc_address = re.search(r"gRPC service is at (\S+)", server.log)[1]
    at_grpc = stalls.enter_context(Stalls(f"http://{grpc_address}"))
    callers |= {"nothing, to gRPC": at_grpc.open(), "gRPC's preface": at_grpc.open(HTTP2_PREFACE)}

    with suppress(AssertionError):
        eventually(lambda: all(map(is_closed, callers.values())), seconds=20)

    assert [way for way, caller in callers.items() if not is_closed(caller)] == []
    assert b"the body stopped for 2 seconds" in read_to_end(callers["half of a batch"])
    assert books.metric("bahi_connections_closed_total", reason="idle") >= 3


def test_a_trickle_is_cut_off_like_silence(stalls):
    callers = [
        stalls.open(b"GET /healthz HTTP/1.1\r\nPadding: "),
        stalls.open(request("POST", "/v1/entries/batch", ADMIN_KEY, 10_000)),
        stalls.open(request("POST", "/console/sign-in", None, 10_000, FORM)),
    ]

    def all_closed_though_each_sends_a_byte():
        for caller in callers:
            with suppress(OSError):
                caller.send(b"a")
        return all(map(is_closed, callers))

    eventually(all_closed_though_each_sends_a_byte, seconds=20)


def test_a_grpc_call_that_sends_no_message_is_refused(server):
    address = re.search(r"gRPC service is at (\S+)", server.log)[1]

    def refusal(api_key):
        def silence():
            eventually(lambda: refused)
            yield b""

        refused = []
        with pytest.raises(grpc.RpcError) as raised:
            call(silence(), metadata=[("authorization", f"Bearer {api_key}")], timeout=20)
        refused.append(True)
        return raised.value.details()

    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        call = channel.stream_unary("/bahi.v1.Ledger/GetBalance")
        assert refusal("wrong").startswith("unauthenticated")
        assert "did not arrive within 2 seconds" in refusal(ADMIN_KEY)


def test_slow_links_and_long_polls_outlast_the_time_out(books, stalls, wordy):
    wallet, cursor = books.wallet(), books.feed_page(start="now").next
    entry = {"idempotency_key": unique(), **wire(books.bank, wallet, 5)}
    body = json.dumps({"entries": [entry]}).encode().rjust(40_000)
    poll = f"/v1/events?after={cursor}&wait=60&prefix={wallet}&types=entry.posted"
    poller = stalls.open(request("GET", poll, ADMIN_KEY, headers=CLOSE))
    sender = stalls.open(request("POST", "/v1/entries/batch", ADMIN_KEY, len(body), CLOSE))
    reader = stalls.open(request("GET", statement_of(wordy), ADMIN_KEY, headers=CLOSE))
    page = f"/v1/accounts/{wordy}/postings?limit=1000"
    page_reader = stalls.open(request("GET", page, ADMIN_KEY, headers=CLOSE))

    for start in range(0, len(body), 1000):
        time.sleep(0.1)
        sender.sendall(body[start : start + 1000])
        assert reader.recv(30_000)
        assert page_reader.recv(30_000)

    assert read_to_end(sender).startswith(b"HTTP/1.1 200")
    assert books.posted(wallet) == 5
    assert b"entry.posted" in read_to_end(poller)
    assert read_to_end(reader).endswith(b"\r\n0\r\n\r\n")
    assert read_to_end(page_reader).endswith(b"}")


def test_a_download_that_is_not_read_is_cut_off_and_logged(books, server, stalls, wordy):
    headers = {"X-Request-Id": unique()}
    reader = stalls.open(request("GET", statement_of(wordy), ADMIN_KEY, headers=headers))

    assert logged(server, headers["X-Request-Id"])["status"] == 499
    assert not read_to_end(reader).endswith(b"\r\n0\r\n\r\n")


def test_a_busy_http2_connection_does_not_shelter_stalled_requests(books, stalls, wordy):
    answered = partial(books.metric, "bahi_http_request_seconds_count")
    refused = answered(route="post_entry", status="400")
    poll = http2_request(1, "GET", "/v1/events?from=now&wait=60", ADMIN_KEY)
    caller = stalls.open(HTTP2_PREFACE + poll + http2_request(3, "POST", "/v1/entries", ADMIN_KEY))
    eventually(lambda: answered(route="post_entry", status="400") == refused + 1, seconds=20)

    caller.sendall(http2_request(5, "GET", statement_of(wordy), ADMIN_KEY))
    eventually(lambda: is_closed(caller), seconds=20)
    eventually(lambda: books.metric("bahi_long_polls") == 0, seconds=20)


def fail_the_next_page(database, read_on):
    """The reader has begun. It reads on, while the database fails the query for a later page."""
    with database.session() as holder:
        holder.execute("BEGIN; LOCK TABLE postings")
        with ThreadPoolExecutor(1) as thread:
            reading = thread.submit(read_on)
            eventually(lambda: database.query(CANCEL_THE_BLOCKED) or reading.done())
        holder.execute("ROLLBACK")
    return reading


def test_a_download_that_fails_midway_is_logged_and_never_looks_whole(
    books, server, database, wordy
):
    failed = partial(books.metric, "bahi_http_request_seconds_count", status="503")
    before = failed(route="get_statement")
    statement = books.statement_csv(wordy)
    next(statement)

    reading = fail_the_next_page(database, partial(list, statement))

    assert isinstance(reading.exception(), errors.Unavailable)
    assert "incomplete" in str(reading.exception())
    eventually(lambda: failed(route="get_statement") == before + 1)


def test_a_download_from_the_console_that_fails_midway_is_logged_too(server, database, wordy):
    with Visitor(server.url) as console:
        console.sign_in(ADMIN_KEY)
        with console.stream("GET", f"/console/accounts/{wordy}/statement.csv") as answer:
            reading = fail_the_next_page(database, answer.read)

    assert isinstance(reading.exception(), httpx.TransportError)
    line = logged(server, answer.headers["x-request-id"])
    assert (line["status"], line["code"]) == (503, "unavailable")


@pytest.mark.parametrize("protocol", ["--http1.0", "--http2-prior-knowledge"])
def test_curl_sees_that_a_download_failed_in_the_other_protocols_too(
    server, database, wordy, protocol
):
    command = ["curl", "-s", "--noproxy", "*", protocol, "--oauth2-bearer", ADMIN_KEY]
    url = server.url + statement_of(wordy)
    with subprocess.Popen([*command, url], stdout=subprocess.PIPE) as curl:
        assert curl.stdout.read(12) == b"effective_at"
        fail_the_next_page(database, curl.stdout.read)

    assert curl.returncode != 0


def test_head_is_get_without_the_body(books, server, wordy):
    stranger = httpx.Client(base_url=server.url)
    for client, path in [
        (stranger, "/healthz"),
        (stranger, "/readyz"),
        (stranger, "/openapi.json"),
        (stranger, "/console/sign-in"),
        (stranger, "/v1/ledger"),
        (books.http, "/v1/ledger"),
        (books.http, "/metrics"),
        (books.http, statement_of(wordy)),
        (books.http, statement_of("nobody")),
    ]:
        head, get = client.head(path), client.get(path)
        assert (head.status_code, head.content) == (get.status_code, b""), path
        for name in ("content-type", "content-length", "content-disposition"):
            assert head.headers.get(name) == get.headers.get(name), path
    assert books.http.head("/v1/entries/batch/x/y").status_code == 404
    assert books.http.head("/v1/console-links").status_code == 405
