"""Reads SWIFT MT940. The library gets one field at a time, so that each fault names its line."""

import logging
import re
from collections import Counter
from collections.abc import Iterator
from datetime import date
from typing import Any, NamedTuple

import mt940
from msgspec.structs import replace

from bahi.domain.errors import quoted
from bahi.features.reconciliation.formats.statements import Line, narrative, references
from bahi.features.reconciliation.formats.tallies import Tallies, Tally, at_line
from bahi.files.errors import BadValue, FileError
from bahi.files.text_files import MAX_LINE_CHARACTERS, TextFile

logging.getLogger("mt940").setLevel(logging.CRITICAL)  # It would repeat each fault, with the data.

_OPTIONS = mt940.Options.all()  # Without them, a reversed credit is read as money in.
_ANY_REFERENCE: dict[int | str, mt940.tags.Tag] = {61: mt940.tags.StatementGLS()}  # However long.

_TAG = re.compile(r"(?:.*\{4:)?:(13|2[0158]|34|6[0-5]|86|90|NS)([A-Z]?):")
_END_OF_MESSAGE = re.compile(r"-(\}.*)?|\{[1-5]:.*")
# The library stops at the first character of an amount that it does not expect, and says nothing.
_AMOUNT = r"(?=[0-9,]{1,15}(?![0-9,]))[0-9]*,?[0-9]*"
_WHOLE_AMOUNT = {
    "balance": re.compile(rf"[CD][0-9]{{6}}[A-Z]{{3}}{_AMOUNT}\s*", re.IGNORECASE),
    "line": re.compile(
        rf"[0-9 ]{{6,10}}[A-Z]{{1,3}}\s?{_AMOUNT}[A-Z].*", re.IGNORECASE | re.DOTALL
    ),
    "total": re.compile(rf"[0-9]{{1,9}}[A-Z]{{3}}{_AMOUNT}\s*", re.IGNORECASE),
}

_FULL_LINE = 65  # A narrative's line of this length was cut, perhaps within a word.
_GERMAN = re.compile(r"[0-9]{3}\?[0-9]{2}")
_GERMAN_RUN_ON = re.compile(r"\?(?:2[1-9]|6[0-3]|33)")
_GERMAN_PART = re.compile(r"\?[0-9]{2}|(?=(?:EREF|KREF|MREF|CRED|DEBT|SVWZ|ABWA|ABWE)\+)")
_TAGGED_REFERENCE = re.compile(r"\b[EK]REF[+/] ?([^/\n]+)")


class _Field(NamedTuple):
    place: int
    tag: str
    letter: str
    lines: list[str]


def lines(file: TextFile, tallies: Tallies) -> Iterator[Line]:
    """Yield a file's lines, each with the narrative that follows it."""
    reader = _Reader(tallies)
    held: Line | None = None  # Its narrative may follow.
    place = 1
    for field in _fields(file, tallies):
        place = field.place
        if held and field.tag in ("86", "NS"):
            held = _with_narrative(held, field.lines)
            continue
        if held:
            yield held
        with at_line(place):
            held = reader.read(field)
    if reader.is_open:
        raise FileError(f"line {place}: the file is cut short, before a closing balance (:62F:)")
    if not tallies.all:
        raise FileError("the file has no opening balance (:60F:), so it is no MT940 statement")


def _fields(file: TextFile, tallies: Tallies) -> Iterator[_Field]:
    field, size = None, 0
    for place, tallies.progress, raw in file.lines():
        line = raw.strip("\r\n\x01\x03\x1a")
        tag = _TAG.match(line)
        if field and (tag or _END_OF_MESSAGE.fullmatch(line.strip())):
            yield field
            field = None
        if tag:
            field, size = _Field(place, tag[1], tag[2], [line[tag.end() :]]), 0
        elif field and line.strip():
            field.lines.append(line)
            if (size := size + len(line)) > MAX_LINE_CHARACTERS:
                raise FileError(f"line {field.place}: a field is over {size:,} characters")
    if field:
        yield field


