"""One gRPC call: authenticate, decode, call a method, encode, and log."""

import asyncio
import time
from datetime import UTC, datetime

import grpc
from google.protobuf.descriptor import MethodDescriptor

from bahi.api.problems import STATUS
from bahi.api.request_log import Line, RequestIds, RequestLog, explained
from bahi.api.routing import Call
from bahi.books import tracing
from bahi.books.ledger import Ledger
from bahi.domain import effects
from bahi.domain.access import Caller
from bahi.domain.errors import Code, Fault, LedgerError, Refusal
from bahi.rpc import messages
from bahi.rpc.methods import METHODS
from bahi.rpc.statuses import status_of

_ANONYMOUS = Caller("", "reader")
_MAX_DETAIL_CHARACTERS = 600  # Encoded, it must fit the 8 KiB of trailers that clients take.

Headers = dict[str, str]


class GrpcDoor:
    def __init__(self, ledger: Ledger, request_log: RequestLog) -> None:
        self._ledger = ledger
        self._request_log = request_log
        self._request_ids = RequestIds()
        self._under_way: set[asyncio.Task[object]] = set()

    async def handle(
        self,
        method: MethodDescriptor,
        raw: bytes,
        context: "grpc.aio.ServicerContext[bytes, bytes]",
    ) -> bytes:
        metadata = context.invocation_metadata() or ()
        headers = {name: value for name, value in metadata if isinstance(value, str)}
        # gRPC cancels a handler whose caller gives up, but a saga must not be left half done.
        answer_of = self._answer_in_a_span if tracing.tracer else self._answer
        work = asyncio.create_task(answer_of(method, raw, headers))
        self._under_way.add(work)
        work.add_done_callback(self._under_way.discard)
        answer, trailers = await asyncio.shield(work)

        context.set_trailing_metadata(tuple(trailers.items()))
        if isinstance(answer, LedgerError):
            detail = f"{answer.code}: {answer.detail}"[:_MAX_DETAIL_CHARACTERS]
            await context.abort(status_of(answer.code), detail)
        return answer

    async def finish(self) -> None:
        """Wait for the calls that nobody else waits for."""
        await asyncio.gather(*self._under_way)

    async def _answer_in_a_span(
        self, method: MethodDescriptor, raw: bytes, headers: Headers
    ) -> tuple[bytes | LedgerError, Headers]:
        name = f"{method.containing_service.full_name}/{method.name}"
        with tracing.span(name, {}, "SERVER", headers.get("traceparent", "")) as attributes:
            answer, trailers = await self._answer(method, raw, headers)
            attributes["bahi.request_id"] = trailers["x-request-id"]
            if isinstance(answer, Fault):
                attributes[tracing.ERROR] = answer.code.value
        return answer, trailers

    async def _answer(
        self, method: MethodDescriptor, raw: bytes, headers: Headers
    ) -> tuple[bytes | LedgerError, Headers]:
        started = time.perf_counter_ns()
        request_id = self._request_ids.given_or_new(headers.get("x-request-id", "").encode())
        trailers = {"x-request-id": request_id.decode()}
        call = Call(self._ledger.last_known, _ANONYMOUS, None)
        answer: bytes | LedgerError
        written = effects.track()
        try:
            call.caller = await self._authenticate(headers.get("authorization", ""))
            fields = messages.decode(raw, method.input_type)
            call.books = await self._ledger.books()
            answer = messages.encode(await METHODS[method.name](call, fields), method.output_type)
        except Exception as error:
            answer = explained(error, request_id, written)
            call.status = STATUS[answer.code]
            trailers["bahi-code"] = answer.code.value
        if call.replayed:
            trailers["idempotent-replayed"] = "true"

        line = Line(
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

    async def _authenticate(self, header: str) -> Caller:
        scheme, _, secret = header.partition(" ")
        if scheme.lower() != "bearer":
            raise Refusal(Code.UNAUTHENTICATED, "send an API key as `authorization: Bearer KEY`")
        return await self._ledger.last_known.keyring.authenticate(secret.strip().encode())
