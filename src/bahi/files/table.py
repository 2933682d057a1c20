"""Reads a user's file as rows, whose cells become text, amounts and times when asked for.

    table = Table(path, Columns(needed=["account", "amount"]), reading, zone)
    for row in table.rows():
        row.text("account"), row.amount("amount", currency)

A row's methods raise RowError, after which the next row can be read. Anything may raise FileError.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, tzinfo
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar
from zoneinfo import ZoneInfo

from bahi.domain.errors import quoted
from bahi.domain.money import Currency
from bahi.files import amounts, dates
from bahi.files.amounts import SPREADSHEET_DIGITS, Side
from bahi.files.errors import BadValue, FileError, RowError
from bahi.files.inferred_format import InferredFormat
from bahi.files.options import Columns, Headings, Reading, column_name
from bahi.files.records import Header, Record, Unreadable
from bahi.files.text_files import JsonLines, Separated, TextFile

Value = TypeVar("Value")

_FORMATS = {".xlsx": "xlsx", ".xlsm": "xlsx"} | dict.fromkeys(
    (".jsonl", ".ndjson", ".json"), "jsonl"
)
_OTHER_WORKBOOKS = {".xls", ".xlsb", ".ods", ".numbers"}
_ROUNDED = re.compile(r"[0-9]([.,][0-9]+)?E\+[0-9]+", re.IGNORECASE)
_CLEAN_AMOUNT = re.compile(r"(-?[0-9]{1,15})(?:\.([0-9]+))?")
_CLEAN_MOMENT = re.compile(r"2[0-9]{3}-[0-9]{2}-[0-9]{2}( (?:[01][0-9]|2[0-3]):[0-9]{2}:[0-9]{2})?")
_FLAGS = dict.fromkeys(("true", "yes", "y", "t", "1"), True)
_FLAGS |= dict.fromkeys(("false", "no", "n", "f", "0"), False)


class Figure(NamedTuple):
    """An amount in minor units, with the side that its cell gives."""

    amount: int
    side: Side | None  # If it is marked Dr or Cr.


class _Source(Protocol):
    @property
    def header(self) -> Header | None: ...

    def records(self) -> Iterator[Record]: ...


def format_of(path: Path, reading: Reading) -> str:
    """Return the format that the user gave, or else the one that the file's extension suggests."""
    return reading.format or _FORMATS.get(path.suffix.lower(), "csv")


class Table:
    """An open file.

    Given several layouts, it takes the first that fits, which `layout` then holds.
    """

    def __init__(
        self, path: Path, columns: Columns | Sequence[Columns], reading: Reading, zone: ZoneInfo
    ) -> None:
        layouts = [columns] if isinstance(columns, Columns) else columns
        self.zone = zone
        self.units = reading.units or (None if format_of(path, reading) == "jsonl" else "whole")
        self.are_units_told = reading.units is not None
        try:
            headings = [Headings(layout, reading.column or ()) for layout in layouts]
            self._source = _open(path, reading, headings)
        except OSError as error:
            raise FileError(f"cannot read the file: {error.strerror}") from None
        self.header = self._source.header
        self.layout = self.header.columns if self.header else layouts[-1]
        self.decimal_mark = InferredFormat(
            "--decimal",
            reading.decimal,
            self.layout.amounts,
            lambda text: amounts.parse(text).meanings,
            self._records,
        )
        self.date_order = InferredFormat(
            "--dates", reading.dates, self.layout.dates, dates.parse, self._records
        )

    @property
    def columns(self) -> list[str] | None:
        """Return the columns' names, or None for JSON Lines, in which each row has its own."""
        return [name for name in self.header.names if name] if self.header else None

    def rows(self) -> Iterator["Row"]:
        """Yield the rows that are not blank, from the top each time."""
        return (Row(self, record) for record in self._records())

    def _records(self) -> Iterator[Record]:
        try:
            yield from self._source.records()
        except OSError as error:
            raise FileError(f"cannot read the file: {error.strerror}") from None


def _open(path: Path, reading: Reading, layouts: Sequence[Headings]) -> _Source:
    if path.exists() and not path.is_file():
        raise FileError("it is a folder or a pipe, not a file")
    if not reading.format and path.suffix.lower() in _OTHER_WORKBOOKS:
        raise FileError(f"{path.suffix} workbooks are not read: save it as xlsx or CSV")
    match format_of(path, reading):
        case "xlsx":
            from bahi.files.workbooks import Workbook

            return Workbook(path, reading.sheet, layouts)
        case "jsonl":
            return JsonLines(TextFile(path, reading.encoding), layouts[-1])
    return Separated(TextFile(path, reading.encoding), layouts)


