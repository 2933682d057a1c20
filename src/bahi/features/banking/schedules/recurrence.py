"""The days on which a schedule falls due."""

import calendar
from datetime import date, timedelta
from typing import Literal

from msgspec import Struct

Every = Literal["once", "day", "week", "month", "quarter", "year"]
MonthEnd = Literal["last_day", "next_month", "skip"]  # For a month that lacks the day.

_DAYS = {"day": 1, "week": 7}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}


class Recurrence(Struct, frozen=True):
    start: date
    every: Every = "once"
    until: date | None = None  # The last day on which it may fall due.
    month_end: MonthEnd = "last_day"


def next_after(it: Recurrence, day: date) -> date | None:
    """Counted from the start, so that one short month does not move all the later turns."""
    if it.every == "once":
        return None
    if it.every in _DAYS:
        due = day + timedelta(days=_DAYS[it.every])
    else:
        step = _MONTHS[it.every]
        months = (day.year - it.start.year) * 12 + day.month - it.start.month
        months = max(months // step - 1, 0) * step
        while (found := _months_on(it, months)) is None or found <= day:
            months += step
        due = found
    return due if it.until is None or due <= it.until else None


def _months_on(it: Recurrence, months: int) -> date | None:
    year, month = divmod(it.start.year * 12 + it.start.month - 1 + months, 12)
    length = calendar.monthrange(year, month + 1)[1]
    day = date(year, month + 1, min(it.start.day, length))
    if it.start.day <= length or it.month_end == "last_day":
        return day
    return day + timedelta(days=1) if it.month_end == "next_month" else None
