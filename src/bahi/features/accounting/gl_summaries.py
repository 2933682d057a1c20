"""Sums by GL code the postings that no export has had.

The exports so far have had exactly what was in the last one's snapshot and effective by its day.
Both only move forward, so the difference from one export to the next has each posting once.
"""

import asyncio
from bisect import bisect_right
from dataclasses import dataclass
from datetime import date, datetime
from functools import partial
from typing import TYPE_CHECKING, Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from bahi.domain.accounts import AccountType
from bahi.domain.errors import Code, Refusal, invalid
from bahi.domain.money import Amount
from bahi.domain.sharding.clearing import is_clearing
from bahi.domain.templating.model import Chart
from bahi.domain.times import EARLIEST, start_of_day
from bahi.ledger import Books, Position, Shard
from bahi.ledger.archive.bounds import Bounds, SealedRange
from bahi.ledger.archive.reader import Pruned
from bahi.ledger.periods import DAY, end_of
from bahi.ledger.read import snapshots
from bahi.storage.postgres import queries
from bahi.workflow.long_requests import Run

if TYPE_CHECKING:
    from bahi.ledger.archive.parquet import Reader

SQL = queries.load(__file__, "general_ledger")

RECORDS_AT_ONCE = 10_000
_COLUMNS = ("seq", "effective_at", "account", "account_type", "currency", "amount")
MAX_LINES = 100_000
_UNCODED_NAMED = 10


class GlLine(Struct, frozen=True):
    """The sum of one day's postings to the accounts that have one GL code."""

    day: Annotated[date, Meta(description="On which its postings are effective")]
    gl_code: Annotated[str | None, Meta(description="null: the chart gives these accounts none")]
    type: AccountType
    currency: str
    late: Annotated[bool, Meta(description="An earlier export covered this day")]
    postings: int
    debits: Amount
    credits: Amount


class Reach(Struct, frozen=True):
    """How far the exports have come in one journal. It is a stored format."""

    end: Position
    through: int
    late_arrivals: list[int] = msgspec.field(name="strays")
    settled: int  # Up to this record, no posting waits for a later export.

    @property
    def horizon(self) -> int:
        """The last record in its snapshot."""
        return max([self.through, *self.late_arrivals])

    def limit(self, end: datetime) -> "_Limit":
        """Return the part of the journal that is in its snapshot, and effective before a time."""
        return _Limit(self.through, frozenset(self.late_arrivals), end)


class Coverage(Struct, frozen=True):
    """How far the exports have come, by day and in each journal."""

    through: date
    reaches: list[Reach]


class Summary(Struct, frozen=True):
    """The lines of a new export, and how far it reaches."""

    coverage: Coverage
    lines: list[GlLine]
    uncoded: list[str]


class _Limit(Struct, frozen=True):
    """The part of one journal that is in a snapshot and effective before a time."""

    through: int
    late_arrivals: frozenset[int]
    end: datetime

    def has(self, seq: int, effective_at: datetime) -> bool:
        """Return True if a posting is within the limit."""
        return effective_at < self.end and (seq <= self.through or seq in self.late_arrivals)


class _Wanted(Struct, frozen=True):
    """The postings that are within the new limit, and not within the old."""

    old: _Limit  # What the earlier exports had.
    new: _Limit
    starts: list[datetime]  # The start of each day on which a posting can be effective.


class _Sum(NamedTuple):
    """The sum of some postings to one account on one day."""

    account: str
    type: AccountType
    currency: str
    day: int | None  # An index of `starts`, or None if they must wait for a later export.
    first_seq: int
    postings: int
    debits: int
    credits: int


_Key = tuple[date, str, str, AccountType]  # Day, currency, code and type.


class _Draft(Struct):
    """How far an export has been summed. It is the position from which a later run goes on."""

    last: Coverage | None  # That of the export before it.
    chart_version: int
    reaches: list[Reach]  # Each is settled up to its snapshot, until a posting is found that waits.
    read: list[int]  # In each journal, the last record that is summed.
    lines: list[GlLine] = []
    uncoded: list[str] = []


@dataclass
class _Sums:
    chart: Chart
    figures: dict[_Key, list[int]]
    uncoded: set[str]

    def add(self, day: date, group: _Sum) -> None:
        pattern = self.chart.pattern_for(group.account)
        code = pattern.gl_code if pattern else None
        if not code and len(self.uncoded) < _UNCODED_NAMED:
            self.uncoded.add(group.account)
        figures = self.figures.setdefault((day, group.currency, code or "", group.type), [0, 0, 0])
        figures[0] += group.postings
        figures[1] += group.debits
        figures[2] += group.credits
        if len(self.figures) > MAX_LINES:
            raise invalid(f"an export has at most {MAX_LINES} lines: export an earlier day first")

    def lines(self, last: Coverage | None) -> list[GlLine]:
        return [
            GlLine(day, code or None, type, currency, bool(last and day <= last.through), *figures)
            for (day, currency, code, type), figures in sorted(self.figures.items())
        ]


