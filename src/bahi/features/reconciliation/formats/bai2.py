"""Reads BAI2. A file has groups, a group has accounts, and each ends with control totals."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date

from bahi.domain.errors import quoted
from bahi.features.reconciliation.formats.statements import Line, narrative, references
from bahi.features.reconciliation.formats.tallies import Tallies, Tally, at_line
from bahi.files import dates
from bahi.files.errors import BadValue, FileError
from bahi.files.text_files import MAX_LINE_CHARACTERS, TextFile

_CODE = r"(?:01|02|03|16|49|88|98|99),"
_RECORD = re.compile(_CODE)
_BETWEEN_RECORDS = re.compile(rf"(?<=/)\s+(?={_CODE})")  # Some banks put several on a line.
_NUMBER = re.compile(r"[+-]?[0-9]{1,36}")

_OPENING, _CLOSING, _CREDITS, _DEBITS, _NOTICE = 10, 15, 100, 400, 890
_SIGNS = {range(100, 400): 1, range(400, 700): -1, range(920, 960): 1, range(960, 1000): -1}
_FUNDS_FIELDS = {"": 0, "0": 0, "1": 0, "2": 0, "Z": 0, "V": 2, "S": 3}
# How many of the file, a group and an account must be open when each record comes.
_DEPTHS = {"01": 0, "02": 1, "03": 2, "16": 3, "49": 3, "98": 2, "99": 1}
_ENDS = ("the file's trailer (99)", "a group's trailer (98)", "an account's trailer (49)")


class _Record:
    """A record with its continuations. Its fields are taken from the front."""

    def __init__(self, place: int, text: str) -> None:
        self.place = place
        self.code = text[:2]
        self.size = 1  # In records, as the trailers count them.
        self._characters = 0
        self._pieces: list[str] = []
        self._taken = 0
        self.go_on(text[3:])

    def go_on(self, text: str) -> None:
        self._characters += len(text) + 1
        if self._characters > MAX_LINE_CHARACTERS:
            raise FileError(f"line {self.place}: a record is over {MAX_LINE_CHARACTERS} characters")
        self._pieces.append(text.removesuffix("/"))

    def __bool__(self) -> bool:
        return self._taken < len(self._pieces)

    def take(self) -> str:
        if not self:
            return ""
        value, comma, self._pieces[self._taken] = self._pieces[self._taken].partition(",")
        self._taken += not comma
        return value.strip()

    def skip(self, count: int) -> None:
        while self and count > 0:
            self.take()
            count -= 1

    def number(self, what: str) -> int | None:
        value = self.take()
        if value and not _NUMBER.fullmatch(value):
            raise BadValue(f"the {what} {quoted(value)} is not a whole number")
        return int(value) if value else None

    def skip_funds_type(self) -> None:
        """Skip the fields that say when the money is available, however many they are."""
        funds = self.take().upper()
        if funds == "D":
            self.skip(2 * (self.number("number of distributions") or 0))
        elif funds in _FUNDS_FIELDS:
            self.skip(_FUNDS_FIELDS[funds])
        else:
            raise BadValue(f"{quoted(funds)} is not a funds type")

    def text(self) -> str:
        return narrative(*self._pieces[self._taken :])


@dataclass
class _Section:
    """The file, a group or an account, as its trailer should describe it."""

    total: int = 0
    records: int = 0
    parts: int = 0
    stated: dict[int, int] = field(default_factory=dict)  # An account's summary, by type code.
    found: dict[int, int] = field(default_factory=lambda: {_CREDITS: 0, _DEBITS: 0})


def lines(file: TextFile, tallies: Tallies) -> Iterator[Line]:
    """Yield a file's lines, and check its control totals."""
    reader = _Reader(tallies)
    record = None
    for record in _records(file, tallies):
        with at_line(record.place):
            line = reader.read(record)
        if line:
            yield line
    if record is None:
        raise FileError("the file is empty")
    if reader.open:
        end = _ENDS[len(reader.open) - 1]
        raise FileError(f"line {record.place}: the file is cut short, before {end}")


