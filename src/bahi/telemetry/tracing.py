"""Spans, if the server was started with somewhere to send them. If not, each costs one look.

A span holds only what the ledger itself named or counted: never a key, an account, an amount, or
the text of an error, which may quote any of those.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Literal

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
