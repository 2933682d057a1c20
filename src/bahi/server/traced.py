"""A span for each HTTP request. The application is wrapped only while tracing is on."""

from collections.abc import Awaitable, Callable
from http import HTTPMethod, HTTPStatus
from typing import Any

from bahi.api.http.exchange import Receive, Send
from bahi.api.routing import Router
from bahi.server.app import Scope
from bahi.server.features import ROUTES
from bahi.telemetry import tracing

Asgi = Callable[[Scope, Receive, Send], Awaitable[None]]

_PROBES = ("/healthz", "/readyz", "/metrics")


def traced(app: Asgi) -> Asgi:
    if not tracing.tracer:
        return app
    router = Router(ROUTES)

    async def in_a_span(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in _PROBES:
            return await app(scope, receive, send)
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "_OTHER"
        attributes: tracing.Attributes = {"http.request.method": method}
        name = method
        if route := router.find(method, scope["path"])[0]:
            # Not the path itself, which names accounts and keys.
            name, attributes["http.route"] = f"{method} {route.path}", route.path

        async def note_and_send(message: dict[str, Any]) -> None:
            if message["type"] == "http.response.start":
                _note_answer(attributes, message["status"], dict(message["headers"]))
            await send(message)

        traceparent = dict(scope["headers"]).get(b"traceparent", b"").decode("latin-1")
        with tracing.span(name, attributes, "SERVER", traceparent):
            return await app(scope, receive, note_and_send)

    return in_a_span


def _note_answer(attributes: tracing.Attributes, status: int, headers: dict[bytes, bytes]) -> None:
    attributes["http.response.status_code"] = status
    if request_id := headers.get(b"x-request-id"):
        attributes["bahi.request_id"] = request_id.decode()
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        attributes[tracing.ERROR] = str(status)
