"""Defines what the user says about a file, and which columns the caller wants from it."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from bahi.files.errors import FileError

MAX_HEADER_ROW = 100  # How far down a header is looked for.


@dataclass(frozen=True, kw_only=True)
class Reading:
    format: Literal["csv", "xlsx", "jsonl"] | None = None
    "Default: by the file's extension, and CSV if that says nothing."
    encoding: str = "utf-8-sig"
    "Of CSV and JSON Lines, such as cp1252 or utf-16."
    sheet: str | None = None
    "Of a workbook. Default: the one that has the columns."
    column: list[str] | None = None
    "`account=Ledger name`: the file has another name for a column."
    decimal: Literal["point", "comma"] | None = None
    "What marks the decimals, if the file does not show it."
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    "The order in a date such as 01/02/2024, if the file does not show it."
    units: Literal["whole", "minor"] | None = None
    "Amounts are like 12.50, or like 1250. Default: whole, but JSON Lines must say."


@dataclass(frozen=True, kw_only=True)
class Columns:
    """The columns that a caller wants. Any others are passed on too, under their `column_name`."""

    needed: Sequence[str | tuple[str, ...]]  # They mark the header. Of a tuple, any one will do.
    optional: Sequence[str] = ()
    # Where else to look for how the file writes them, when one value leaves a doubt.
    amounts: Sequence[str] = ()
    dates: Sequence[str] = ()
    # Our name for the `column_name` of a heading, if others commonly use that one instead.
    synonym: Callable[[str], str | None] = lambda _: None

    @property
    def choices(self) -> list[tuple[str, ...]]:
        """Return, for each needed column, the names that it may have."""
        return [(name,) if isinstance(name, str) else name for name in self.needed]

    @property
    def names(self) -> list[str]:
        """Return the name of every column that the caller knows."""
        needed = [name for choices in self.choices for name in choices]
        return [*needed, *self.optional, *self.amounts, *self.dates]


@lru_cache(maxsize=1024)
def column_name(heading: str) -> str:
    """Normalise a heading, so that `Order ID` and ` order-id ` are both `order_id`."""
    return "_".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", heading).casefold()))


class Headings:
    """Maps the file's names for its columns to the caller's."""

    def __init__(self, columns: Columns, renames: Iterable[str]) -> None:
        self.columns = columns
        self._needed = columns.choices
        self._names = {_letters(name): name for name in columns.names}
        self._chosen: set[str] = set()
        renamed = {}
        for rename in renames:
            ours, _, theirs = rename.partition("=")
            if not (_letters(ours) and _letters(theirs)):
                raise FileError(f"--column {rename} must have the form NAME=HEADING")
            renamed[_letters(theirs)] = name = self.name(ours)
            self._chosen.add(name)
            self._names[_letters(ours)] = ""  # A column that does have our name gives way.
            if not any(name in choices for choices in self._needed):
                self._needed.append((name,))
        self._names |= renamed
        self._headings = {name: heading for heading, name in renamed.items()}

    def name(self, heading: object) -> str:
        """Return the caller's name for a heading, or "" for a column that is to be left out."""
        text = str(heading)
        if (name := self._names.get(_letters(text))) is not None:
            return name
        name = self.columns.synonym(column_name(text)) or column_name(text)
        return "" if name in self._chosen else name

    def lacking(self, cells: Iterable[object]) -> list[str]:
        """Return the needed columns that a row does not name.

        It is the header if there are none.
        """
        names = {self.name(cell) for cell in cells}
        return [
            " or ".join(self._headings.get(name, name) for name in choices)
            for choices in self._needed
            if names.isdisjoint(choices)
        ]

    def not_found(self, rows: Iterable[tuple[int, Sequence[object]]]) -> FileError:
        """Return an error that says what the likeliest header among these rows lacks."""
        filled = [
            (number, [str(cell).strip() for cell in cells if cell != ""]) for number, cells in rows
        ]
        filled = [(number, cells) for number, cells in filled if any(cells)]
        if not filled:
            return FileError("the file is empty")
        number, cells = min(filled, key=lambda row: (len(self.lacking(row[1])), -len(row[1])))
        return FileError(
            f"no header found: row {number} has {', '.join(cells)[:200]}, but no column "
            f"{', and no '.join(self.lacking(cells))}; if it goes by another name, "
            "give --column NAME=HEADING"
        )


@lru_cache(maxsize=1024)
def _letters(heading: str) -> str:
    return column_name(heading).replace("_", "")
