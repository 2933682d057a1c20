"""What `tracing` does when it is on. It needs the extra `otel`."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from bahi.domain.decide import Decision
from bahi.domain.errors import LedgerError
from bahi.telemetry.tracing import ERROR, Attributes, Kind

_PROPAGATOR = TraceContextTextMapPropagator()


@dataclass(slots=True)
class Passage:
    """A submission's way through the writer, which works for many traces at once."""

    parent: Context
    attributes: Attributes
    queued_at: int
    taken_at: int = 0

    def note_taken(self) -> None:
        """Note when the writer first took up the submission."""
        self.taken_at = self.taken_at or time.time_ns()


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

    def follow(self, answer: asyncio.Future[Decision], attributes: Attributes) -> Passage | None:
        """Trace a submission through the writer, if the current span is being sampled."""
        parent = trace.get_current_span()
        if not parent.is_recording():
            return None
        passage = Passage(trace.set_span_in_context(parent), attributes, time.time_ns())
        answer.add_done_callback(partial(self._record, passage))
        return passage

    def _record(self, passage: Passage, answer: asyncio.Future[Decision]) -> None:
        start = partial(self._tracer.start_span, context=passage.parent)
        queue = start("queue", attributes=passage.attributes, start_time=passage.queued_at)
        queue.end(passage.taken_at or None)
        if passage.taken_at and not answer.cancelled():
            commit = start("commit", attributes=passage.attributes, start_time=passage.taken_at)
            if error := answer.exception():
                _describe(commit, {ERROR: _type_of(error)})
            commit.end()


def _describe(span: trace.Span, attributes: Attributes) -> None:
    span.set_attributes(attributes)
    if ERROR in attributes:
        span.set_status(trace.StatusCode.ERROR)


def _type_of(error: BaseException) -> str:
    return error.code.value if isinstance(error, LedgerError) else type(error).__name__
