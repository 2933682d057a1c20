"""Defines what every format is read into: rows of named cells, not yet understood."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bahi.domain.errors import quoted
from bahi.files.errors import FileError
from bahi.files.options import Headings, column_name


class Record(NamedTuple):
    """One row of a file."""

    number: int  # As an editor or a spreadsheet shows it.
    progress: float  # The part of the file read so far, from 0 to 1.
    cells: dict[str, object]  # Without the empty ones.
    flaw: str | None = None  # Why none of its cells can be trusted.


class Unreadable(NamedTuple):
    """Stands for a cell whose value cannot be read."""

    cause: str


class Header:
    """The row that names a table's columns."""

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
        """Name a row's values. A blank row gives none, and so does a repeat of the header."""
        cells = self._named(values)
        return {} if cells == self._own else cells

    def text_cells(self, values: Sequence[str]) -> dict[str, object]:
        """Do as `cells` does for values that are all text, in half the time."""
        pairs = zip(self.names, map(str.strip, values), strict=False)
        cells: dict[str, object] = {name: value for name, value in pairs if value and name}
        return {} if cells == self._own else cells

    def _rivalry(self, name: str) -> str:
        rivals = [
            heading for heading, ours in zip(self.headings, self.names, strict=True) if ours == name
        ]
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
    """Return this row as the header of the first layout whose needed columns it has, if any."""
    return next(
        (Header(number, cells, layout) for layout in layouts if not layout.lacking(cells)), None
    )
