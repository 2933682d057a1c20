"""Parses instants, and finds where days begin and end in the ledger's time zone."""

import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

from bahi.domain.errors import invalid_field, quoted

TICK = timedelta(microseconds=1)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# Every entry is effective between these two. A query that reaches further is clamped to them.
EARLIEST = datetime(1900, 1, 1, tzinfo=UTC)
LATEST = datetime(9000, 1, 1, tzinfo=UTC)

MAX_LEAD = timedelta(minutes=5)  # How far a caller's clock may run ahead of the database's.

_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_INSTANT = re.compile(
    r"\d{4}-\d\d-\d\d[T ]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,30})?(Z|[+-]\d\d:[0-5]\d)",
    re.ASCII | re.IGNORECASE,
)


def parse_instant(text: str, field: str) -> datetime:
    """Return an RFC 3339 time in UTC, or refuse one without an offset or out of range."""
    instant = _with_offset(text, field, "a time")
    if not EARLIEST <= instant < LATEST:
        raise invalid_field(field, f"must be between the years {EARLIEST.year} and {LATEST.year}")
    return instant.astimezone(UTC)


def parse_start(text: str, field: str, zone: ZoneInfo) -> datetime:
    """Return the first instant of a period: the instant itself, or the start of a bare date."""
    if _DATE.fullmatch(text):
        return start_of_day(_day(text, field), zone)
    return _clamped(_with_offset(text, field))


def parse_end(text: str, field: str, zone: ZoneInfo, *, inclusive: bool) -> datetime:
    """Return the first instant after a period. A bare date is in the period, whole."""
    if _DATE.fullmatch(text):
        return start_of_day(_day(text, field) + timedelta(days=1), zone)
    instant = _clamped(_with_offset(text, field))
    return instant + TICK if inclusive else instant


def check_day(day: date, field: str) -> date:
    """Return the day, or refuse one outside the years that the ledger keeps."""
    if not EARLIEST.date() <= day < LATEST.date():
        raise invalid_field(field, f"must be between the years {EARLIEST.year} and {LATEST.year}")
    return day


def start_of_day(day: date, zone: ZoneInfo) -> datetime:
    """Return the first instant of a day in a time zone."""
    # Where the clocks skip or repeat midnight, fold 0 is the first instant of the day.
    return datetime.combine(day, time(), zone).astimezone(UTC)


def end_of_period(instant: datetime, period: Literal["day", "month"], zone: ZoneInfo) -> datetime:
    """Return the first instant after the day or month that holds this instant."""
    day = instant.astimezone(zone).date()
    if period == "day":
        return start_of_day(day + timedelta(days=1), zone)
    return start_of_day((day.replace(day=1) + timedelta(days=31)).replace(day=1), zone)


def _with_offset(text: str, field: str, form: str = "a date, or a time") -> datetime:
    if not _INSTANT.fullmatch(text):
        hint = " (in a URL, write + as %2B)" if re.search(r" \d\d:\d\d$", text[11:]) else ""
        raise invalid_field(
            field,
            f"must be {form} with an offset, such as 2026-10-27T10:15:02+05:30, "
            f"not {quoted(text)}{hint}",
        )
    try:
        return datetime.fromisoformat(text.upper())
    except ValueError as error:
        raise invalid_field(field, f"is not a real time: {error}") from None


def _day(text: str, field: str) -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError as error:
        raise invalid_field(field, f"is not a real date: {error}") from None
    return min(max(day, EARLIEST.date() - timedelta(days=2)), LATEST.date())


def _clamped(instant: datetime) -> datetime:
    return min(max(instant, EARLIEST - TICK), LATEST).astimezone(UTC)