async def summarise(
    books: Books, chart: Chart, through: date, last: Coverage | None, run: Run
) -> Summary:
    """Sum what is new since `last`, which must be read first so that its snapshot is older."""
    olds = {reach.end.shard: reach for reach in last.reaches} if last else {}
    await asyncio.gather(*(_check_not_restored(books, reach.end) for reach in olds.values()))
    draft = run.resumed(_Draft)
    if not draft or not await _still_holds(books, draft, chart, last):
        draft = await _begin(books, chart, last, olds)
    run.position = draft
    sums = _Sums(chart, dict(map(_figures_of, draft.lines)), set(draft.uncoded))

    report = run.begin("summing records")
    start = sum(old.settled for old in olds.values())
    records = sum(reach.horizon for reach in draft.reaches) - start
    for number, reach in enumerate(draft.reaches):
        shard, old = books.shards[number], olds.get(number) or Reach(reach.end, 0, [], 0)
        days = await _days(books, shard, through)
        wanted = _Wanted(
            old=old.limit(end_of(last.through, books.zone) if last else EARLIEST),
            new=reach.limit(end_of(through, books.zone)),
            starts=[start_of_day(day, books.zone) for day in days],
        )
        # A range of records at a time, so that statements are short and memory is flat.
        for above in range(draft.read[number], reach.horizon, RECORDS_AT_ONCE):
            for group in await shard.archive.read_across(partial(_stretch, shard, above, wanted)):
                if group.day is None:
                    reach = replace(reach, settled=min(reach.settled, group.first_seq - 1))
                else:
                    sums.add(days[group.day], group)
            draft.reaches[number] = reach
            draft.read[number] = min(above + RECORDS_AT_ONCE, reach.horizon)
            draft.lines, draft.uncoded = sums.lines(last), sorted(sums.uncoded)
            report(done := sum(draft.read) - start, done / max(records, 1))
    return Summary(Coverage(through, draft.reaches), draft.lines, draft.uncoded)


async def _begin(
    books: Books, chart: Chart, last: Coverage | None, olds: dict[int, Reach]
) -> _Draft:
    snapshot, extents = await snapshots.take(books, books.shards, None)
    reaches = [
        Reach(end, extent.through, extent.late_arrivals, settled=extent.through)
        for end, extent in zip(snapshot.ends, extents, strict=True)
    ]
    read = [olds[end.shard].settled if end.shard in olds else 0 for end in snapshot.ends]
    return _Draft(last, chart.version, reaches, read)


async def _still_holds(books: Books, draft: _Draft, chart: Chart, last: Coverage | None) -> bool:
    """Return False if another export, a new chart or a restore has come since a draft was begun."""
    try:
        await asyncio.gather(*(_check_not_restored(books, reach.end) for reach in draft.reaches))
    except Refusal:
        return False
    return (draft.last, draft.chart_version) == (last, chart.version)


def _figures_of(line: GlLine) -> tuple[_Key, list[int]]:
    key = (line.day, line.currency, line.gl_code or "", line.type)
    return key, [line.postings, line.debits, line.credits]


async def _days(books: Books, shard: Shard, through: date) -> list[date]:
    """List the days up to `through`. PostgreSQL's time zones may differ, so it is not asked to."""
    [[earliest]] = await shard.history.fetch(SQL["earliest"])
    first = min(earliest.astimezone(books.zone).date(), through) if earliest else through
    return [first + count * DAY for count in range((through - first).days + 1)]


async def _check_not_restored(books: Books, end: Position) -> None:
    try:
        await snapshots.check_reached(books, end)
    except Refusal:
        detail = f"shard {end.shard} was restored to before records that the last export covers"
        raise Refusal(Code.CURSOR_LOST, detail) from None


async def _stretch(shard: Shard, above: int, wanted: _Wanted, pruned: Pruned) -> list[_Sum]:
    old, new, until = wanted.old, wanted.new, above + RECORDS_AT_ONCE
    rows = await shard.reports.query(
        SQL["postings"],
        after=max(above, pruned.through),
        until=until,
        starts=wanted.starts,
        through=new.through,
        late_arrivals=list(new.late_arrivals),
        end=new.end,
        old_through=old.through,
        old_late_arrivals=list(old.late_arrivals),
        old_end=old.end,
    )
    sums = [_Sum(*row) for row in rows]
    bounds = Bounds(above=above, through=min(until, pruned.through))
    if ranges := await shard.archive.ranges(pruned, bounds):
        sums += await shard.archive.scan(partial(_archived, ranges, bounds, wanted))
    return sums


def _archived(
    ranges: list[SealedRange], bounds: Bounds, wanted: _Wanted, reader: "Reader"
) -> list[_Sum]:
    sums = []
    for sealed in ranges:
        for row in reader.file(sealed, "postings").rows(bounds.on_seq, _COLUMNS):
            seq, at, account, type, currency, amount = (row[column] for column in _COLUMNS)
            if not is_clearing(account) and not wanted.old.has(seq, at):
                day = bisect_right(wanted.starts, at) - 1 if wanted.new.has(seq, at) else None
                sides = max(amount, 0), max(-amount, 0)
                sums.append(_Sum(account, type, currency, day, seq, 1, *sides))
    return sums
