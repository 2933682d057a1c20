"""A snapshot says which records a read counts, so that all its shards and pages show one moment.

An entry that spans shards counts on all of them or on none, from when its home decided it. So a
snapshot bounds each shard's decisions by a time, and has those delivered. The parts that arrived
after their own shard's bound are its late arrivals, and count too.
"""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from itertools import permutations

from msgspec import Struct

from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.times import EARLIEST, TICK
from bahi.ledger.books import Books
from bahi.ledger.read.paging import Position
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import relay
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)

_REPLICA_TRIES = 100
_REPLICA_PAUSE_SECONDS = 0.05


class Snapshot(Struct, frozen=True, array_like=True):
    """A moment on several shards, in the form that a cursor carries."""

    bounds: tuple[datetime, ...]  # By shard, the first instant left out. Empty: there is none.
    ends: tuple[Position, ...]  # Of the journals that it covers, when it was taken.


class Extent(Struct, frozen=True):
    """The records of one shard that a snapshot counts."""

    shard: Shard
    through: int
    late_arrivals: list[int]

    @property
    def horizon(self) -> int:
        """The last record that counts."""
        return max([self.through, *self.late_arrivals])

    @property
    def parameters(self) -> dict[str, object]:
        """The extent, as the named parameters of a query."""
        return {
            "through": self.through,
            "late_arrivals": self.late_arrivals,
            "horizon": self.horizon,
        }


async def take(
    books: Books, shards: Sequence[Shard], known_before: datetime | None
) -> tuple[Snapshot, list[Extent]]:
    """Take a snapshot of these shards, now or as of a recorded time. Return it and its extents."""
    if len(shards) == 1:
        bounds = [known_before] * len(books.shards) if known_before else []
        rows = [await _extent_row(shards[0], bounds, None)]
    else:
        # Only primaries can be brought up to date with each other.
        bounds, rows = await _agree(
            books, [shard.primary or shard for shard in shards], known_before
        )
    ends = [
        Position(shard.number, row["last"], row["last_at"])
        for shard, row in zip(shards, rows, strict=True)
    ]
    snapshot = Snapshot(tuple(bounds), tuple(ends))
    if len(shards) > 1 and any(shard.primary for shard in shards):
        return snapshot, await resume(books, snapshot)
    return snapshot, [_extent(shard, row) for shard, row in zip(shards, rows, strict=True)]


async def resume(books: Books, snapshot: Snapshot) -> list[Extent]:
    """Return the extents of a snapshot that was taken earlier."""

    async def extent(end: Position) -> Extent:
        shard = await check_reached(books, end)
        return _extent(shard, await _extent_row(shard, snapshot.bounds, end.seq))

    return await asyncio.gather(*map(extent, snapshot.ends))


async def check_reached(books: Books, position: Position) -> Shard:
    """Return a position's shard, or refuse if a restore has lost or replaced that record."""
    if position.shard < len(books.shards):
        shard = books.shards[position.shard]
        for _ in range(_REPLICA_TRIES):
            [row] = await shard.lookups.query(SQL["recorded_at"], seq=position.seq)
            if row["recorded_at"] == position.created_at:
                return shard
            if row["recorded_at"] or not shard.primary:
                break
            await asyncio.sleep(_REPLICA_PAUSE_SECONDS)
        else:
            raise Fault(Code.UNAVAILABLE, f"the replica of shard {shard.name} is too far behind")
    raise cursor_lost()


def cursor_lost() -> Refusal:
    """Return the refusal for a cursor that has seen records which a restore has lost."""
    return Refusal(
        Code.CURSOR_LOST,
        "the ledger was restored to before the records that this cursor has seen: start again",
    )


async def _agree(
    books: Books, shards: list[Shard], known_before: datetime | None
) -> tuple[list[datetime], list[Row]]:
    bounds = [known_before or EARLIEST] * len(books.shards)
    asked = await asyncio.gather(*(relay.progress_of(shard, len(books.shards)) for shard in shards))
    progress = dict(zip(shards, asked, strict=True))
    for shard, rows in progress.items():
        now = rows[0]["created_at"] + TICK
        bounds[shard.number] = min(now, known_before or now)
    pairs = list(permutations(shards, 2))
    behind = [
        (source, to)
        for source, to in pairs
        if progress[source][to.number]["sent"] != progress[to][source.number]["received"]
    ]
    while True:
        await asyncio.gather(*(relay.catch_up(source, to) for source, to in behind))
        rows = await asyncio.gather(*(_extent_row(shard, bounds, None) for shard in shards))
        # The heads were not read at one instant. What had arrived by one must count at its source.
        raised = set()
        for source in shards:
            for arrived in filter(None, [row["arrived"][source.number] for row in rows]):
                if arrived >= bounds[source.number]:
                    bounds[source.number] = arrived + TICK
                    raised.add(source)
        if not raised:
            return bounds, rows
        behind = [(source, to) for source, to in pairs if source in raised]


async def _extent_row(shard: Shard, bounds: Sequence[datetime], last: int | None) -> Row:
    [row] = await shard.lookups.query(SQL["extent"], shard=shard.number, bounds=bounds, last=last)
    return row


def _extent(shard: Shard, row: Row) -> Extent:
    return Extent(shard, row["through"], row["late_arrivals"])
