"""Turns OpenTelemetry on by its standard variables. Without them, none of it is imported."""

import logging
import os
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from http import HTTPMethod, HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import structlog

from bahi import __version__
from bahi.api.http.exchange import Receive, Send
from bahi.api.routing import Router
from bahi.server.app import Scope
from bahi.server.features import ROUTES
from bahi.storage.postgres.connections import StartupError
from bahi.telemetry import tracing

Asgi = Callable[[Scope, Receive, Send], Awaitable[None]]

_PROBES = ("/healthz", "/readyz", "/metrics")

log = structlog.get_logger()


def start_tracing(stack: AsyncExitStack) -> None:
    """Start tracing if it is wanted. Call this first, so that it stops after all else."""
    if not _is_wanted():
        return
    _check_settings()
    library_log = logging.getLogger("opentelemetry")
    library_log.addHandler(_AsJson())
    library_log.propagate = False
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        from bahi.telemetry.spans import Tracer
    except ImportError:
        raise StartupError(
            'traces need an extra: run `pip install ".[otel]"` in Bahi\'s clone, '
            "or set OTEL_SDK_DISABLED=true"
        ) from None

    ours = Resource.create({"service.name": "bahi", "service.version": __version__})
    try:
        resource = ours.merge(OTELResourceDetector().detect())  # The variables win.
        provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    except ValueError as error:
        raise StartupError(f"an OTEL_ variable is wrong: {error}") from None
    stack.callback(provider.shutdown)
    tracing.tracer = Tracer(provider.get_tracer("bahi", __version__))


def traced(app: Asgi) -> Asgi:
    """Return the application with a span around each request, if tracing is on."""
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


def _is_wanted() -> bool:
    """Return whether an endpoint is set. Spans never go to the exporter's default address."""
    is_disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    return bool(_setting("ENDPOINT")) and not is_disabled and _exporter() != "none"


def _check_settings() -> None:
    if _exporter() != "otlp":
        raise StartupError("OTEL_TRACES_EXPORTER must be otlp or none")
    if _setting("PROTOCOL") not in (None, "http/protobuf"):
        raise StartupError("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf")
    try:
        endpoint = urlsplit(_setting("ENDPOINT") or "")
        is_url = endpoint.scheme in ("http", "https") and bool(endpoint.hostname)
    except ValueError:
        is_url = False
    if not is_url:
        raise StartupError("OTEL_EXPORTER_OTLP_ENDPOINT must look like https://HOST:PORT")


def _exporter() -> str:
    return os.environ.get("OTEL_TRACES_EXPORTER", "").lower() or "otlp"


def _setting(name: str) -> str | None:
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") or None


class _AsJson(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # The parser of headers quotes one that is malformed, and it may be a secret.
        is_of_headers = record.name == "opentelemetry.util.re"
        cause = "OTEL_EXPORTER_OTLP_HEADERS is malformed" if is_of_headers else record.getMessage()
        log.warning("tracing_error", cause=cause)
