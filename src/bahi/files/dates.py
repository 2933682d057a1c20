"""Reads dates and times as people write them."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from bahi.domain.errors import quoted
from bahi.domain.times import EARLIEST, LATEST, start_of_day
from bahi.files.errors import BadValue

ORDERS = ("day-first", "month-first", "year-first")

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTHS = {
    name[:length]: str(number)
    for number, name in enumerate(_MONTH_NAMES, 1)
    for length in (3, 4, None)
}

_TIME = re.compile(
    r"(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r" ?(?P<half>[ap]m)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d)(?::?(?P<minutes>[0-5]\d))?)?$",
    re.ASCII,
)
_COMPACT = re.compile(r"(\d{4})(\d\d)(\d\d)", re.ASCII)
_PART = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DAY = re.compile(rf"{_PART}[-/., ]+{_PART}[-/., ]+{_PART}\.?", re.ASCII)
_NOT_A_DATE = "is not a date, such as 2024-01-31 or 2024-01-31 18:30:00"


@lru_cache(maxsize=4096)
def parse(text: str) -> dict[str, date]:
    """Return what a text would mean in each order of day, month and year in which it is a date."""
    if len(text) > 100:
        raise BadValue(_NOT_A_DATE)
    text = unicodedata.normalize("NFKC", text).lower()
    clock = _TIME.search(text)
    days = _days(text[: clock.start()] if clock else text)
    if not clock:
        return days
    try:
        at = _time(clock)
    except ValueError:
        raise BadValue("is not a real time") from None
    return {order: datetime.combine(day, at) for order, day in days.items()}


@lru_cache(maxsize=4096)
def _days(text: str) -> dict[str, date]:
    match = _COMPACT.fullmatch(text) or _DAY.fullmatch(text)
    if not match:
        if re.fullmatch(r"[0-9.]+", text):
            raise BadValue("is a number, not a date: give the column a date format")
        raise BadValue(_NOT_A_DATE)
    first, second, third = match.groups()
    if len(first) == 4 and first.isdigit():
        readings = dict.fromkeys(ORDERS, (first, _MONTHS.get(second, second), third))
    elif first in _MONTHS:
        readings = dict.fromkeys(ORDERS, (third, _MONTHS[first], second))
    elif second in _MONTHS:
        readings = dict.fromkeys(ORDERS, (third, _MONTHS[second], first))
    else:
        spellings = [(third, second, first), (third, first, second), (first, second, third)]
        readings = dict(zip(ORDERS, spellings, strict=True))
    days = {}
    for order, (year, month, day) in readings.items():
        with suppress(ValueError):
            days[order] = date(_year(year), int(month), int(day))
    if not days:
        raise BadValue("is not a real date")
    return days


def compact(text: str) -> date:
    """Read a date as YYMMDD, as banks' formats have it."""
    try:
        if not (len(text) == 6 and text.isascii() and text.isdigit()):
            raise ValueError(text)
        return date(_year(text[:2]), int(text[2:4]), int(text[4:]))
    except ValueError:
        raise BadValue(f"{quoted(text)} is not a date, as YYMMDD") from None


def _year(digits: str) -> int:
    if len(digits) == 2:  # As POSIX has it: from 1969 to 2068.
        return int(digits) + (1900 if int(digits) >= 69 else 2000)
    if len(digits) != 4:
        raise ValueError(digits)
    return int(digits)


def _time(clock: re.Match[str]) -> time:
    hour = int(clock["hour"])
    if clock["half"]:
        if hour > 12:
            raise ValueError(hour)
        hour = hour % 12 + (12 if clock["half"] == "pm" else 0)
    zone = UTC if clock["utc"] else None
    if clock["sign"]:
        offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
        zone = timezone(offset if clock["sign"] == "+" else -offset)
    microsecond = int((clock["fraction"] or "")[:6].ljust(6, "0"))
    return time(hour, int(clock["minute"]), int(clock["second"] or 0), microsecond, zone)


def in_range(moment: date) -> date:
    """Return a date if the ledger can store it, or raise BadValue."""
    if not EARLIEST.year <= moment.year < LATEST.year:
        raise BadValue(f"is not between the years {EARLIEST.year} and {LATEST.year}")
    return moment


def day(moment: date, zone: ZoneInfo, clocks: tzinfo | None = None) -> date:
    """Return a moment's day in the zone. With no offset, a time is on the `clocks`, if given."""
    if not isinstance(moment, datetime):
        return moment
    if clocks := moment.tzinfo or clocks:
        return datetime.combine(moment, moment.time(), clocks).astimezone(zone).date()
    return moment.date()


def instant(moment: date, zone: ZoneInfo) -> datetime:
    """Return a moment in UTC.

    A bare date is the start of that day, and a time with no offset is on the zone's clocks.
    """
    in_range(moment)
    if not isinstance(moment, datetime):
        return start_of_day(moment, zone)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
        if moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise BadValue(f"was skipped or repeated by the clocks of {zone}: add its offset")
    return moment.astimezone(UTC)
