"""What every format is turned into: rows of named cells, not yet understood."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bahi.files.errors import FileError
from bahi.files.reading import Headings


class Record(NamedTuple):
    number: int  # As an editor or a spreadsheet shows it.
    progress: float  # The part of the file read so far, from 0 to 1.
    cells: dict[str, object]  # Without the empty ones.
    flaw: str | None = None  # Why none of its cells can be trusted.


class Unreadable(NamedTuple):
    """In place of a cell's value."""

    cause: str


class Header:
    def __init__(self, number: int, cells: Sequence[object], headings: Headings) -> None:
        self.number = number
        self.names = [headings.name(cell) for cell in cells]
        for name, count in Counter(self.names).items():
            if name and count > 1:
                raise FileError(f"row {number}: the header has {count} columns named {name}")
        self._own = self._named(cells)

    def cells(self, values: Sequence[object]) -> dict[str, object]:
        """Nothing for a blank row, or for the header again, as at the top of each printed page."""
        cells = self._named(values)
        return {} if cells == self._own else cells

    def _named(self, values: Sequence[object]) -> dict[str, object]:
        trimmed = (value.strip() if isinstance(value, str) else value for value in values)
        pairs = zip(self.names, trimmed, strict=False)
        return {name: value for name, value in pairs if name and value != ""}