class Row:
    """One row of a table.

    To ask for an empty cell is an error, so ask `column in row` about an optional one.

    `text`, `amount` and `day` begin with a short cut for a cell as a program would write it. Each
    gives what the long way would, and is taken only if that would learn nothing of the file.
    """

    __slots__ = ("_flaw", "_table", "cells", "number", "progress")

    def __init__(self, table: Table, record: Record) -> None:
        self._table = table
        self.number, self.progress, self.cells, self._flaw = record

    def __contains__(self, column: str) -> bool:
        self.check()
        return column in self.cells

    def check(self) -> None:
        """Raise the row's flaw if it has one. Call this before using `cells` directly."""
        if self._flaw:
            raise self.error(self._flaw)

    def error(self, cause: str) -> RowError:
        """Return an error that names this row."""
        return RowError(self.number, cause)

    def text(self, column: str) -> str:
        """Return a cell as text."""
        value = self.cells.get(column)
        if type(value) is str and value.isascii() and "+" not in value and "\r" not in value:
            self.check()
            return value
        return self._read(column, _text)

    def flag(self, column: str) -> bool:
        """Return a cell as yes or no."""
        return self._read(column, _flag)

    def amount(self, column: str, currency: Currency) -> int:
        """Return a cell in minor units, and refuse one that is marked Dr or Cr."""
        if (amount := self._clean_amount(column, currency.scale)) is not None:
            return amount
        amount, side = self.figure(column, currency)
        if side:
            raise self.error(f"{column} {quoted(self.cells[column])} must not be marked Dr or Cr")
        return amount

    def figure(self, column: str, currency: Currency) -> Figure:
        """Return a cell in minor units, with any mark of Dr or Cr."""
        if (amount := self._clean_amount(column, currency.scale)) is not None:
            return Figure(amount, None)
        return self._read(column, lambda value: self._figure(column, value, currency))

    def instant(self, column: str) -> datetime:
        """Return a cell as a time in UTC.

        A bare date is the start of that day in the ledger's zone.
        """
        return self._read(column, lambda value: self._instant(column, value))

    def day(self, column: str, clocks: tzinfo | None = None) -> date:
        """Return a cell's day in the ledger's zone.

        A time with no offset is on these `clocks`, or else on the ledger's.
        """
        moment = self._clean_moment(column) or self._read(
            column, lambda value: dates.in_range(self._moment(column, value))
        )
        return dates.day(moment, self._table.zone, clocks)

    def parts(self, column: str) -> list["Row"]:
        """Return a list of objects in JSON Lines, each as a row with this one's number."""
        return [
            Row(self._table, Record(self.number, self.progress, cells))
            for cells in self._read(column, _objects)
        ]

    def _read(self, column: str, convert: Callable[[object], Value]) -> Value:
        if column not in self:
            raise self.error(f"{column} is empty")
        value = self.cells[column]
        if isinstance(value, Unreadable):
            raise self.error(f"{column} {value.cause}")
        try:
            return convert(value)
        except BadValue as error:
            raise self.error(f"{column} {quoted(str(value))} {error}") from None

    def _clean_amount(self, column: str, scale: int) -> int | None:
        value, table = self.cells.get(column), self._table
        if type(value) is not str or self._flaw or not (match := _CLEAN_AMOUNT.fullmatch(value)):
            return None
        whole, fraction = match.groups("")
        mark = table.decimal_mark
        is_known = mark.settled == "point" or (not fraction and column in mark.columns)
        places = scale if table.units == "whole" else 0
        if is_known and table.units and len(fraction) <= places:
            return int(whole + fraction.ljust(places, "0"))
        return None

    def _clean_moment(self, column: str) -> date | None:
        value = self.cells.get(column)
        if type(value) is not str or self._flaw or column not in self._table.date_order.columns:
            return None
        if not (match := _CLEAN_MOMENT.fullmatch(value)):
            return None
        try:
            return datetime.fromisoformat(value) if match[1] else date.fromisoformat(value)
        except ValueError:
            return None

    def _figure(self, column: str, value: object, currency: Currency) -> Figure:
        units = self._table.units
        if not units:
            raise FileError(
                f"row {self.number}: JSON does not say what {column} {quoted(str(value))} counts: "
                "give --units whole if amounts are like 12.50, or --units minor if like 1250"
            )
        scale = currency.scale if units == "whole" else 0
        side = None
        match value:
            case str():
                meanings, unit, side, has_exponent = amounts.parse(value)
                amounts.check_unit(unit, currency)
                number = self._table.decimal_mark.choose(meanings, self.number, column, value)
                if has_exponent:
                    amounts.check_exponent(number, scale)
            case float():
                number = amounts.from_cell(value, scale)
            case int() | Decimal() if not isinstance(value, bool):
                number = Decimal(value)
            case _:
                raise BadValue("is not an amount")
        amount = amounts.minor_units(number, scale)
        if amount is not None:
            return Figure(amount, side)
        if units == "minor":
            raise BadValue("has a fraction, so it is not in minor units")
        raise BadValue(f"has more decimal places than the {scale} of {currency.code}")

    def _instant(self, column: str, value: object) -> datetime:
        return dates.instant(self._moment(column, value), self._table.zone)

    def _moment(self, column: str, value: object) -> date:
        if isinstance(value, date):
            return value
        text = _text(value)
        return self._table.date_order.choose(dates.parse(text), self.number, column, text)


def _text(value: object) -> str:
    match value:
        case str() if _ROUNDED.fullmatch(value):  # Two ids may have become one.
            raise BadValue("was rounded by a spreadsheet: export it as text")
        case str():
            # The same words, whichever program saved them.
            return unicodedata.normalize("NFC", value).replace("\xa0", " ").replace("\r\n", "\n")
        case bool():
            return str(value).lower()
        case float() if not abs(value) < 10**SPREADSHEET_DIGITS:
            raise BadValue(
                f"is a number of over {SPREADSHEET_DIGITS} digits, whose last ones a spreadsheet "
                "drops: export the column as text"
            )
        case float():
            return f"{value:.{SPREADSHEET_DIGITS}g}"
        case dict() | list():
            raise BadValue("is not text")
    return str(value)


def _flag(value: object) -> bool:
    flag = _FLAGS.get(_text(value).lower())
    if flag is None:
        raise BadValue("is not yes or no")
    return flag


def _objects(value: object) -> list[dict[str, object]]:
    if not isinstance(value, list) or not all(isinstance(part, dict) for part in value):
        raise BadValue("is not a list of objects")
    return [
        {column_name(key): cell for key, cell in part.items() if cell not in ("", None)}
        for part in value
    ]