def _records(file: TextFile, tallies: Tallies) -> Iterator[_Record]:
    record: _Record | None = None
    for place, tallies.progress, line in file.lines():
        for text in filter(None, _BETWEEN_RECORDS.split(line.strip(" \t\r\n\x1a"))):
            is_record = _RECORD.match(text)
            if is_record and not text.startswith("88"):
                if record is not None:
                    yield record
                record = _Record(place, text)
            elif record is not None and is_record:
                record.go_on(text[3:])
                record.size += 1
            elif record is not None and record.code == "16":  # Its text, wrapped without an 88.
                record.go_on(text)
            else:
                raise FileError(f"line {place}: {quoted(text)} is not a BAI2 record")
    if record is not None:
        yield record


class _Reader:
    _tally: Tally
    _day: date
    _currency: str

    def __init__(self, tallies: Tallies) -> None:
        self._tallies = tallies
        self.open: list[_Section] = []

    def read(self, record: _Record) -> Line | None:
        depth = _DEPTHS[record.code]
        if len(self.open) > depth:
            raise BadValue(f"a record {record.code} comes before {_ENDS[len(self.open) - 1]}")
        if len(self.open) < depth:
            raise BadValue(f"a record {record.code} comes before a header 0{len(self.open) + 1}")
        if record.code in ("01", "02", "03"):
            if self.open:
                self.open[-1].parts += 1
            self.open.append(_Section())
        for section in self.open:
            section.records += record.size
        match record.code:
            case "02":
                self._begin_group(record)
            case "03":
                self._begin_account(record)
            case "16":
                return self._line(record)
            case "49" | "98" | "99":
                self._check_trailer(record, self.open.pop())
        return None

    def _begin_group(self, record: _Record) -> None:
        record.skip(2)
        if record.take() in ("2", "4"):
            raise BadValue("the group is marked as a deletion or a test, so it is no statement")
        self._day = dates.compact(record.take())
        record.skip(1)
        self._currency = record.take() or "USD"

    def _begin_account(self, record: _Record) -> None:
        self._tally = tally = self._tallies.begin(record.take(), record.take() or self._currency)
        tally.cover(self._day)
        stated = self.open[-1].stated
        while record:
            code, amount = record.number("type code"), record.number("amount")
            record.skip(1)
            record.skip_funds_type()
            if code is not None and amount is not None:
                stated[code] = amount
                self._add_to_totals(amount)
        tally.opening, tally.closing = stated.get(_OPENING), stated.get(_CLOSING)

    def _line(self, record: _Record) -> Line | None:
        code, amount = record.number("type code") or 0, record.number("amount")
        self._add_to_totals(amount or 0)
        if code == _NOTICE:
            return None
        sign = next((sign for codes, sign in _SIGNS.items() if code in codes), None)
        if sign is None:
            raise BadValue(f"the type code {code:03} is neither a credit nor a debit")
        if amount is None:
            raise BadValue("the amount is empty")
        record.skip_funds_type()
        banks, customers = record.take(), record.take()
        self.open[-1].found[_CREDITS if sign > 0 else _DEBITS] += amount
        self._tally.count(self._day, sign * amount)
        return Line(
            statement=self._tally.index,
            place=record.place,
            day=self._day,
            amount=sign * amount,
            references=references([customers, banks]),
            text=record.text(),
        )

    def _add_to_totals(self, amount: int) -> None:
        for section in self.open:
            section.total += amount

    def _check_trailer(self, record: _Record, section: _Section) -> None:
        """Check a section's totals. A flaw of a group or the file goes with its last statement."""
        counted = {"control total": section.total}
        if record.code != "49":
            parts = "accounts" if record.code == "98" else "groups"
            counted[f"number of {parts}"] = section.parts
        counted["number of records"] = section.records
        stated = {what: record.number(what) for what in counted}
        if not self._tallies.all:
            return
        tally = self._tally if record.code == "49" else (self._tallies.wanted or [self._tally])[-1]
        for what, figure in stated.items():
            if figure is not None:
                tally.check_count(f"the {what} in line {record.place}", figure, counted[what])
        for code, side in ((_CREDITS, "credits"), (_DEBITS, "debits")):
            if code in section.stated:
                tally.check_sum(f"the total of {side}", section.stated[code], section.found[code])
