"""Calculates interest exactly, in fractions of a minor unit. Only whole minor units are paid."""

import calendar
import math
import re
from datetime import date
from fractions import Fraction
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from bahi.domain.errors import invalid, quoted

# Interest is counted in grains, and a minor unit has this many. Any rate over any length of year
# divides into it. It is a stored format.
GRAINS = 10**8 * math.lcm(360, 365, 366)

Cycle = Literal["month", "quarter"]
DayCount = Literal["actual/365", "actual/360", "actual/actual"]

_PERCENT = re.compile(r"[0-9]{1,3}(\.[0-9]{1,6})?%")


class Rate(Struct, frozen=True):
    """A yearly rate of interest, and the day from which it applies."""

    since: date
    rate: str  # For a year, such as 3.5%.


class InterestTerms(Struct, frozen=True):
    """How a product's interest is worked out, paid and taxed."""

    rates: list[Rate]  # Oldest first.
    day_count: DayCount
    paid_every: Cycle
    expense: str
    payable: str
    withholding: str = "0%"
    tax: str | None = None


def parse_percent(text: str, field: str) -> str:
    """Return a percentage such as "3.5%" unchanged, or refuse it."""
    if not _PERCENT.fullmatch(text) or _share(text) > 1:
        raise invalid(
            f'{field} must be from "0%" to "100%", with up to six decimals, not {quoted(text)}',
            field=field,
        )
    return text


def daily_rate(terms: InterestTerms | None, day: date) -> int:
    """Return the grains that each minor unit of a closing balance earns on that day."""
    rates = [step.rate for step in terms.rates if step.since <= day] if terms else []
    if not terms or not rates:
        return 0
    days = {"actual/360": 360, "actual/365": 365, "actual/actual": 365 + calendar.isleap(day.year)}
    return int(_share(rates[-1]) * GRAINS / days[terms.day_count])


def earned(closing_balance: int, rate: int) -> int:
    """Return the grains that a balance earns at a daily rate. An overdraft earns none."""
    return max(closing_balance, 0) * rate


def whole(grains: int) -> int:
    """Return the whole minor units in so many grains. The rest is carried forward."""
    return grains // GRAINS


def withheld(terms: InterestTerms, amount: int) -> int:
    """Return the tax to withhold from a payment of interest, rounded up."""
    return math.ceil(amount * _share(terms.withholding))


def ends(cycle: Cycle, day: date) -> bool:
    """Return True if the day is the last of a month or a quarter."""
    is_month_end = day.day == calendar.monthrange(day.year, day.month)[1]
    return is_month_end and (cycle == "month" or day.month % 3 == 0)


def first_day_of(cycle: Cycle, day: date) -> date:
    """Return the first day of the month or the quarter that has this day."""
    months_in = (day.month - 1) % 3 if cycle == "quarter" else 0
    return date(day.year, day.month - months_in, 1)


@lru_cache(maxsize=1000)
def _share(percent: str) -> Fraction:
    return Fraction(percent.removesuffix("%")) / 100
