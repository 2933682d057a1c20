"""Summing by GL code the postings that no export has had.

The exports so far have had exactly what was in the last one's cut and effective by its day. Cuts
and days only move forward, so the difference from one export to the next has each posting once.
"""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Annotated

from msgspec import Meta, Struct

from bahi.domain.accounts import AccountType
from bahi.domain.errors import Code, Refusal, invalid
from bahi.domain.money import Amount
from bahi.domain.templating.model import Chart
from bahi.domain.times import EARLIEST, start_of_day
from bahi.features.accounting.gl_postings import SQL, Limit, Sum, Wanted, unexported
from bahi.ledger import Books, Position, Shard
from bahi.ledger.periods import DAY, end_of
from bahi.ledger.read import snapshots
from bahi.ledger.read.snapshots import Extent

MAX_LINES = 100_000
_UNCODED_NAMED = 10


class GlLine(Struct, frozen=True):
    day: Annotated[date, Meta(description="On which its postings are effective")]
    gl_code: Annotated[str | None, Meta(description="null: the chart gives these accounts none")]
    type: AccountType
    currency: str
    late: Annotated[bool, Meta(description="An earlier export covered this day")]
    postings: int
    debits: Amount
    credits: Amount


class Reach(Struct, frozen=True):
    """How far the exports have come in one journal."""

    end: Position
    through: int
    strays: list[int]
    settled: int  # Up to this record, no posting waits for a later export.


class Coverage(Struct, frozen=True):
    through: date
    reaches: list[Reach]


class Summary(Struct, frozen=True):
    coverage: Coverage
    lines: list[GlLine]
    uncoded: list[str]


_Key = tuple[date, str, str, AccountType]  # Day, currency, code and type.


@dataclass
class _Sums:
    chart: Chart
    figures: dict[_Key, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0, 0, 0]))
    uncoded: set[str] = field(default_factory=set)

    def add(self, day: date, each: Sum) -> None:
        pattern = self.chart.pattern_for(each.account)
        code = pattern.gl_code if pattern else None
        if not code and len(self.uncoded) < _UNCODED_NAMED:
            self.uncoded.add(each.account)
        figures = self.figures[day, each.currency, code or "", each.type]
        figures[0] += each.postings
        figures[1] += each.debits
        figures[2] += each.credits
        if len(self.figures) > MAX_LINES:
            raise invalid(f"an export has at most {MAX_LINES} lines: export an earlier day first")


async def summarise(books: Books, chart: Chart, through: date, last: Coverage | None) -> Summary:
    """`last` must have been read before this is called, so that its cut is the earlier."""
    olds = {reach.end.shard: reach for reach in last.reaches} if last else {}
    await asyncio.gather(*(_check_not_restored(books, reach.end) for reach in olds.values()))
    cut, extents = await snapshots.take(books, books.shards, None)
    old_end = end_of(last.through, books.zone) if last else EARLIEST
    sums, reaches = _Sums(chart), []
    for end, extent in zip(cut.ends, extents, strict=True):
        old = olds.get(end.shard) or Reach(end, 0, [], 0)
        settled = await _read(books, extent, through, old, old_end, sums)
        reaches.append(Reach(end, extent.through, extent.late_arrivals, settled))
    lines = [
        GlLine(day, code or None, type, currency, bool(last and day <= last.through), *figures)
        for (day, currency, code, type), figures in sorted(sums.figures.items())
    ]
    return Summary(Coverage(through, reaches), lines, sorted(sums.uncoded))


async def _read(
    books: Books, extent: Extent, through: date, old: Reach, old_end: datetime, sums: _Sums
) -> int:
    """Add one journal's postings to the sums, and return how far it is then settled."""
    days = await _days(books, extent.shard, through)
    wanted = Wanted(
        old=Limit(old.through, frozenset(old.strays), old_end),
        new=Limit(extent.through, frozenset(extent.late_arrivals), end_of(through, books.zone)),
        starts=[start_of_day(day, books.zone) for day in days],
    )
    settled = extent.through
    async for stretch in unexported(extent.shard, old.settled, wanted):
        for each in stretch:
            if each.day is None:
                settled = min(settled, each.first_seq - 1)
            else:
                sums.add(days[each.day], each)
    return settled


async def _days(books: Books, shard: Shard, through: date) -> list[date]:
    """Days are cut here, and not by PostgreSQL, whose time zones may differ from ours."""
    [[earliest]] = await shard.history.fetch(SQL["earliest"])
    first = min(earliest.astimezone(books.zone).date(), through) if earliest else through
    return [first + count * DAY for count in range((through - first).days + 1)]


async def _check_not_restored(books: Books, end: Position) -> None:
    try:
        await snapshots.check_reached(books, end)
    except Refusal:
        detail = f"shard {end.shard} was restored to before records that the last export covers"
        raise Refusal(Code.CURSOR_LOST, detail) from None
