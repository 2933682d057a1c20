"""An account's lines with a running balance: its statement, and what restated a past balance.

The first page fixes the snapshot and the balances at both ends. The cursor carries them, so every
page shows the same moment and costs the same.
"""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from itertools import chain
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.access.callers import Caller
from bahi.domain.accounts import Account
from bahi.domain.errors import invalid_field
from bahi.domain.journal import EntryType, address_of, entry_id
from bahi.domain.times import EARLIEST, LATEST, TICK
from bahi.ledger.archive.bounds import Bounds
from bahi.ledger.archive.lines import Order, Wanted, with_pruned
from bahi.ledger.archive.reader import Pruned
from bahi.ledger.archive.sums import archived_part
from bahi.ledger.books import Books
from bahi.ledger.read import snapshots
from bahi.ledger.read.balances import Moment
from bahi.ledger.read.chart import Bucket, get_buckets
from bahi.ledger.read.paging import Page, Pager, Paging
from bahi.ledger.read.records import Fields
from bahi.ledger.read.snapshots import Extent, Snapshot
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)


class Period(Struct, frozen=True):
    """A range of effective time, as it was known before a recorded time."""

    start: datetime | None = None
    end: datetime | None = None  # The first instant after it.
    known_before: datetime | None = None


class Mark(Struct, frozen=True):
    """An account's balance, and the number of the last record that had posted to it."""

    posted: int = 0
    seq: int = 0


class StatementLine(Struct, frozen=True, gc=False):
    """One posting to an account, with the balance that it left."""

    entry_id: str
    type: EntryType
    amount: int
    balance: int  # After this line, on the normal side.
    effective_at: datetime
    created_at: datetime
    kind: str | None
    reference: str | None
    metadata: str | None


class Statement(Struct, frozen=True):
    """A page of an account's lines, with the balances before and after all of its pages."""

    account: Account
    opening: int
    closing: int
    lines: Page[StatementLine]


class _Spot(Struct, frozen=True, array_like=True):
    """The last line that was shown from one bucket."""

    at: datetime
    seq: int
    leg: int = -1


class _Place(Struct, frozen=True, array_like=True):
    snapshot: Snapshot
    opening: int
    closing: int
    balance: int  # Between the line at this place and the next to be shown.
    spots: dict[int, _Spot]  # By shard.
    first_snapshot: Snapshot | None = None  # Of a restatement.
    is_late: bool = False  # Of a fixed statement, while it shows what is dated before its period.


class _Source(Struct, frozen=True):
    """One bucket's lines."""

    account: Account
    extent: Extent
    known_late: list[int] = []  # In a restatement, the late arrivals of its first snapshot.


async def get_statement(
    books: Books, caller: Caller, name: str, period: Period, paging: Paging, *, newest_first: bool
) -> Statement:
    """Return a page of an account's statement for a period, in effective order."""
    pager = Pager(books.id, paging, _Place, "statement", name, period, newest_first)
    buckets = await get_buckets(books, caller, name)
    if place := pager.place:
        sources = _sources(buckets, await snapshots.resume(books, place.snapshot))
    else:
        snapshot, extents = await snapshots.take(
            books, [bucket.shard for bucket in buckets], period.known_before
        )
        sources = _sources(buckets, extents)
        opening, closing = await _balances(buckets[0].account, sources, period)
        spot = _Spot((period.end or LATEST) if newest_first else (period.start or EARLIEST), 0)
        spots = {extent.shard.number: spot for extent in extents}
        place = _Place(snapshot, opening, closing, closing if newest_first else opening, spots)
    order: Order = "newest_first" if newest_first else "oldest_first"
    return await _page(buckets[0].account, sources, order, period, place, pager)


