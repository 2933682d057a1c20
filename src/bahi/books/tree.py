"""The accounts as a tree of their names' segments, a level at a time, with present totals.

The totals are read from the counters, each shard at its own moment, which is what keeps them quick.
So they may lack an entry that is in transit. The trial balance takes a cut, and does not.
"""

import asyncio
from itertools import chain, groupby

from msgspec import Struct

from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging
from bahi.books.shard import Shard
from bahi.domain.access import Caller
from bahi.domain.accounts import AccountType, normal_side
from bahi.domain.money import Amount
from bahi.storage import queries
from bahi.storage.connections import Row

SQL = queries.load("bahi.books", "tree")


class BranchTotal(Struct, frozen=True):
    type: AccountType
    currency: str
    accounts: int
    posted: Amount  # On the normal side.


class Branch(Struct, frozen=True):
    """One account, or else all the accounts whose names go on from this one."""

    name: str
    is_account: bool
    totals: list[BranchTotal]


async def list_branches(
    books: Books, caller: Caller, prefix: str | None, paging: Paging
) -> Page[Branch]:
    pager = Pager(books.id, paging, str, "tree", prefix)

    async def on(shard: Shard) -> list[Row]:
        statement = queries.bind(
            SQL["branches"],
            shard=shard.number,
            start=pager.place or (f"{prefix}:" if prefix else ""),
            end=f"{prefix};" if prefix else "~",
            depth=prefix.count(":") + 2 if prefix else 1,
            reach=caller.prefixes,
            limit=pager.rows_to_fetch,
        )
        return await shard.reports.fetch(*statement)

    found = chain.from_iterable(await asyncio.gather(*map(on, books.shards)))
    rows = sorted(found, key=lambda row: (row["start"], *_kind_of(row)))
    branches = [list(same) for _, same in groupby(rows, lambda row: row["start"])]
    page = pager.page(branches, lambda rows: rows[0]["until"])
    return Page([_branch(rows) for rows in page.data], page.next)


def _branch(rows: list[Row]) -> Branch:
    start: str = rows[0]["start"]
    totals = [_total(list(buckets)) for _, buckets in groupby(rows, _kind_of)]
    return Branch(start.removesuffix(":"), not start.endswith(":"), totals)


def _kind_of(row: Row) -> tuple[str, AccountType]:
    return row["currency"], row["type"]


def _total(rows: list[Row]) -> BranchTotal:
    currency, type = _kind_of(rows[0])
    net_debits = sum(row["net_debits"] for row in rows)
    posted = net_debits if normal_side(type) == "debit" else -net_debits
    return BranchTotal(type, currency, sum(row["accounts"] for row in rows), posted)