class _Reader:
    _tally: Tally
    _opened_on: date

    def __init__(self, tallies: Tallies) -> None:
        self._tallies = tallies
        self._account: str | None = None
        self._counts: Counter[str] = Counter()  # Of debits and of credits, as are the sums.
        self._sums: Counter[str] = Counter()
        self.is_open = False

    def read(self, field: _Field) -> Line | None:
        if field.tag in ("20", "25", "60") and self.is_open:
            raise BadValue("a statement begins before the last has its closing balance (:62F:)")
        if field.tag in ("61", "62") and not self.is_open:
            raise BadValue(f":{field.tag}: has no opening balance (:60F:) before it")
        match field.tag:
            case "25":
                self._account = field.lines[0]
            case "60":
                self._open(_balance(field))
            case "61":
                return self._line(field)
            case "62":
                self._close(_balance(field))
            case "90" if self._tallies.all and field.letter in ("C", "D") and not self.is_open:
                self._check_total(field)
        return None

    def _open(self, balance: Any) -> None:
        self._tally = self._tallies.begin(self._account, balance.amount.currency)
        self._tally.opening = self._tally.minor_units(balance.amount.amount)
        self._opened_on, self.is_open = _day(balance.date), True
        self._counts, self._sums = Counter(), Counter()

    def _close(self, balance: Any) -> None:
        tally = self._tally
        if balance.amount.currency.upper() != tally.currency.code:
            raise BadValue(f"the closing balance is not in {tally.currency.code}")
        tally.closing = tally.minor_units(balance.amount.amount)
        tally.span(self._opened_on, _day(balance.date))
        self.is_open = False

    def _line(self, field: _Field) -> Line:
        first, *details = field.lines
        if details and not any(map(str.isdigit, first[10:])):  # One bank breaks before the amount.
            first += details.pop(0)
        data = _parsed(field, first, "line")[0].data
        amount = self._tally.minor_units(data["amount"].amount)
        day = _day(data.get("entry_date") or data["date"])
        self._tally.count(day, amount)
        side = "D" if data["status"].upper() in ("D", "RC") else "C"
        self._counts[side] += 1
        self._sums[side] += abs(amount)
        return Line(
            statement=self._tally.index,
            place=field.place,
            day=day,
            amount=amount,
            references=references([data["customer_reference"], data["bank_reference"]]),
            text=narrative(data["extra_details"], *details),
        )

    def _check_total(self, field: _Field) -> None:
        [total] = _parsed(field, field.lines[0], "total").data.values()
        tally, side = self._tally, field.letter
        what = "debits" if side == "D" else "credits"
        tally.check_count(f"the number of {what}", int(total.number), self._counts[side])
        stated = abs(tally.minor_units(total.amount))
        tally.check_sum(f"the total of {what}", stated, self._sums[side])


def _parsed(field: _Field, text: str, what: str) -> mt940.models.Transactions:
    parsed = mt940.models.Transactions(tags=_ANY_REFERENCE, options=_OPTIONS)
    try:
        if not _WHOLE_AMOUNT[what].fullmatch(text):
            raise ValueError(text)
        letter = field.letter if what == "total" else ""
        parsed.parse(f":{field.tag}{letter}:{text}")
    except (ArithmeticError, RuntimeError, ValueError):
        raise BadValue(f":{field.tag}{field.letter}: {quoted(text)} is not a {what}") from None
    return parsed


def _balance(field: _Field) -> Any:
    [balance] = _parsed(field, field.lines[0], "balance").data.values()
    return balance


def _day(day: date) -> date:
    """Convert the library's own class of dates to a plain date."""
    return date(day.year, day.month, day.day)


def _with_narrative(line: Line, wrapped: list[str]) -> Line:
    if _GERMAN.match(wrapped[0]):
        parts = _GERMAN_PART.split(_GERMAN_RUN_ON.sub("", "".join(wrapped)))
        text = "\n".join(parts[1:])
    else:
        text = "".join(
            part if len(part) >= _FULL_LINE - len(":86:") else f"{part}\n" for part in wrapped
        )
    own = (
        name for name in line.references if name not in ("EREF", "KREF")
    )  # They point to the text.
    known_by = references([*_TAGGED_REFERENCE.findall(text), *own])
    return replace(line, references=known_by, text=narrative(line.text, text))
