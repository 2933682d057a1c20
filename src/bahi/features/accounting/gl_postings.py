"""The postings that an export may have, from PostgreSQL and from the archive alike."""

from bisect import bisect_right
from collections.abc import AsyncIterator
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from bahi.domain.accounts import AccountType
from bahi.domain.sharding.clearing import is_clearing
from bahi.ledger import Shard
from bahi.ledger.archive.bounds import Bounds, SealedRange
from bahi.ledger.archive.reader import Pruned
from bahi.storage.postgres import queries

if TYPE_CHECKING:
    from bahi.ledger.archive.parquet import Reader

SQL = queries.load(__file__, "general_ledger")

_RECORDS_AT_ONCE = 10_000
_COLUMNS = ("seq", "effective_at", "account", "account_type", "currency", "amount")


class Limit(Struct, frozen=True):
    """Of one journal, what is in a cut and effective before a time."""

    through: int
    strays: frozenset[int]
    end: datetime

    def has(self, seq: int, effective_at: datetime) -> bool:
        return effective_at < self.end and (seq <= self.through or seq in self.strays)


class Wanted(Struct, frozen=True):
    old: Limit  # What the earlier exports had.
    new: Limit
    starts: list[datetime]  # Of each day that a posting can be effective on.


class Sum(NamedTuple):
    account: str
    type: AccountType
    currency: str
    day: int | None  # A place in `starts`. None: they must wait for a later export.
    first_seq: int
    postings: int
    debits: int
    credits: int


async def unexported(shard: Shard, after: int, wanted: Wanted) -> AsyncIterator[list[Sum]]:
    """A stretch at a time, so that no statement runs for long, and memory stays flat."""
    for above in range(after, max([wanted.new.through, *wanted.new.strays]), _RECORDS_AT_ONCE):
        yield await shard.archive.steadily(partial(_stretch, shard, above, wanted))


async def _stretch(shard: Shard, above: int, wanted: Wanted, pruned: Pruned) -> list[Sum]:
    old, new, until = wanted.old, wanted.new, above + _RECORDS_AT_ONCE
    statement = queries.bind(
        SQL["postings"],
        after=max(above, pruned.through),
        until=until,
        starts=wanted.starts,
        through=new.through,
        strays=list(new.strays),
        end=new.end,
        old_through=old.through,
        old_strays=list(old.strays),
        old_end=old.end,
    )
    sums = [Sum(*row) for row in await shard.reports.fetch(*statement)]
    bounds = Bounds(above=above, through=min(until, pruned.through))
    if ranges := await shard.archive.ranges(pruned, bounds):
        sums += await shard.archive.scan(partial(_archived, ranges, bounds, wanted))
    return sums


def _archived(
    ranges: list[SealedRange], bounds: Bounds, wanted: Wanted, reader: "Reader"
) -> list[Sum]:
    sums = []
    for sealed in ranges:
        for row in reader.file(sealed, "postings").rows(bounds.on_seq, _COLUMNS):
            seq, at, account, type, currency, amount = (row[column] for column in _COLUMNS)
            if not is_clearing(account) and not wanted.old.has(seq, at):
                day = bisect_right(wanted.starts, at) - 1 if wanted.new.has(seq, at) else None
                sides = max(amount, 0), max(-amount, 0)
                sums.append(Sum(account, type, currency, day, seq, 1, *sides))
    return sums