async def get_restatement(
    books: Books,
    caller: Caller,
    name: str,
    first_known_before: datetime,
    moment: Moment,
    paging: Paging,
) -> Statement:
    """Return the lines that took a past balance from what was first known to what came later."""
    if moment.known_before and moment.known_before < first_known_before:
        raise invalid_field("known_at", "must not be before first_known_at")
    pager = Pager(books.id, paging, _Place, "restatement", name, first_known_before, moment)
    buckets = await get_buckets(books, caller, name)
    account, period = buckets[0].account, Period(end=moment.before)
    if (place := pager.place) and place.first_snapshot:
        earlier = await snapshots.resume(books, place.first_snapshot)
        later = await snapshots.resume(books, place.snapshot)
    else:
        shards = [bucket.shard for bucket in buckets]
        first_snapshot, earlier = await snapshots.take(books, shards, first_known_before)
        snapshot, later = await snapshots.take(books, shards, moment.known_before)
        _, was = await _balances(account, _sources(buckets, earlier), period)
        _, became = await _balances(account, _sources(buckets, later), period)
        spots = {extent.shard.number: _Spot(EARLIEST, extent.through + 1) for extent in earlier}
        place = _Place(snapshot, was, became, was, spots, first_snapshot)
    sources = [
        replace(source, known_late=known.late_arrivals)
        for source, known in zip(_sources(buckets, later), earlier, strict=True)
    ]
    return await _page(account, sources, "restating", period, place, pager)


async def get_lines_between(
    books: Books, caller: Caller, name: str, start: Mark, end: Mark, paging: Paging
) -> Statement:
    """Return the lines between two marks of an account that is not shared, in recorded order."""
    pager = Pager(books.id, paging, _Place, "stretch", name, start, end)
    [bucket, *_] = await get_buckets(books, caller, name)
    spots = {bucket.shard.number: _Spot(EARLIEST, start.seq + 1)}
    place = pager.place or _Place(Snapshot((), ()), start.posted, end.posted, start.posted, spots)
    source = _Source(bucket.account, Extent(bucket.shard, end.seq, []))
    return await _page(bucket.account, [source], "restating", Period(), place, pager)


async def get_fixed_statement(
    books: Books, caller: Caller, name: str, period: Period, start: Mark, end: Mark, paging: Paging
) -> Statement:
    """Return a period's lines as they stood at `end`, after any back-dated since `start`."""
    assert period.start
    pager = Pager(books.id, paging, _Place, "fixed", name, period, start, end)
    [bucket, *_] = await get_buckets(books, caller, name)
    account, shard = bucket.account, bucket.shard.number
    sources = [_Source(account, Extent(bucket.shard, end.seq, []))]
    spots = {shard: _Spot(EARLIEST, start.seq + 1)}
    first = _Place(Snapshot((), ()), start.posted, end.posted, start.posted, spots, is_late=True)
    place = pager.place or first
    if place.is_late:
        late = await _page(account, sources, "restating", Period(end=period.start), place, pager)
        if late.lines.next:
            return late
        balance = late.lines.data[-1].balance if late.lines.data else place.balance
        spots = {shard: _Spot(period.start, 0)}
        place = replace(place, balance=balance, spots=spots, is_late=False)
        if late.lines.data:
            return replace(late, lines=Page(late.lines.data, pager.cursor(place)))
    return await _page(account, sources, "oldest_first", period, place, pager)


def _sources(buckets: list[Bucket], extents: list[Extent]) -> list[_Source]:
    accounts = {bucket.shard.number: bucket.account for bucket in buckets}
    return [_Source(accounts[extent.shard.number], extent) for extent in extents]


async def _balances(account: Account, sources: list[_Source], period: Period) -> tuple[int, int]:
    async def on(source: _Source, pruned: Pruned) -> list[Row]:
        archived = partial(archived_part, source.extent, pruned, names=[account.terms.name])
        return await source.extent.shard.history.query(
            SQL["period"],
            account_id=source.account.id,
            start=period.start,
            end=period.end,
            archived_start=period.start and await archived(period.start),
            archived_end=await archived(period.end),
            **source.extent.parameters,
        )

    opening = closing = 0
    for source in sources:
        [row] = await source.extent.shard.archive.read_across(partial(on, source))
        opening, closing = opening + row["opening"], closing + row["closing"]
    return account.terms.sign * opening, account.terms.sign * closing


