"""Works out the days on which a schedule falls due."""

import calendar
from datetime import date, timedelta
from typing import Literal

from msgspec import Struct

Every = Literal["once", "day", "week", "month", "quarter", "year"]
MonthEnd = Literal["last_day", "next_month", "skip"]  # For a month that lacks the day.

_DAYS = {"day": 1, "week": 7}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


class Recurrence(Struct, frozen=True):
    """When a schedule starts, how often it recurs, and when it ends."""

    start: date
    every: Every = "once"
    until: date | None = None  # The last day on which it may fall due.
    month_end: MonthEnd = "last_day"


def next_after(recurrence: Recurrence, day: date) -> date | None:
    """Return the next due day, if any. It counts from the start, so no short month shifts it."""
    if recurrence.every == "once":
        return None
    if recurrence.every in _DAYS:
        due = day + timedelta(days=_DAYS[recurrence.every])
    else:
        step = _MONTHS[recurrence.every]
        months = (day.year - recurrence.start.year) * 12 + day.month - recurrence.start.month
        months = max(months // step - 1, 0) * step
        while (found := _months_on(recurrence, months)) is None or found <= day:
            months += step
        due = found
    return due if recurrence.until is None or due <= recurrence.until else None


def _months_on(recurrence: Recurrence, months: int) -> date | None:
    year, month = divmod(recurrence.start.year * 12 + recurrence.start.month - 1 + months, 12)
    length = calendar.monthrange(year, month + 1)[1]
    day = date(year, month + 1, min(recurrence.start.day, length))
    if recurrence.start.day <= length or recurrence.month_end == "last_day":
        return day
    return day + timedelta(days=1) if recurrence.month_end == "next_month" else None
