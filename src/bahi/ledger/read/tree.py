"""The accounts as a tree of their names' segments, a level at a time, with present totals.

Each shard is read at its own moment, so the totals may lack an entry that is in transit. The trial
balance takes a snapshot instead.
"""

import asyncio
from collections import defaultdict
from functools import partial
from itertools import chain, groupby
from typing import NamedTuple

from msgspec import Struct

from bahi.domain.access.callers import Caller
from bahi.domain.accounts import AccountType, normal_side
from bahi.domain.money import Amount
from bahi.domain.times import LATEST
from bahi.ledger.books import Books
from bahi.ledger.read import snapshots
from bahi.ledger.read.paging import Page, Pager, Paging
from bahi.ledger.read.selection import Selection
from bahi.ledger.shard import Shard
from bahi.ledger.totals.groups import Groups, NameRange
from bahi.ledger.totals.sums import read_totals
from bahi.storage.postgres import queries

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


class _Part(NamedTuple):
    branch: str
    type: AccountType
    currency: str
    accounts: int
    net_debits: int


async def list_branches(
    books: Books, caller: Caller, prefix: str | None, paging: Paging
) -> Page[Branch]:
    """Return a page of the branches that are one level under a prefix."""
    pager = Pager(books.id, paging, str, "tree", prefix)
    selection = Selection(prefix, caller.prefixes)
    statement = queries.bind(
        SQL["branches"],
        start=pager.place or max(f"{prefix}:" if prefix else "", selection.bounds.start),
        end=selection.bounds.until,
        depth=prefix.count(":") + 2 if prefix else 1,
        reach=caller.prefixes,
        limit=pager.rows_to_fetch,
    )
    found = await asyncio.gather(*(shard.reports.fetch(*statement) for shard in books.shards))
    page = pager.page(sorted({NameRange(*row) for row in chain(*found)}), lambda span: span.until)
    if not page.data:
        return Page([], None)

    parts = await asyncio.gather(
        *(_parts(books, shard, selection, page.data) for shard in books.shards)
    )
    totals: dict[str, list[BranchTotal]] = defaultdict(list)
    for (branch, _, _), same in groupby(sorted(chain(*parts), key=_key_of), _key_of):
        totals[branch].append(_total(list(same)))
    branches = [
        Branch(start.removesuffix(":"), not start.endswith(":"), totals[start])
        for start, _ in page.data
    ]
    return Page(branches, page.next)


async def _parts(
    books: Books, shard: Shard, selection: Selection, branches: list[NameRange]
) -> list[_Part]:
    """Sum a shard's branches, from their totals where they have some, or else from counters."""
    whole = [start for start, _ in branches if start.endswith(":") and selection.holds(start)]
    parts = await _from_totals(books, shard, whole) if whole else []
    summed = {part.branch for part in parts}
    others = [branch for branch in branches if branch.start not in summed]
    rows = await shard.reports.query(
        SQL["totals"],
        shard=shard.number,
        starts=[branch.start for branch in others],
        untils=[branch.until for branch in others],
        reach=selection.reach,
    )
    return parts + [_Part(*row) for row in rows]


async def _from_totals(books: Books, shard: Shard, branches: list[str]) -> list[_Part]:
    def have_any(groups: Groups) -> bool:
        return any(branch.removesuffix(":") in groups.prefixes for branch in branches)

    _, [extent] = await snapshots.take(books, [shard], None)
    totals = await shard.archive.read_across(
        partial(read_totals, shard.reports, extent, instants=[LATEST], will_do=have_any)
    )
    return [
        _Part(branch, group.type, group.currency, sums.accounts, sums.debits - sums.credits)
        for group, sums in (totals.before[LATEST].items() if totals else ())
        for branch in branches
        if group.name.startswith(branch)
    ]


def _key_of(part: _Part) -> tuple[str, str, AccountType]:
    return part.branch, part.currency, part.type


def _total(parts: list[_Part]) -> BranchTotal:
    _, currency, type = _key_of(parts[0])
    net_debits = sum(part.net_debits for part in parts)
    posted = net_debits if normal_side(type) == "debit" else -net_debits
    return BranchTotal(type, currency, sum(part.accounts for part in parts), posted)