async def _page(
    account: Account,
    sources: list[_Source],
    order: Order,
    period: Period,
    place: _Place,
    pager: Pager[_Place],
) -> Statement:
    asked = [
        source.extent.shard.archive.read_across(
            partial(_rows, source, order, period, place, pager.rows_to_fetch)
        )
        for source in sources
    ]
    rows = _merged(await asyncio.gather(*asked), order)
    backwards = order == "newest_first"
    lines, onward = [], replace(place, spots=dict(place.spots))
    for row in rows[: pager.rows_to_fetch - 1]:
        change = account.terms.sign * row["amount"]
        balance = onward.balance - change if backwards else onward.balance + change
        lines.append(_line_of(row, onward.balance if backwards else balance))
        onward = replace(onward, balance=balance)
        onward.spots[row["shard"]] = _Spot(row["effective_at"], row["seq"], row["leg"])
    cursor = pager.page(rows, lambda _: onward).next
    return Statement(account, place.opening, place.closing, Page(lines, cursor))


async def _rows(
    source: _Source, order: Order, period: Period, place: _Place, limit: int, pruned: Pruned
) -> Sequence[Fields]:
    shard = source.extent.shard
    spot = place.spots[shard.number]
    rows = await (shard.reports if order == "restating" else shard.history).query(
        f"WITH lines AS ({SQL[order]})\n{SQL['with_entries']}",
        shard=shard.number,
        account_id=source.account.id,
        start=period.start or EARLIEST,
        end=period.end or LATEST,
        at=spot.at,
        seq=spot.seq,
        leg=spot.leg,
        known_late=source.known_late,
        limit=limit,
        pruned=pruned.through,
        **source.extent.parameters,
    )
    if not pruned.through:
        return rows
    bounds = _bounds(order, period, spot, min(pruned.through, source.extent.horizon))
    counts = partial(_counts, source, order, spot)
    wanted = Wanted(source.account.terms.name, bounds, counts, order, limit)
    return await with_pruned(shard, pruned, wanted, rows)


def _bounds(order: Order, period: Period, spot: _Spot, through: int) -> Bounds:
    """Ask of the archive, with `_counts`, what statements.sql asks of the tables."""
    match order:
        case "oldest_first":
            return Bounds(through=through, start=spot.at, end=period.end or LATEST)
        case "newest_first":
            return Bounds(through=through, start=period.start or EARLIEST, end=spot.at + TICK)
        case "restating":
            return Bounds(above=spot.seq - 1, through=through, end=period.end or LATEST)


def _counts(source: _Source, order: Order, spot: _Spot, posting: Fields) -> bool:
    at, seq, leg = posting["effective_at"], posting["seq"], posting["leg"]
    if seq > source.extent.through and seq not in source.extent.late_arrivals:
        return False
    match order:
        case "oldest_first":
            return (at, seq, leg) > (spot.at, spot.seq, spot.leg)
        case "newest_first":
            return (at, seq, leg) < (spot.at, spot.seq, spot.leg)
        case "restating":
            return (seq, leg) > (spot.seq, spot.leg) and seq not in source.known_late


def _merged(buckets: Sequence[Sequence[Fields]], order: Order) -> Sequence[Fields]:
    if len(buckets) == 1:
        return buckets[0]
    recorded = ("created_at", "shard", "seq", "leg")
    key = itemgetter(*recorded) if order == "restating" else itemgetter("effective_at", *recorded)
    return sorted(chain(*buckets), key=key, reverse=order == "newest_first")


def _line_of(row: Fields, balance: int) -> StatementLine:
    origin = row["origin"]
    return StatementLine(
        origin or entry_id(row["shard"], row["seq"], row["created_at"]),
        row["type"],
        row["amount"],
        balance,
        row["effective_at"],
        address_of(origin).created_at if origin else row["created_at"],
        row["kind"],
        row["reference"],
        row["metadata"],
    )
