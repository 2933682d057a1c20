"""The accounts as a tree of their names' segments, a level at a time, with present totals.

The totals are read from the counters, each shard at its own moment, which is what keeps them quick.
So they may lack an entry that is in transit. The trial balance takes a snapshot instead.
"""

import asyncio
from collections import defaultdict
from itertools import chain, groupby
from typing import NamedTuple

from msgspec import Struct

from bahi.domain.access.callers import Caller
from bahi.domain.accounts import AccountType, normal_side
from bahi.domain.money import Amount
from bahi.ledger.books import Books
from bahi.ledger.read.paging import Page, Pager, Paging
from bahi.ledger.shard import Shard
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)


class BranchTotal(Struct, frozen=True):
    """The sum of a branch's accounts of one type and currency."""

    type: AccountType
    currency: str
    accounts: int
    posted: Amount  # On the normal side.


class Branch(Struct, frozen=True):
    """One account, or else all the accounts whose names go on from this one."""

    name: str
    is_account: bool
    totals: list[BranchTotal]


class _Range(NamedTuple):
    start: str
    until: str


async def list_branches(
    books: Books, caller: Caller, prefix: str | None, paging: Paging
) -> Page[Branch]:
    """Return a page of the branches that are one level under a prefix."""
    pager = Pager(books.id, paging, str, "tree", prefix)
    statement = queries.bind(
        SQL["branches"],
        start=pager.place or (f"{prefix}:" if prefix else ""),
        end=f"{prefix};" if prefix else "~",
        depth=prefix.count(":") + 2 if prefix else 1,
        reach=caller.prefixes,
        limit=pager.rows_to_fetch,
    )
    found = await asyncio.gather(*(shard.reports.fetch(*statement) for shard in books.shards))
    page = pager.page(sorted({_Range(*row) for row in chain(*found)}), lambda span: span.until)
    if not page.data:
        return Page([], None)

    sums = await asyncio.gather(*(_sums(shard, caller, page.data) for shard in books.shards))
    totals: dict[int, list[BranchTotal]] = defaultdict(list)
    for (branch, _, _), buckets in groupby(sorted(chain(*sums), key=_group_of), _group_of):
        totals[branch].append(_total(list(buckets)))
    branches = [
        Branch(span.start.removesuffix(":"), not span.start.endswith(":"), totals[number])
        for number, span in enumerate(page.data)
    ]
    return Page(branches, page.next)


async def _sums(shard: Shard, caller: Caller, ranges: list[_Range]) -> list[Row]:
    return await shard.reports.query(
        SQL["totals"],
        shard=shard.number,
        starts=[span.start for span in ranges],
        untils=[span.until for span in ranges],
        start=ranges[0].start,
        until=ranges[-1].until,
        reach=caller.prefixes,
    )


def _group_of(row: Row) -> tuple[int, str, AccountType]:
    return row["branch"], row["currency"], row["type"]


def _total(rows: list[Row]) -> BranchTotal:
    _, currency, type = _group_of(rows[0])
    net_debits = sum(row["net_debits"] for row in rows)
    posted = net_debits if normal_side(type) == "debit" else -net_debits
    return BranchTotal(type, currency, sum(row["accounts"] for row in rows), posted)
