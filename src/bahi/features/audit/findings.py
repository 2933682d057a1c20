"""Defines what a check reports: its findings and its progress."""

from collections.abc import Callable, Iterable
from typing import Literal, Protocol

from msgspec import Struct


class Finding(Struct, frozen=True):
    check: str
    detail: str  # It names the place.
    shard: str | None = None
    seq: int | None = None
    account: str | None = None
    level: Literal["fault", "warning", "note"] = "fault"  # Only a fault makes the books unsound.


def faults_in(findings: Iterable[Finding]) -> list[Finding]:
    """Return the findings that make the books unsound."""
    return [finding for finding in findings if finding.level == "fault"]


class Progress(Protocol):
    """A callback that takes how many records are done, and what part of the whole that is."""

    def __call__(self, count: int, part: float | None = None) -> None: ...


def silently(count: int, part: float | None = None) -> None:
    """Ignore progress, for work that nobody watches."""


def counter(total: int, progress: Progress) -> Callable[[int], None]:
    """Return a function that reports progress, given how many more of `total` things are done."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        progress(done, min(done / max(total, 1), 1))

    return advance
