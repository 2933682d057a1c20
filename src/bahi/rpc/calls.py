"""Handles one gRPC call: it authenticates, decodes, calls a method, encodes, and logs."""

import asyncio
import time
from datetime import UTC, datetime
from functools import lru_cache
from urllib.parse import unquote

import grpc
from google.protobuf.descriptor import MethodDescriptor

from bahi.api.http.connections import Connection, Connections
from bahi.api.http.request_log import LogLine, RequestIds, RequestLog, error_to_report
from bahi.api.http.sockets import Peer, peer_of
from bahi.api.problems import STATUS
from bahi.api.routing import Call, Services
from bahi.domain import effects
from bahi.domain.access.callers import Caller
from bahi.domain.access.shares import HOLDER, Shares
from bahi.domain.errors import Code, Fault, LedgerError, Refusal, invalid
from bahi.ledger import Ledger
from bahi.rpc import messages
from bahi.rpc.methods import METHODS
from bahi.rpc.statuses import details_of, status_of, text_of
from bahi.telemetry import tracing

_ANONYMOUS = Caller("", "reader")
_MAX_CALLS = 2048

Headers = dict[str, str]
Context = grpc.aio.ServicerContext[bytes, bytes]


class GrpcCalls:
    """The handler of every gRPC call to one server."""

    def __init__(
        self, ledger: Ledger, request_log: RequestLog, services: Services, connections: Connections
    ) -> None:
        self._services = services
        self._connections = connections
        self._calls = Shares(_MAX_CALLS, "the calls under way")
        self._ledger = ledger
        self._request_log = request_log
        self._request_ids = RequestIds()
        self._under_way: set[asyncio.Task[object]] = set()

    async def handle(self, method: MethodDescriptor, _: object, context: Context) -> bytes:
        """Return a call's encoded answer, or abort it with the refusal's status."""
        metadata = context.invocation_metadata() or ()
        headers = {name: value for name, value in metadata if isinstance(value, str)}
        # gRPC cancels a handler whose caller gives up, but a saga must not be left half done.
        answer_of = self._answer_in_a_span if tracing.tracer else self._answer
        work = asyncio.create_task(answer_of(method, context, headers))
        self._under_way.add(work)
        work.add_done_callback(self._under_way.discard)
        answer, trailers = await asyncio.shield(work)

        if isinstance(answer, LedgerError):
            details = ("grpc-status-details-bin", details_of(self._ledger.last_known, answer))
            context.set_trailing_metadata((*trailers.items(), details))
            await context.abort(status_of(answer.code), text_of(answer))
        context.set_trailing_metadata(tuple(trailers.items()))
        return answer

    async def finish(self) -> None:
        """Wait for the calls that nobody else waits for."""
        await asyncio.gather(*self._under_way)

    async def _answer_in_a_span(
        self, method: MethodDescriptor, context: Context, headers: Headers
    ) -> tuple[bytes | LedgerError, Headers]:
        name = f"{method.containing_service.full_name}/{method.name}"
        with tracing.span(name, {}, "SERVER", headers.get("traceparent", "")) as attributes:
            answer, trailers = await self._answer(method, context, headers)
            attributes["bahi.request_id"] = trailers["x-request-id"]
            if isinstance(answer, Fault):
                attributes[tracing.ERROR] = answer.code.value
        return answer, trailers

    async def _answer(
        self, method: MethodDescriptor, context: Context, headers: Headers
    ) -> tuple[bytes | LedgerError, Headers]:
        started = time.perf_counter_ns()
        request_id = self._request_ids.given_or_new(headers.get("x-request-id", "").encode())
        trailers = {"x-request-id": request_id.decode()}
        call = Call(self._ledger.last_known, _ANONYMOUS, None, self._services)
        answer: bytes | LedgerError
        written = effects.track()
        connection = self._connections.begin_request(_peer_named(context.peer()))
        try:
            await self._authenticate(call, connection, headers.get("authorization", ""))
            with self._calls.place():
                fields = messages.decode(await self._message_of(context), method.input_type)
                await call.books.keyring.authenticate(call.api_key)  # It may be revoked by now.
                call.books = await self._ledger.books()
                result = await METHODS[method.name](call, fields)
            answer = messages.encode(result, method.output_type)
        except Exception as error:
            answer = error_to_report(error, request_id, written)
            call.status = STATUS[answer.code]
            trailers["bahi-code"] = answer.code.value
        finally:
            connection.end_request()
        if call.replayed:
            trailers["idempotent-replayed"] = "true"

        line = LogLine(
            time=datetime.now(UTC),
            request_id=request_id.decode(),
            method="gRPC",
            path=f"/{method.containing_service.full_name}/{method.name}",
            status=call.status,
            code=trailers.get("bahi-code"),
            principal=call.caller.principal or None,
            microseconds=(time.perf_counter_ns() - started) // 1000,
        )
        self._request_log.note(method.name, line)
        return answer, trailers

    async def _authenticate(self, call: Call, connection: Connection, header: str) -> None:
        scheme, _, secret = header.partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal(Code.UNAUTHENTICATED, "send an API key as `authorization: Bearer KEY`")
        call.api_key = secret.strip().encode()
        call.caller = await call.books.keyring.authenticate(call.api_key)
        connection.holder = call.api_key
        HOLDER.set(call.api_key)

    async def _message_of(self, context: Context) -> bytes:
        seconds = self._services.idle_seconds
        try:
            async with asyncio.timeout(seconds):
                message = await context.read()
        except TimeoutError:
            raise invalid(f"the message did not arrive within {seconds:g} seconds") from None
        except grpc.aio.BaseError:
            raise invalid("the call ended before its message") from None
        if not isinstance(message, bytes):
            raise invalid("the call ended before its message")
        return message


@lru_cache(maxsize=1024)
def _peer_named(name: str) -> Peer:
    """Read a name such as ipv4:127.0.0.1:50051, or ipv6:%5B::1%5D:50051."""
    host, _, port = unquote(name).partition(":")[2].rpartition(":")
    return peer_of(host.strip("[]").partition("%")[0], port)
