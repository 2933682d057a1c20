"""Checks that a source's statements add up, and that each begins where the one before it ended."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from itertools import pairwise
from typing import NamedTuple

from bahi.features.reconciliation import store
from bahi.features.reconciliation.sources import Schedule, Source
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row

SQL = queries.load(__file__)

_DAY = timedelta(days=1)
_SATURDAY = 5


class Flaw(NamedTuple):
    """Something wrong with a source's statements, which becomes a case."""

    subject: str  # The next run knows the same flaw by this.
    kind: str
    day: date
    last_day: date | None
    expected: int
    reported: int
    detail: str


class _Stretch(NamedTuple):
    """Statements whose days overlap: pages of one day, or exports that share some days."""

    first_day: date
    last_day: date
    statements: list[Row]

    @property
    def openings(self) -> list[int]:
        first = [row for row in self.statements if row["first_day"] == self.first_day]
        return [row["opening"] for row in first if row["opening"] is not None]

    @property
    def closings(self) -> list[int]:
        last = [row for row in self.statements if row["last_day"] == self.last_day]
        return [row["closing"] for row in last if row["closing"] is not None]


async def find_flaws(connection: Connection, source: Source, today: date) -> list[Flaw]:
    """Return every wrong total, missing day and gap in the balances of a source's statements."""
    statements = await store.fetch(connection, SQL["statements"], source=source.id)
    flaws = [_own_flaws(row, today) for row in statements if row["flaws"]]
    dated = [row for row in statements if row["first_day"]]
    for earlier, later in pairwise(_stretches(dated)):
        flaws += _between(earlier, later, source.settings.schedule)

    async def net_of(first_day: date, last_day: date) -> int:
        days = {"first_day": first_day, "last_day": last_day}
        [[net]] = await store.fetch(connection, SQL["net_of_days"], source=source.id, **days)
        return int(net)

    # A table with no balances must not hide those of the statements under it and around it.
    tables = [row for row in dated if not _has_balance(row)]
    stretches = _stretches([row for row in dated if _has_balance(row)])
    for earlier, later in pairwise(stretches):
        first, last = earlier.last_day + _DAY, later.first_day - _DAY
        if earlier.closings and later.openings and _any_reaches(tables, first, last):
            flaws += _across(earlier, later, await net_of(first, last))
    for stretch in stretches:
        first, last = stretch.first_day, stretch.last_day
        is_sound = not any(row["flaws"] for row in stretch.statements)
        is_shared = len(stretch.statements) > 1 or _any_reaches(tables, first, last)
        if is_shared and is_sound and stretch.openings and stretch.closings:
            flaws += _within(stretch, await net_of(first, last))
    return flaws


def _has_balance(statement: Row) -> bool:
    return statement["opening"] is not None or statement["closing"] is not None


def _any_reaches(statements: Sequence[Row], first: date, last: date) -> bool:
    """Return whether a statement reaches into these days, or spans the gap if there are none."""
    return any(row["first_day"] <= last and row["last_day"] >= first for row in statements)


def _own_flaws(statement: Row, today: date) -> Flaw:
    opening, closing = statement["opening"], statement["closing"]
    is_known = opening is not None and closing is not None
    expected, reported = (opening + statement["net"], closing) if is_known else (0, 0)
    detail = f"in file_{statement['file']}, {'; '.join(statement['flaws'])}"
    day = statement["last_day"] or today
    return Flaw(f"flaws {statement['id']}", "totals_differ", day, None, expected, reported, detail)


def _stretches(statements: Sequence[Row]) -> list[_Stretch]:
    stretches: list[_Stretch] = []
    for statement in statements:
        if stretches and statement["first_day"] <= stretches[-1].last_day:
            last = stretches[-1]
            last.statements.append(statement)
            stretches[-1] = last._replace(last_day=max(last.last_day, statement["last_day"]))
        else:
            stretches.append(_Stretch(statement["first_day"], statement["last_day"], [statement]))
    return stretches


def _between(earlier: _Stretch, later: _Stretch, schedule: Schedule) -> Iterator[Flaw]:
    is_known = bool(earlier.closings and later.openings)
    follows_on = not set(earlier.closings).isdisjoint(later.openings)
    balances = (earlier.closings[-1], later.openings[0]) if is_known and not follows_on else (0, 0)
    first, last = earlier.last_day + _DAY, later.first_day - _DAY
    # A file of many days may name only those with lines. Its balances then speak for the rest.
    are_daily = earlier.first_day == earlier.last_day and later.first_day == later.last_day
    if _has_due_day(first, last, schedule) and (are_daily or not follows_on):
        days = str(first) if first == last else f"{first} to {last}"
        detail = f"no statement covers {days}"
        yield Flaw(f"days {first}", "missing_day", first, last, *balances, detail)
    elif is_known and not follows_on:
        detail = f"{later.first_day} does not open with the closing balance of {earlier.last_day}"
        subject = f"gap {later.first_day} {balances}"
        yield Flaw(subject, "balance_gap", later.first_day, None, *balances, detail)


def _across(earlier: _Stretch, later: _Stretch, net: int) -> Iterator[Flaw]:
    if not any(closing + net in later.openings for closing in earlier.closings):
        balances = (earlier.closings[-1] + net, later.openings[0])
        detail = (
            f"the lines in between do not lead from the closing balance of {earlier.last_day} "
            f"to the opening balance of {later.first_day}"
        )
        subject = f"across {later.first_day}"
        yield Flaw(subject, "balance_gap", later.first_day, None, *balances, detail)


def _has_due_day(first: date, last: date, schedule: Schedule) -> bool:
    days = (first + n * _DAY for n in range((last - first).days + 1))
    return schedule != "irregular" and any(
        schedule == "every_day" or day.weekday() < _SATURDAY for day in days
    )


def _within(stretch: _Stretch, net: int) -> Iterator[Flaw]:
    openings, closings = stretch.openings, stretch.closings
    # Pages come in any order. A balance that leads from one to another is at neither end.
    firsts = [opening for opening in openings if opening not in closings] or openings
    lasts = [closing for closing in closings if closing not in openings] or closings
    if not any(opening + net in lasts for opening in firsts):
        expected, reported = firsts[0] + net, lasts[-1]
        detail = (
            f"the statements from {stretch.first_day} to {stretch.last_day} do not lead from their "
            "first balance to their last: a page is missing, or they tell a line differently"
        )
        subject = f"overlap {stretch.first_day} {reported - expected}"
        yield Flaw(subject, "balance_gap", stretch.first_day, None, expected, reported, detail)
