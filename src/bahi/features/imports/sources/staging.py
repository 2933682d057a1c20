"""Stages a file in a temporary database, so that its size and its order do not matter."""

import sqlite3
from collections.abc import Callable, Iterator
from decimal import Decimal
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from bahi.features.imports.items import MAX_WINDOW_ITEMS
from bahi.files.errors import RowError

Fields = dict[str, Any]

_WINDOW_BYTES = 2**20  # A window ends with the item that passes this.

_encode = msgspec.json.Encoder(decimal_format="number").encode
_decode = msgspec.json.Decoder(float_hook=Decimal).decode


class Line(NamedTuple):
    """What one row says of an item."""

    row: int
    fields: Fields


class Window(NamedTuple):
    """The items of one request."""

    rows: list[int]  # The first row of each item.
    items: list[Fields]


class Problem(NamedTuple):
    """Why a row cannot be imported."""

    row: int
    cause: str


def scratch(schema: str) -> sqlite3.Connection:
    """Open a temporary SQLite database, which no other user can open."""
    database = sqlite3.connect("")
    database.executescript(f"PRAGMA journal_mode = OFF; {schema}")
    return database


class Problems:
    """A file's problems, kept on disk and listed in the order of their rows."""

    def __init__(self) -> None:
        self._database = scratch("CREATE TABLE problems (row, cause);")
        self.count = 0

    def add(self, row: int, cause: str) -> None:
        """Note a problem with a row."""
        self._database.execute("INSERT INTO problems VALUES (?, ?)", (row, cause))
        self.count += 1

    def __iter__(self) -> Iterator[Problem]:
        return map(Problem._make, self._database.execute("SELECT * FROM problems ORDER BY row"))


class Staging:
    """A file's rows, and then the items that they make."""

    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._database = scratch(
            "CREATE TABLE lines (identity, row, fields); CREATE TABLE items (time, row, item);"
        )
        self.count = 0

    def add(self, identity: str, row: int, fields: Fields | None) -> None:
        """Stage a row. A bad one has no fields, so that its item is not blamed for the gap too."""
        line = (identity, row, _encode(fields))
        self._database.execute("INSERT INTO lines VALUES (?, ?, ?)", line)

    def assemble(self, item_of: Callable[[list[Line]], Fields]) -> Iterator[int]:
        """Make an item of each identity's lines, and yield how many lines each had."""
        found = self._database.execute("SELECT * FROM lines ORDER BY identity, row")
        for _, same in groupby(found, itemgetter(0)):
            lines = [Line(row, _decode(fields)) for _, row, fields in same]
            if all(line.fields for line in lines):
                try:
                    self._add_item(lines[0].row, item_of(lines))
                except RowError as error:
                    self._problems.add(error.row, error.cause)
            yield len(lines)
        self._database.executescript(
            "DROP TABLE lines; CREATE INDEX in_order ON items (time, row);"
        )

    def _add_item(self, row: int, item: Fields) -> None:
        staged = (item.get("effective_at"), row, _encode(item))
        self._database.execute("INSERT INTO items VALUES (?, ?, ?)", staged)
        self.count += 1

    def windows(self) -> Iterator[Window]:
        """Yield the items in windows, in the order of time and then of the file."""
        window, size = Window([], []), 0
        for row, item in self._database.execute("SELECT row, item FROM items ORDER BY time, row"):
            window.rows.append(row)
            window.items.append(_decode(item))
            size += len(item)
            if len(window.items) == MAX_WINDOW_ITEMS or size > _WINDOW_BYTES:
                yield window
                window, size = Window([], []), 0
        if window.items:
            yield window


def only_line(lines: list[Line]) -> Fields:
    """Return an account's one line, and refuse a second."""
    if len(lines) > 1:
        raise RowError(lines[1].row, f"row {lines[0].row} has the same account")
    return lines[0].fields
