"""Tracks whether a request has changed anything yet, and so what its failure may claim.

A fault that says "nothing happened" speaks only of the step that met it. A request can have several
steps, so each commit is counted here, and the interface asks once, when the request has failed.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import TracebackType

from bahi.domain.errors import Code, Fault

ADVICE = "send the same key again, or look whether it was done"


@dataclass(slots=True)
class Effects:
    """A request's writes that have committed, or may have."""

    writes: int = 0

    def __enter__(self) -> None:
        self.writes += 1

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, Fault) and error.code is not Code.OUTCOME_UNKNOWN:
            self.writes -= 1

    def account_for(self, fault: Fault) -> Fault:
        """Return the fault as it stands for the whole request."""
        if not self.writes or fault.code is Code.OUTCOME_UNKNOWN:
            return fault
        cause = fault.detail.removesuffix("; nothing happened")
        return Fault(Code.OUTCOME_UNKNOWN, f"{cause}, and the request had begun; {ADVICE}")


# The tasks that a request starts inherit its record, and so count towards it.
_current: ContextVar[Effects | None] = ContextVar("effects", default=None)


def track() -> Effects:
    """Begin to count the writes of the request that this task serves."""
    effects = Effects()
    _current.set(effects)
    return effects


def current() -> Effects:
    """Return this request's record. A write made in its context counts, unless it clearly fails."""
    return _current.get() or Effects()


@contextmanager
def untracked() -> Iterator[None]:
    """Leave out writes that only prepare for a request, and that no caller can see."""
    token = _current.set(None)
    try:
        yield
    finally:
        _current.reset(token)
