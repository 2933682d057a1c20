"""Spans, as a collector on loopback receives them."""

import re
import secrets
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support.bookkeeper import Bookkeeper, unique, wire
from tests.support.faults.locks import WAITING
from tests.support.parties.receivers import Receiver
from tests.support.servers import ADMIN_KEY, Server, eventually, reason

pytestmark = pytest.mark.long

CALLERS_SPAN = "00f067aa0ba902b7"
WITHOUT_THE_EXTRA = [
    sys.executable,
    "-c",
    "import sys; sys.modules['opentelemetry'] = None; from bahi.cli.main import main; main()",
]


class Collector(Receiver):
    @property
    def settings(self):
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "50",
        }

    @property
    def batches(self):
        exports = [ExportTraceServiceRequest.FromString(request.body) for request in self.requests]
        return [batch for export in exports for batch in export.resource_spans]

    @property
    def spans(self):
        return [
            span for batch in self.batches for scope in batch.scope_spans for span in scope.spans
        ]

    def trace(self, id):
        """The request's span, which is the last to end, and then all the spans of its trace."""

        def spans():
            return [span for span in self.spans if span.trace_id.hex() == id]

        [request] = eventually(
            lambda: [span for span in spans() if span.kind == Span.SPAN_KIND_SERVER]
        )
        return request, spans()


def attributes(span):
    return {
        attribute.key: getattr(attribute.value, attribute.value.WhichOneof("value"))
        for attribute in span.attributes
    }


def named(spans, name):
    return [span for span in spans if span.name == name]


def send(books, path, body, flags="01", key=None):
    """The answer, and the id of the caller's trace."""
    id = secrets.token_hex(16)
    headers = {"traceparent": f"00-{id}-{CALLERS_SPAN}-{flags}", "Idempotency-Key": key or unique()}
    return books.http.post(path, json=body, headers=headers), id


@pytest.fixture(scope="module")
def collector():
    with Collector(200) as running:
        yield running


@pytest.fixture(scope="module")
def server(database, collector, tmp_path_factory):
    flags = [*database.flags, "--sandbox", "--grpc-port", "0"]
    settings = {**collector.settings, "OTEL_EXPORTER_OTLP_HEADERS": "x-team=payments"}
    with Server(tmp_path_factory.mktemp("server"), *flags, **settings) as running:
        yield running


def test_a_post_continues_its_callers_trace_with_its_queue_and_commit(books, collector, one_owner):
    answer, id = send(books, "/v1/entries", wire(books.bank, books.wallet(), 100))

    request, spans = collector.trace(id)
    assert (request.name, request.parent_span_id.hex()) == ("POST /v1/entries", CALLERS_SPAN)
    assert attributes(request) == {
        "http.request.method": "POST",
        "http.route": "/v1/entries",
        "http.response.status_code": answer.status_code,
        "bahi.request_id": answer.headers["x-request-id"],
    }
    queue, commit = named(spans, "queue")[-1], named(spans, "commit")[-1]
    assert queue.parent_span_id == commit.parent_span_id == request.span_id
    assert request.start_time_unix_nano <= queue.start_time_unix_nano < queue.end_time_unix_nano
    assert queue.end_time_unix_nano == commit.start_time_unix_nano
    assert commit.start_time_unix_nano < commit.end_time_unix_nano <= request.end_time_unix_nano
    assert attributes(commit) == {"bahi.shard": books.account(books.bank).shard, "bahi.items": 1}
    assert attributes(collector.batches[0].resource)["service.name"] == "bahi"
    exports = {(request.path, request.headers.get("x-team")) for request in collector.requests}
    assert ("/v1/traces", "payments") in exports


@pytest.mark.own_shards
def test_a_slow_commit_is_the_next_requests_time_in_the_queue(books, collector, database):
    deposit = partial(send, books, "/v1/entries", wire(books.bank, books.wallet(), 1))
    with ThreadPoolExecutor(2) as threads, database.session() as holder:
        holder.execute("BEGIN; SELECT FROM head FOR UPDATE")
        first = threads.submit(deposit)
        eventually(lambda: database.query(WAITING, "transactionid"))
        second = threads.submit(deposit)
        eventually(lambda: books.metric("bahi_queued_requests") == 1)
        holder.execute("SELECT pg_sleep(0.3); ROLLBACK")

    for sent, name in ((first, "commit"), (second, "queue")):
        [span] = named(collector.trace(sent.result()[1])[1], name)
        assert span.end_time_unix_nano - span.start_time_unix_nano >= 0.3e9


def test_a_payment_shows_its_steps_and_each_unanswered_call(serve, new_database, collector):
    # With no worker, which might take the step before its request does.
    server = serve(*new_database.flags, "--sandbox", "--role", "api", **collector.settings)
    books = Bookkeeper(server.url)
    order = {"amount": 500, "currency": "INR", "to": books.open("seller")}
    answer, id = send(books, "/v1/payments", {**order, "payment_method": "pm_never_answers"})

    request, spans = collector.trace(id)
    holding, charging, *_ = named(spans, "step payment")
    assert holding.parent_span_id == charging.parent_span_id == request.span_id
    assert attributes(charging) == {"bahi.id": answer.json()["id"], "bahi.try": 1}
    assert holding.span_id in [span.parent_span_id for span in named(spans, "commit")]
    calls = [
        span for span in named(spans, "call sandbox") if span.parent_span_id == charging.span_id
    ]
    # The charge gets no answer, and the search for it gets one.
    assert [attributes(call) for call in calls] == [{"error.type": "NoAnswer"}, {}]
    assert calls[0].kind == Span.SPAN_KIND_CLIENT
    assert calls[0].status.code == Status.STATUS_CODE_ERROR


