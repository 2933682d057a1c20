"""Which records a read wants, and which files may have them."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from bahi.domain.times import EARLIEST, LATEST

Condition = tuple[str, Literal["==", "<", "<=", ">", ">=", "in", "not in"], Any]  # On a column.


class Bounds(Struct, frozen=True, kw_only=True):
    """A range of sequence numbers, and a range of effective times."""

    above: int = 0
    through: int
    start: datetime = EARLIEST  # Of effective time.
    end: datetime = LATEST  # The first instant after it.

    @property
    def on_seq(self) -> list[Condition]:
        """The Parquet filters for the sequence numbers alone."""
        return [("seq", ">", self.above), ("seq", "<=", self.through)]

    @property
    def conditions(self) -> list[Condition]:
        """The Parquet filters for both ranges."""
        times: list[Condition] = [
            ("effective_at", ">=", self.start),
            ("effective_at", "<", self.end),
        ]
        return self.on_seq + times


class SealedRange(Struct, frozen=True, gc=False):
    """One seal's files. They may run past the last record that is pruned."""

    first_seq: int
    last_seq: int
    first_effective_at: datetime
    last_effective_at: datetime
    entries_sha256: str
    postings_sha256: str
    reservations_sha256: str
    after_loss: int  # Part of their names.

    def meets(self, bounds: Bounds) -> bool:
        """Return whether these files may hold a record within the bounds."""
        return (
            max(self.first_seq, bounds.above + 1) <= min(self.last_seq, bounds.through)
            and self.last_effective_at >= bounds.start
            and self.first_effective_at < bounds.end
        )
