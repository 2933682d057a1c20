"""What `tracing` does when it is on. It needs the extra `otel`."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from bahi.domain.errors import LedgerError
from bahi.telemetry.tracing import ERROR, Attributes, Kind, Passage

_PROPAGATOR = TraceContextTextMapPropagator()


class Tracer:
    """Makes spans with OpenTelemetry."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    @contextmanager
    def span(
        self, name: str, attributes: Attributes, kind: Kind, traceparent: str
    ) -> Iterator[Attributes]:
        """Record a block as a span. Of an error it records only the type."""
        caller = _PROPAGATOR.extract({"traceparent": traceparent}) if traceparent else None
        with self._tracer.start_as_current_span(
            name,
            caller,
            trace.SpanKind[kind],
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield attributes
            except BaseException as error:
                attributes[ERROR] = _type_of(error)
                raise
            finally:
                _describe(span, attributes)

    def is_sampling(self) -> bool:
        """Return whether the current span is being recorded."""
        return trace.get_current_span().is_recording()

    def follow(self, passage: Passage, answer: asyncio.Future[Any], attributes: Attributes) -> None:
        """Trace a submission through the writer, under the current span."""
        parent, queued_at = trace.set_span_in_context(trace.get_current_span()), time.time_ns()
        start = partial(self._tracer.start_span, context=parent, attributes=attributes)

        def record(_: object) -> None:
            start("queue", start_time=queued_at).end(passage.taken_at or None)
            if passage.taken_at and not answer.cancelled():
                commit = start("commit", start_time=passage.taken_at)
                if error := answer.exception():
                    _describe(commit, {ERROR: _type_of(error)})
                commit.end()

        answer.add_done_callback(record)


def _describe(span: trace.Span, attributes: Attributes) -> None:
    span.set_attributes(attributes)
    if ERROR in attributes:
        span.set_status(trace.StatusCode.ERROR)


def _type_of(error: BaseException) -> str:
    return error.code.value if isinstance(error, LedgerError) else type(error).__name__