def test_a_grpc_call_continues_its_callers_trace(server, collector):
    id = secrets.token_hex(16)
    address = re.findall(r"gRPC service is at (\S+)", server.log)[-1]
    metadata = [("traceparent", f"00-{id}-{CALLERS_SPAN}-01")]
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        get_balance = channel.unary_unary("/bahi.v1.Ledger/GetBalance")
        with pytest.raises(grpc.RpcError, match="unauthenticated"):
            get_balance(b"", metadata=metadata)

    request, _ = collector.trace(id)
    assert request.name == "bahi.v1.Ledger/GetBalance"
    assert request.parent_span_id.hex() == CALLERS_SPAN


def test_no_span_holds_what_a_caller_wrote(books, collector):
    wallet = books.open("private", no_overdraft=True)
    noted = {"reference": "private_order", "metadata": {"private_name": "private_value"}}
    send(books, "/v1/entries", wire(books.bank, wallet, 1, **noted), key="private_key")
    books.http.get(f"/v1/accounts/{wallet}/statement", params={"private_query": "1"})
    books.http.request("PRIVATE", "/private_path", headers={"baggage": "private=1"})
    books.http.get("/v1/ledger", headers={"traceparent": "private", "tracestate": "private=1"})
    refused, id = send(books, "/v1/entries", wire(wallet, books.bank, 2))

    request, _ = collector.trace(id)
    assert wallet in refused.text
    assert request.status.code == Status.STATUS_CODE_UNSET  # A refusal is an answer.
    names = {span.name for span in collector.spans}
    assert {"GET /v1/accounts/{name}/statement", "_OTHER", "GET /v1/ledger"} <= names
    sent = b"".join(request.body for request in collector.requests).lower()
    assert b"private" not in sent
    assert ADMIN_KEY.encode() not in sent


def test_probes_upkeep_and_what_the_caller_did_not_sample_leave_no_span(books, collector):
    deposit = wire(books.bank, books.wallet(), 1)
    _, unsampled = send(books, "/v1/entries", deposit, flags="00")
    for path in ("/healthz", "/readyz", "/metrics"):
        books.http.get(path)
    collector.trace(send(books, "/v1/entries", deposit)[1])

    assert [span for span in collector.spans if span.trace_id.hex() == unsampled] == []
    assert [
        span.name for span in collector.spans if re.search("healthz|readyz|metrics", span.name)
    ] == []
    assert all(span.parent_span_id for span in named(collector.spans, "commit"))


def test_a_failed_commit_is_an_error_and_the_last_spans_are_sent_at_the_stop(serve, new_database):
    with Collector(200) as collector:
        own = {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_SERVICE_NAME": "ledger-eu"}
        server = serve(*new_database.flags, "--role", "api", **collector.settings | own)
        books = Bookkeeper(server.url)
        deposit = wire(books.bank, books.wallet(), 1)
        new_database.execute_on_each_shard("ALTER TABLE entries ADD CHECK (false) NOT VALID")
        _, id = send(books, "/v1/entries", deposit)
        assert collector.requests == []
        assert server.stop() == 0

        request, spans = collector.trace(id)
    assert request.status.code == Status.STATUS_CODE_ERROR
    assert "internal_error" in [
        attributes(span).get("error.type") for span in named(spans, "commit")
    ]
    assert attributes(collector.batches[0].resource)["service.name"] == "ledger-eu"


def test_a_collector_in_trouble_holds_up_no_post(serve, new_database):
    with Collector(400) as collector:
        collector.is_awake.clear()
        malformed = {"OTEL_EXPORTER_OTLP_HEADERS": "Bearer s3cret"}
        server = serve(*new_database.flags, "--role", "api", **collector.settings, **malformed)
        books = Bookkeeper(server.url)
        wallet = books.wallet(100)
        collector.wait_for(1)
        books.deposit(wallet, 1)
        assert books.posted(wallet) == 101

        collector.is_awake.set()
        eventually(lambda: re.search(r'"tracing_error".*400', server.log))
        assert server.stop() == 0
    assert "s3cret" not in server.log
    assert "OTEL_EXPORTER_OTLP_HEADERS is malformed" in server.log


@pytest.mark.own_shards
@pytest.mark.parametrize(
    "off",
    [
        {"OTEL_EXPORTER_OTLP_ENDPOINT": ""},
        {"OTEL_SDK_DISABLED": "true"},
        {"OTEL_TRACES_EXPORTER": "none"},
    ],
)
def test_with_tracing_off_the_library_is_never_loaded(serve, new_database, collector, off):
    server = serve(*new_database.flags, command=WITHOUT_THE_EXTRA, **collector.settings | off)
    books = Bookkeeper(server.url)
    assert books.posted(books.wallet(100)) == 100


@pytest.mark.own_shards
@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "must be http/protobuf"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, "must be otlp or none"),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "v1/traces"}, "must look like https://"),
        ({"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, "an OTEL_ variable is wrong"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(collector, tmp_path, setting, words):
    assert words in reason("serve", "--data", tmp_path, **collector.settings | setting)


@pytest.mark.own_shards
def test_a_missing_extra_is_named(collector, tmp_path):
    server = Server(tmp_path, command=WITHOUT_THE_EXTRA, **collector.settings)
    server.launch()
    try:
        assert server.process.wait(120) == 1
    finally:
        server.stop()
    assert 'pip install ".[otel]"' in server.log
