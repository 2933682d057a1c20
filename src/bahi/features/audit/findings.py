"""What a check reports."""

from collections.abc import Iterable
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
    return [finding for finding in findings if finding.level == "fault"]


class Progress(Protocol):
    def __call__(self, count: int, part: float | None = None) -> None: ...


def silently(count: int, part: float | None = None) -> None:
    """For work that nobody watches."""
