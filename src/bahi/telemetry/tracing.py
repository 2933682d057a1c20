"""Spans, if the server was started with somewhere to send them. If not, each costs one look.

A span holds only what the ledger itself named or counted: never a key, an account, an amount, or
the text of an error, which may quote any of those.
"""

import asyncio
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from bahi.telemetry.spans import Tracer

Attributes = dict[str, str | int]
Kind = Literal["SERVER", "CLIENT", "INTERNAL"]

ERROR = "error.type"  # The attribute that marks a span as failed.

tracer: "Tracer | None" = None


def span(
    name: str, attributes: Attributes, kind: Kind = "INTERNAL", traceparent: str = ""
) -> AbstractContextManager[Attributes]:
    """Record a block as a span, if tracing is on. The block may add to the attributes."""
    return tracer.span(name, attributes, kind, traceparent) if tracer else nullcontext(attributes)


@dataclass(slots=True)
class Passage:
    """A submission's way through the writer, which works for many traces at once."""

    taken_at: int = 0

    def note_taken(self) -> None:
        """Note when the writer first took up the submission."""
        self.taken_at = self.taken_at or time.time_ns()


def new_passage() -> Passage | None:
    """Return a passage for a submission, if the current span is being sampled."""
    return Passage() if tracer and tracer.is_sampling() else None


def follow(passage: Passage, answer: asyncio.Future[Any], shard: str, items: int) -> None:
    """Record the spans `queue` and `commit` of a submission, once it has its answer."""
    assert tracer
    tracer.follow(passage, answer, {"bahi.shard": shard, "bahi.items": items})
