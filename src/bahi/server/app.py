"""Serves the API over ASGI: it authenticates, decodes, calls a route, encodes, and logs."""

import time
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any

import msgspec

from bahi.api import calls
from bahi.api.calls import Headers
from bahi.api.http import downloads
from bahi.api.http.connections import Connections
from bahi.api.http.downloads import Download
from bahi.api.http.exchange import HUNG_UP, Exchange, HungUp, Message, Receive, Send
from bahi.api.http.request_bodies import Upload, is_whole_and_small
from bahi.api.http.request_log import LogLine, RequestIds, RequestLog, error_to_report
from bahi.api.openapi import Schema, openapi_document
from bahi.api.problems import STATUS, awaiting_of, problem_of
from bahi.api.routes import service
from bahi.api.routing import Call, Document, Route, Router, Routes, Services
from bahi.domain import effects
from bahi.domain.access.callers import Caller, require_role
from bahi.domain.access.four_eyes import AwaitingApproval
from bahi.domain.errors import Code, Fault, Refusal, quoted
from bahi.ledger import Ledger
from bahi.server.features import ROUTES
from bahi.telemetry import metrics

Scope = dict[str, Any]

_ANONYMOUS = Caller("", "reader")
_JSON = (b"content-type", b"application/json")
_PROBLEM = (b"content-type", b"application/problem+json")
_PROBLEM_HEADERS: dict[int, Headers] = {
    401: [(b"www-authenticate", b"Bearer")],
    429: [(b"retry-after", b"1")],
    503: [(b"retry-after", b"1")],
}

_encode = msgspec.json.Encoder().encode

_own_routes = Routes()


@_own_routes.add("GET", "/openapi.json", public=True)
async def get_openapi(call: Call) -> Schema:
    """Read the OpenAPI document."""
    return _openapi_document()


@cache
def _openapi_document() -> Schema:
    """Make it once: that takes a tenth of a second, and anyone may ask for it."""
    return openapi_document(ROUTES)


class App:
    """The API's ASGI application."""

    def __init__(
        self,
        ledger: Ledger,
        request_log: RequestLog,
        services: Services,
        connections: Connections,
        *,
        is_worker: bool,
    ) -> None:
        self._ledger = ledger
        self._services = services
        self._connections = connections
        metrics.LONG_POLLS.set_function(lambda: services.resources.long_polls.total)
        self._request_log = request_log
        self._router = Router(service.routes if is_worker else ROUTES + _own_routes)
        self._request_ids = RequestIds()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(self._connections, scope, receive, send)
        try:
            await self._serve(exchange, scope, receive, send)
        finally:
            exchange.end()

    async def _serve(self, exchange: Exchange, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter_ns()
        headers = dict(scope["headers"])
        request_id = self._request_ids.given_or_new(headers.get(b"x-request-id", b""))
        method, books = scope["method"], self._ledger.last_known
        route, parameter = self._router.find(method, scope["path"])
        call = Call(books, _ANONYMOUS, None, self._services, exchange)
        call.is_head = method == "HEAD"
        reply: Headers = [(b"x-request-id", request_id)]
        code = None
        answer: object = None
        written = effects.track()
        try:
            if route is None or not route.public:
                call.api_key = key = _bearer(headers.get(b"authorization", b""))
                call.caller = books.keyring.trusted(key) or await self._authenticate(key, route)
                exchange.belongs_to(key)
            if route is None:
                raise self._no_route(scope["path"], reply)
            if route.method == "GET":
                answer = await self._call(route, call, parameter, scope, b"")
            else:
                length = headers.get(b"content-length", b"")
                answer = await self._call_with_body(route, call, parameter, scope, length, receive)
            if call.has_waited:
                await self._authenticate(call.api_key, route)
            if route.noted and not call.is_head:
                await calls.note(route.noted, call, parameter, answer)
            if isinstance(answer, Document):
                answer = await downloads.begin(answer, self._services.resources.downloads)
            status = call.status
        except AwaitingApproval as waiting:
            answer, status = awaiting_of(waiting), STATUS[waiting.code]
        except HungUp:
            status = HUNG_UP
        except Exception as error:
            cause = error_to_report(error, request_id, written)
            answer = problem = problem_of(call.books, cause)
            status, code = problem.status, problem.code
            reply += _PROBLEM_HEADERS.get(status, ())

        if call.replayed:
            reply.append((b"idempotent-replayed", b"true"))
        if call.fresh_as_of:
            reply.append((b"fresh-as-of", call.fresh_as_of.isoformat().encode()))
        if isinstance(answer, Download):
            try:
                await downloads.deliver(answer, exchange, send, reply, is_head=call.is_head)
            except Exception as error:
                status, code = downloads.outcome_of(error, request_id)
        else:
            body = _encode(answer)
            reply += (_PROBLEM if code else _JSON, (b"content-length", b"%d" % len(body)))
            await send({"type": "http.response.start", "status": status, "headers": reply})
            await send({"type": "http.response.body", "body": b"" if call.is_head else body})

        line = LogLine(
            time=datetime.now(UTC),
            request_id=request_id.decode(),
            method=method,
            path=scope["path"] if route else None,
            status=status,
            code=code,
            principal=call.caller.principal or None,
            microseconds=(time.perf_counter_ns() - started) // 1000,
        )
        self._request_log.note(route.handler.__name__ if route else "", line)

    async def _call_with_body(
        self,
        route: Route,
        call: Call,
        parameter: str,
        scope: Scope,
        length: bytes,
        receive: Receive,
    ) -> object:
        """Check the role and then the size, before anything is decoded."""
        assert call.exchange
        action, resources = f"{route.method} {route.path}", self._services.resources
        start = await self._if_still_trusted(call, route, call.exchange.start_of_body)
        if is_whole_and_small(start, length) and route.body is not Upload:
            require_role(call.caller, route.role, action)
            return await self._call(route, call, parameter, scope, start["body"])

        rest = partial(self._if_still_trusted, call, route, receive)
        upload = Upload(rest, self._services.idle_seconds, length, start)
        try:
            require_role(call.caller, route.role, action)
            if route.body is Upload:
                with resources.uploads.place():
                    return await self._call(route, call, parameter, scope, upload)
            raw = await upload.read(route.max_body_bytes, resources.bodies)
            return await self._call(route, call, parameter, scope, raw)
        finally:
            resources.bodies.release(upload)
            if upload.has_more:
                await upload.discard()

    async def _if_still_trusted(self, call: Call, route: Route, receive: Receive) -> Message:
        """Receive a part of a body, which may come long after its key was revoked."""
        message: Message = await receive()
        if not route.public and not call.books.keyring.trusted(call.api_key):
            await self._authenticate(call.api_key, route)
        return message

    async def _call(
        self, route: Route, call: Call, parameter: str, scope: Scope, body: bytes | Upload
    ) -> object:
        if route.uses_books:
            call.books = await self._ledger.books()
        query, headers = scope["query_string"], scope["headers"]
        return await calls.start(route, call, parameter, query, headers, body)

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
