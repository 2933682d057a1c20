"""The ASGI application: authenticate, decode, call a route, encode, and log."""

import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Any

import msgspec

from bahi.api import calling
from bahi.api.bodies import Bodies, Receive, Upload
from bahi.api.calling import Headers
from bahi.api.openapi import Schema, openapi_document
from bahi.api.problems import STATUS, awaiting_of, problem_of
from bahi.api.request_log import Line, RequestIds, RequestLog, explained
from bahi.api.routes import ROUTES, service
from bahi.api.routing import Call, Document, Door, Route, Router, Routes
from bahi.books import metrics
from bahi.books.ledger import Ledger
from bahi.domain import effects
from bahi.domain.access import Caller
from bahi.domain.errors import Code, Fault, Refusal, quoted
from bahi.domain.four_eyes import AwaitingApproval

Scope = dict[str, Any]
Send = Callable[[dict[str, Any]], Awaitable[None]]

_ANONYMOUS = Caller("", "reader")
_PROBLEM_HEADERS: dict[int, Headers] = {
    401: [(b"www-authenticate", b"Bearer")],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}

_encode = msgspec.json.Encoder().encode

_own_routes = Routes()


@_own_routes.add("GET", "/openapi.json", public=True)
async def get_openapi(call: Call) -> Schema:
    return openapi_document(ROUTES)


class App:
    def __init__(
        self, ledger: Ledger, request_log: RequestLog, door: Door, *, is_worker: bool
    ) -> None:
        self._ledger = ledger
        self._door = door
        metrics.LONG_POLLS.set_function(lambda: door.long_polls)
        self._request_log = request_log
        self._router = Router(service.routes if is_worker else ROUTES + _own_routes)
        self._bodies = Bodies()
        self._request_ids = RequestIds()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter_ns()
        headers = dict(scope["headers"])
        request_id = self._request_ids.given_or_new(headers.get(b"x-request-id", b""))
        route, parameter = self._router.find(scope["method"], scope["path"])
        call = Call(self._ledger.last_known, _ANONYMOUS, None, self._door)
        reply: Headers = [(b"x-request-id", request_id)]
        code = None
        written = effects.track()
        try:
            if route is None or not route.public:
                call.api_key = _bearer(headers.get(b"authorization", b""))
                call.caller = await self._authenticate(call.api_key, route)
            if route is None:
                raise self._no_route(scope["path"], reply)
            raw, upload = b"", Upload(receive) if route.body is Upload else None
            if route.method != "GET" and not upload:
                raw = await self._bodies.receive(receive, headers.get(b"content-length"))
            try:
                if route.path.startswith(("/v1/", "/readyz")):
                    call.books = await self._ledger.books()
                query, sent = scope["query_string"], scope["headers"]
                answer = await calling.start(route, call, parameter, query, sent, upload or raw)
            finally:
                self._bodies.release(raw)
                if upload:
                    await upload.discard()
            if call.has_waited:
                await self._authenticate(call.api_key, route)
            if isinstance(answer, Document):
                # Most that can go wrong does so before the first chunk, while a status can say so.
                first_chunk = await anext(answer.chunks)
            if route.noted:
                await calling.note(route.noted, call, parameter, answer)
            status = call.status
        except AwaitingApproval as waiting:
            answer, status = awaiting_of(waiting), STATUS[waiting.code]
        except Exception as error:
            cause = explained(error, request_id, written)
            answer = problem = problem_of(cause)
            status, code = problem.status, problem.code
            reply += _PROBLEM_HEADERS.get(status, ())

        if call.replayed:
            reply.append((b"idempotent-replayed", b"true"))
        if call.fresh_as_of:
            reply.append((b"fresh-as-of", call.fresh_as_of.isoformat().encode()))
        if isinstance(answer, Document):
            await _stream(send, reply, answer, first_chunk)
        else:
            media = b"application/problem+json" if code else b"application/json"
            body = _encode(answer)
            reply += [(b"content-type", media), (b"content-length", b"%d" % len(body))]
            await send({"type": "http.response.start", "status": status, "headers": reply})
            await send({"type": "http.response.body", "body": body})

        line = Line(
            time=datetime.now(UTC),
            request_id=request_id.decode(),
            method=scope["method"],
            path=scope["path"] if route else None,
            status=status,
            code=code,
            principal=call.caller.principal or None,
            microseconds=(time.perf_counter_ns() - started) // 1000,
        )
        self._request_log.note(route.handler.__name__ if route else "", line)

    async def _authenticate(self, secret: bytes, route: Route | None) -> Caller:
        keyring = self._ledger.last_known.keyring
        try:
            return await keyring.authenticate(secret)
        except Fault:
            # Metrics matter most while the database is away.
            caller = keyring.last_known(secret)
            if caller and route and route.path == "/metrics":
                return caller
            raise

    def _no_route(self, path: str, reply: Headers) -> Refusal:
        if methods := ", ".join(self._router.methods_of(path)):
            reply.append((b"allow", methods.encode()))
            return Refusal(Code.METHOD_NOT_ALLOWED, f"{quoted(path)} takes {methods}")
        return Refusal(Code.NOT_FOUND, f"there is no route {quoted(path)}; see /openapi.json")


def _bearer(header: bytes) -> bytes:
    scheme, _, secret = header.partition(b" ")
    if scheme.lower() != b"bearer":
        raise Refusal(Code.UNAUTHENTICATED, "send an API key as `Authorization: Bearer KEY`")
    return secret.strip()


async def _stream(send: Send, reply: Headers, document: Document, first_chunk: bytes) -> None:
    """An error from here on cuts the connection, so that no client takes a part for the whole."""
    reply.append((b"content-type", f"{document.content_type}; charset=utf-8".encode()))
    if document.filename:
        reply.append(
            (b"content-disposition", f'attachment; filename="{document.filename}"'.encode())
        )
    async with aclosing(document.chunks) as chunks:
        await send({"type": "http.response.start", "status": 200, "headers": reply})
        await send({"type": "http.response.body", "body": first_chunk, "more_body": True})
        async for chunk in chunks:
            if chunk:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body", "body": b""})
