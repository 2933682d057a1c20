"""The gRPC interface, through a client that protoc generates from the published file."""

import importlib
import json
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from importlib.resources import files

import grpc
import pytest
from google.rpc.error_details_pb2 import ErrorInfo, LocalizedMessage
from google.rpc.status_pb2 import Status

from bahi.client import errors
from bahi.rpc.methods import METHODS
from tests.support.bookkeeper import Bookkeeper, unique, wire
from tests.support.databases import OWNER, SERVING
from tests.support.faults.proxy import Proxy
from tests.support.ledgers.regions import Regions, key_at
from tests.support.manual import examples, run
from tests.support.servers import ADMIN_KEY, Server, eventually, reason

WAITING = """
SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'
"""


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated")
    outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{files('bahi.rpc')}"]
    subprocess.run([*protoc, *outputs, "ledger.proto"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield folder


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *database.flags, "--grpc-port", "0") as running:
        yield running


@pytest.fixture
def rpc(server, generated):
    return RpcClient(server)


class RpcClient:
    """rpc.GetBalance(account="bank") is the stub's call, with its request and the key."""

    def __init__(self, server, api_key=ADMIN_KEY):
        self.address = re.findall(r"gRPC service is at (\S+)", server.log)[-1]
        self.channel = grpc.insecure_channel(self.address, [("grpc.enable_http_proxy", 0)])
        self.metadata = [("authorization", f"Bearer {api_key}")]
        self.messages = importlib.import_module("ledger_pb2")
        self.stub = importlib.import_module("ledger_pb2_grpc").LedgerStub(self.channel)

    def __getattr__(self, method):
        def call(**fields):
            return getattr(self.stub, method)(self.request(method, fields), metadata=self.metadata)

        return call

    def request(self, method, fields):
        shape = getattr(self.messages, f"{method}Request")
        if "idempotency_key" in shape.DESCRIPTOR.fields_by_name:
            fields = {"idempotency_key": unique(), **fields}
        return shape(**fields)


def payment(payer, payee, amount, **fields):
    postings = wire(payer, payee, amount)["postings"]
    return {"postings": [{**leg, "amount": str(leg["amount"])} for leg in postings], **fields}


def failure(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    return caught.value


def verdict(call, *arguments, **fields):
    error = failure(call, *arguments, **fields)
    return error.code().name, dict(error.trailing_metadata()).get("bahi-code")


def test_a_refusal_has_its_fields_in_the_details(books, rpc):
    wallet = books.wallet(1000)
    error = failure(rpc.PostEntry, entry=payment(wallet, books.bank, 1250))

    status = Status.FromString(dict(error.trailing_metadata())["grpc-status-details-bin"])
    facts, for_people = ErrorInfo(), LocalizedMessage()
    assert status.details[0].Unpack(facts)
    assert status.details[1].Unpack(for_people)
    assert (status.code, status.message) == (error.code().value[0], error.details())
    assert facts.reason == "INSUFFICIENT_FUNDS"
    figures = {"amount": "1250", "available": "1000"}
    assert dict(facts.metadata) == {"account": wallet, "currency": "INR", **figures}
    assert "12.50 INR" in for_people.message


def test_a_ride_is_held_captured_and_reversed(books, rpc):
    wallet, rides = books.wallet(), books.wallet()
    top_up = rpc.PostEntry(entry=payment(books.bank, wallet, 500_000, kind="top-up")).entry
    assert (top_up.status, top_up.kind, top_up.principal) == ("posted", "top-up", "admin")
    assert (top_up.postings[1].balance_after, top_up.postings[1].version) == ("500000", 1)
    assert top_up.created_at.ToDatetime(UTC) == books.entry(top_up.id).created_at

    hold = rpc.CreateHold(entry=payment(wallet, rides, 200_000)).entry
    assert (hold.status, rpc.GetBalance(account=wallet).available) == ("pending", "300000")

    capture = rpc.CaptureHold(hold_id=hold.id, amount="164000").entry
    assert (capture.hold_id, capture.ends_hold) == (hold.id, True)
    assert rpc.GetBalance(account=wallet).available == "336000"

    reversal = rpc.ReverseEntry(entry_id=capture.id, reason="The driver never came").entry
    assert reversal.reverses == capture.id
    lines = rpc.ListPostings(account=wallet).data
    assert [(line.entry_id, line.balance) for line in lines] == [
        *((top_up.id, "500000"), (capture.id, "336000"), (reversal.id, "500000"))
    ]


def test_a_hold_is_captured_in_part_and_the_rest_released(books, rpc):
    wallet = books.wallet(100)
    hold = rpc.CreateHold(entry=payment(wallet, books.bank, 60)).entry
    assert not rpc.CaptureHold(hold_id=hold.id, amount="10", final=False).entry.ends_hold

    release = rpc.ReleaseHold(hold_id=hold.id, reason="Checked out").entry
    assert (release.status, release.released[0].amount) == ("voided", "50")
    assert books.available(wallet) == 90
    assert verdict(rpc.CaptureHold, hold_id=hold.id) == ("FAILED_PRECONDITION", "hold_ended")


def test_a_hold_lasts_a_week_until_a_time_or_for_ever(books, rpc):
    hold = partial(rpc.CreateHold, entry=payment(books.bank, books.wallet(), 1))
    tomorrow = datetime.now(UTC) + timedelta(days=1)

    usual = hold().entry
    assert usual.expires_at.ToDatetime() - usual.created_at.ToDatetime() == timedelta(days=7)
    assert hold(expires_at=tomorrow).entry.expires_at.ToDatetime(UTC) == tomorrow
    assert books.entry(hold(never_expires=True).entry.id).expires_at is None


def test_amounts_and_documents_keep_every_digit(books, rpc):
    wallet, most = books.wallet(), 10**36 - 1
    metadata = '{"rate":1.50,"upstream":12345678901234567890123}'
    entry = rpc.PostEntry(entry=payment(books.bank, wallet, most, metadata_json=metadata)).entry

    assert (entry.metadata_json, entry.HasField("source_json")) == (metadata, False)
    assert (rpc.GetBalance(account=wallet).posted, books.posted(wallet)) == ("9" * 36, most)
    assert rpc.ListPostings(account=wallet).data[0].metadata_json == metadata


def test_the_ledger_works_out_draws_splits_and_conversions(books, rpc):
    promo, cash, shops = books.wallet(30), books.wallet(100), [books.wallet(), books.wallet()]
    split = [{"account": shops[0], "share": 3}, {"account": shops[1]}]
    draw = {"from": [promo, cash], "amount": "80"}
    entry = rpc.PostEntry(entry={"draw": draw, "split": split}).entry
    assert [posting.amount for posting in entry.postings] == ["30", "50", "-60", "-20"]

    dollars = books.open("dollars", currency="USD")
    fx = {
        "base_account": books.open("fx", "asset", "USD", fx=True),
        "quote_account": books.open("fx", "asset", fx=True),
        "rate": "84.00",
    }
    postings = [
        {"account": dollars, "amount": "100", "currency": "USD"},
        {"account": cash, "amount": "-8400", "currency": "INR"},
    ]
    entry = rpc.PostEntry(entry={"postings": postings, "fx": fx}).entry
    assert (entry.fx.rate, len(entry.postings)) == ("84.00", 4)


def test_the_past_is_read_a_page_at_a_time(books, rpc):
    wallet = books.wallet()
    for day in (1, 2, 3, 4):
        books.deposit(wallet, day, effective_at=f"2026-03-0{day}T12:00:00Z")

    past = rpc.GetBalance(account=wallet, as_of="2026-03-02")
    assert (past.posted, past.HasField("available")) == ("3", False)

    page = partial(rpc.ListPostings, account=wallet, order="desc", limit=2)
    first = page(**{"from": "2026-03-02"})
    last = page(**{"from": "2026-03-02"}, after=first.next)
    assert [line.amount for line in (*first.data, *last.data)] == ["-4", "-3", "-2"]
    assert (last.opening_balance, last.closing_balance, last.next) == ("1", "10", "")


def test_a_key_that_was_used_over_one_interface_replays_over_the_other(books, rpc):
    wallet, bank = books.wallet(100), books.bank
    shared = {"expected_versions": {wallet: 1}, "conditions": [{"account": wallet, "min": "0"}]}
    spend = payment(wallet, bank, 10, metadata_json='{"b": 2, "a": 1.50}', **shared)
    spend["effective_at"] = datetime(2026, 3, 1, 4, 30, tzinfo=UTC)
    posted = rpc.PostEntry(idempotency_key=(key := unique()), entry=spend)

    body = wire(wallet, bank, 10, effective_at="2026-03-01T10:00:00+05:30", **shared)
    text = json.dumps({**body, "metadata": {"a": 1.5, "b": 2}}).replace("1.5,", "1.50,")
    again = books.send("/v1/entries", text.encode(), key)
    assert (posted.replayed, again.headers["Idempotent-Replayed"]) == (False, "true")
    assert again.json()["id"] == posted.entry.id

    def replays(first, method, **fields):
        answer = method(idempotency_key=first.idempotency_key, **fields)
        return (answer.entry.id, answer.replayed) == (first.id, True)

    hold = books.reserve(wallet, bank, 50, expires_at=None)
    assert replays(hold, rpc.CreateHold, entry=payment(wallet, bank, 50), never_expires=True)
    capture = books.capture(hold.id, amount=20, final=False)
    assert replays(capture, rpc.CaptureHold, hold_id=hold.id, amount="20", final=False)
    assert replays(books.void(hold.id), rpc.ReleaseHold, hold_id=hold.id)
    reversal = books.reverse(capture.id, "Mistaken")
    assert replays(reversal, rpc.ReverseEntry, entry_id=capture.id, reason="Mistaken")
    assert books.available(wallet) == 90


def test_a_refusal_is_final_over_both_interfaces(books, rpc):
    wallet, key = books.wallet(), unique()
    with pytest.raises(errors.InsufficientFunds) as first:
        books.pay(wallet, books.bank, 10, idempotency_key=key)
    books.deposit(wallet, 10)

    again = failure(rpc.PostEntry, idempotency_key=key, entry=payment(wallet, books.bank, 10))
    assert again.code().name == "FAILED_PRECONDITION"
    assert again.details() == f"insufficient_funds: {first.value.detail}"
    assert ("idempotent-replayed", "true") in again.trailing_metadata()

    other = partial(rpc.PostEntry, idempotency_key=key, entry=payment(wallet, books.bank, 9))
    assert verdict(other) == ("ALREADY_EXISTS", "idempotency_conflict")
    stale = payment(wallet, books.bank, 9, expected_versions={wallet: 0})
    assert verdict(rpc.PostEntry, entry=stale) == ("ABORTED", "version_conflict")
    assert verdict(rpc.GetBalance, account="nobody") == ("NOT_FOUND", "not_found")


def test_keys_have_the_rights_that_they_have_over_http(books, server, rpc):
    wallet = books.wallet(100)
    spend, hold = payment(wallet, books.bank, 1), books.reserve(wallet, books.bank, 5).id
    calls = {
        "GetBalance": {"account": wallet},
        "ListPostings": {"account": wallet},
        "PostEntry": {"entry": spend},
        "CreateHold": {"entry": spend},
        "CaptureHold": {"hold_id": hold, "amount": "1", "final": False},
        "ReleaseHold": {"hold_id": hold},
        "ReverseEntry": {"entry_id": books.deposit(wallet, 1).id, "reason": "Mistaken"},
    }

    def verdicts(api_key, methods):
        visitor = RpcClient(server, api_key)
        return {verdict(getattr(visitor, name), **calls[name]) for name in methods}

    denied = {("PERMISSION_DENIED", "forbidden")}
    assert verdicts("a-guess", calls) == {("UNAUTHENTICATED", "unauthenticated")}
    far_and_wide = [f"{'x' * 190}:{number}" for number in range(100)]
    assert verdicts(books.acting_as("operator", prefixes=far_and_wide).api_key, calls) == denied
    assert verdicts(books.acting_as("reader").api_key, list(calls)[2:]) == denied
    service = books.issue_key("checkout", "service").secret
    assert verdicts(service, ["ReverseEntry"]) == denied
    assert RpcClient(server, service).PostEntry(entry=spend).entry.principal == "checkout"

    keyless = rpc.request("GetBalance", {"account": wallet})
    assert verdict(rpc.stub.GetBalance, keyless) == ("UNAUTHENTICATED", "unauthenticated")


@pytest.mark.parametrize(
    ("method", "fields", "cause"),
    [
        ("PostEntry", {"idempotency_key": ""}, "idempotency_key must be 1 to 255 bytes"),
        ("PostEntry", {"idempotency_key": "bahi:mine"}, "reserved"),
        ("PostEntry", {}, "postings must hold 2 to 100"),
        ("PostEntry", {"entry": payment("a", "b", 10**36)}, "postings[0].amount"),
        ("PostEntry", {"entry": payment("a", "b", 1.5)}, "postings[0].amount"),
        ("PostEntry", {"entry": payment("a", "b", 1, kind="a\0")}, "NUL"),
        ("PostEntry", {"entry": {"metadata_json": "{"}}, "metadata_json is not valid JSON"),
        ("PostEntry", {"entry": {"source_json": "[1]"}}, "source"),
        ("PostEntry", {"entry": {"effective_at": {"seconds": 2**60}}}, "effective_at"),
        ("CaptureHold", {"hold_id": "je_1", "amount": ""}, "amount must be a whole number"),
        ("PostEntry", {"entry": payment("😀" * 200, "b", 1)}, "postings[0].account"),
        ("ReleaseHold", {}, "hold_id"),
        ("ReverseEntry", {"entry_id": "je_1"}, "reason"),
        ("GetBalance", {"account": "a b"}, "account must be segments"),
        ("ListPostings", {"account": "a", "limit": 1001}, "limit"),
        ("ListPostings", {"account": "a", "to": "yesterday"}, "to must be"),
    ],
)
def test_a_malformed_request_is_told_its_fault(rpc, method, fields, cause):
    error = failure(getattr(rpc, method), **fields)
    assert error.code().name == "INVALID_ARGUMENT"
    assert cause in error.details()


def test_a_message_that_is_garbled_newer_or_too_large_moves_nothing(books, rpc):
    wallet = books.wallet()
    send = partial(rpc.channel.unary_unary("/bahi.v1.Ledger/PostEntry"), metadata=rpc.metadata)
    request = rpc.request("PostEntry", {"entry": payment(books.bank, wallet, 1)})
    assert verdict(send, b"\xff\xff") == ("INVALID_ARGUMENT", "invalid_request")

    request.entry.MergeFromString(b"\xf8\x01\x01")
    assert "NewEntry has no field number 31" in failure(send, request.SerializeToString()).details()

    large = payment(books.bank, wallet, 1, reason="x" * 2**18)
    assert verdict(rpc.PostEntry, entry=large) == ("RESOURCE_EXHAUSTED", None)
    assert books.posted(wallet) == 0


def test_calls_are_logged_and_timed(books, server, rpc):
    timed = partial(books.metric, "bahi_grpc_request_seconds_count", route="GetBalance")
    before, request_id = timed(status="404"), unique()
    rpc.metadata.append(("x-request-id", request_id))
    error = failure(rpc.GetBalance, account="nobody")

    assert ("x-request-id", request_id) in error.trailing_metadata()
    assert timed(status="404") == before + 1
    line = json.loads(eventually(lambda: re.search(f".*{request_id}.*\n", server.log))[0])
    assert (line["path"], line["code"]) == ("/bahi.v1.Ledger/GetBalance", "not_found")
    assert ADMIN_KEY not in server.log


def test_the_manuals_example_posts_once_however_often_it_runs(books, rpc, generated):
    books.open_account("bank", "asset", "INR")
    books.open_account("wallet:7", "liability", "INR")
    script = examples("docs/reference/grpc.md", "python")[0].replace("127.0.0.1:8471", rpc.address)
    for _ in range(2):
        output = run("python", "-c", script, PYTHONPATH=str(generated), BAHI_API_KEY=ADMIN_KEY)
        assert output == "50000\n"


def test_a_port_that_another_bahi_has_is_refused(rpc, server, database, tmp_path):
    port = rpc.address.rpartition(":")[2]
    line = reason("serve", "--data", server.data, *database.flags, "--grpc-port", port)
    assert f"port {port}: address already in use" in line
    assert "differ" in reason("serve", "--data", tmp_path, "--port", port, "--grpc-port", port)


def test_a_missing_extra_is_named(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['grpc_tools'] = None")
    path = f"{tmp_path}:{files('bahi').parent}"
    line = reason("serve", "--data", tmp_path, "--grpc-port", "0", PYTHONPATH=path)
    assert 'pip install ".[grpc]"' in line


@pytest.mark.own_shards
def test_an_unknown_outcome_is_not_taken_for_an_outage(serve, new_database, generated):
    with Proxy(f"{new_database.host}/.s.PGSQL.5432") as link:
        url = f"postgresql://{SERVING}@127.0.0.1:{link.port}/{new_database.name}?sslmode=disable"
        flags = ["--database", url, "--owner-database", new_database.url(OWNER)]
        server = serve(*flags, "--grpc-port", "0")
        books, rpc = Bookkeeper(server.url), RpcClient(server)
        wallet = books.wallet()
        top_up = payment(books.bank, wallet, 30, reference="only in the write")
        post = partial(rpc.PostEntry, idempotency_key=unique(), entry=top_up)

        link.lose_reply_to("only in the write")
        assert verdict(post) == ("UNKNOWN", "outcome_unknown")
        eventually(lambda: books.posted(wallet) == 30)
        assert post().replayed


@pytest.mark.own_shards
def test_a_release_is_in_transit_while_the_payees_shard_is_down(
    serve, cluster, tmp_path, generated
):
    regions = Regions(cluster, tmp_path)
    server = serve(*regions.flags, "--grpc-port", "0")
    books, rpc = Bookkeeper(server.url), RpcClient(server)
    wallet, shop = books.wallet(100, shard="west"), books.wallet(shard="south")
    hold = books.reserve(wallet, shop, 30)
    release = partial(rpc.ReleaseHold, hold_id=hold.id, idempotency_key=key_at("west"))

    with regions.down("south"):
        assert release().entry.status == "in_transit"
        assert verdict(rpc.GetBalance, account=shop) == ("UNAVAILABLE", "unavailable")

    eventually(lambda: release().entry.status == "voided")


@pytest.mark.own_shards
def test_a_stopping_server_finishes_its_calls_even_abandoned_ones(serve, new_database, generated):
    server = serve(*new_database.flags, "--grpc-port", "0")
    books, rpc = Bookkeeper(server.url), RpcClient(server)
    wallet = books.wallet()
    top_up = {"entry": payment(books.bank, wallet, 10)}

    def is_turned_away():
        return verdict(rpc.GetBalance) == ("UNAVAILABLE", None)

    with new_database.session() as holder, ThreadPoolExecutor(1) as thread:
        holder.execute("BEGIN; SELECT FROM head FOR UPDATE")
        awaited = thread.submit(rpc.PostEntry, **top_up)
        eventually(lambda: new_database.query(WAITING))
        request = rpc.request("PostEntry", top_up)
        abandoned = rpc.stub.PostEntry.future(request, metadata=rpc.metadata)
        eventually(lambda: books.metric("bahi_queued_requests") == 1)
        abandoned.cancel()
        server.process.send_signal(signal.SIGTERM)
        eventually(is_turned_away)
        holder.execute("ROLLBACK")

    assert (awaited.result().entry.status, server.process.wait(60)) == ("posted", 0)
    assert server.log.count('/PostEntry","status":200') == 2
    assert Bookkeeper(server.start().url).posted(wallet) == 20


def test_each_write_of_an_operator_waits_under_four_eyes(books, rpc):
    wallet, checker = books.wallet(1000), books.acting_as("admin")
    paid, hold = books.pay(wallet, books.bank, 100), books.reserve(wallet, books.bank, 100)
    writes = {
        "PostEntry": {"entry": payment(wallet, books.bank, 5)},
        "CreateHold": {"entry": payment(wallet, books.bank, 5)},
        "CaptureHold": {"hold_id": hold.id},
        "ReleaseHold": {"hold_id": hold.id},
        "ReverseEntry": {"entry_id": paid.id, "reason": "a mistake"},
    }
    assert set(METHODS) == {*writes, "GetBalance", "ListPostings"}

    books.set_policy(["entries", "reversals"])
    verdicts = {verdict(getattr(rpc, method), **fields) for method, fields in writes.items()}
    narrowing = books.proposal(books.send("/v1/policy", {"covers": []}).json()["proposal_id"])
    checker.approve(narrowing.id, narrowing.hash)
    assert verdicts == {("FAILED_PRECONDITION", "awaiting_approval")}
    assert (books.posted(wallet), books.available(wallet)) == (900, 800)
