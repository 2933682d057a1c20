"""What every format is turned into: rows of named cells, not yet understood."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bahi.domain.errors import quoted
from bahi.files.errors import FileError
from bahi.files.options import Headings, column_name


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
        self.columns = headings.columns
        self.names = [headings.name(cell) for cell in cells]
        self.headings = [str(cell).strip() for cell in cells]
        for name, count in Counter(self.names).items():
            if name and count > 1:
                raise FileError(f"row {number}: {self._rivalry(name)}")
        self._own = self._named(cells)

    def cells(self, values: Sequence[object]) -> dict[str, object]:
        """Nothing for a blank row, or for the header again, as at the top of each printed page."""
        cells = self._named(values)
        return {} if cells == self._own else cells

    def text_cells(self, values: Sequence[str]) -> dict[str, object]:
        """As `cells`, in half the time."""
        pairs = zip(self.names, map(str.strip, values), strict=False)
        cells: dict[str, object] = {name: value for name, value in pairs if value and name}
        return {} if cells == self._own else cells

    def _rivalry(self, name: str) -> str:
        rivals = [it for it, ours in zip(self.headings, self.names, strict=True) if ours == name]
        if len(set(map(column_name, rivals))) == 1:
            return f"the header has {len(rivals)} columns named {name}"
        return (
            f"{quoted(rivals[0])} and {quoted(rivals[1])} could both be the {name}: "
            f"choose, as in --column {quoted(f'{name}={rivals[0]}')}"
        )

    def _named(self, values: Sequence[object]) -> dict[str, object]:
        trimmed = (value.strip() if isinstance(value, str) else value for value in values)
        pairs = zip(self.names, trimmed, strict=False)
        return {name: value for name, value in pairs if name and value != ""}


def as_header(number: int, cells: Sequence[object], layouts: Sequence[Headings]) -> Header | None:
    """In the first layout that has all the columns it needs in this row."""
    return next((Header(number, cells, it) for it in layouts if not it.lacking(cells)), None)
