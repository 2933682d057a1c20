"""Balances, now and as they were."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from msgspec import Struct

from bahi.domain.access.callers import Caller, require_accounts
from bahi.domain.accounts import Counters, Side, Terms, available_balance, combined, posted_balance
from bahi.domain.errors import Code, Fault
from bahi.domain.money import Amount
from bahi.ledger.archive.reader import Pruned
from bahi.ledger.archive.sums import archived_part
from bahi.ledger.books import Books
from bahi.ledger.read import snapshots
from bahi.ledger.read.chart import find_buckets, no_such_account, shard_of
from bahi.ledger.read.paging import Page, Pager, Paging
from bahi.ledger.read.snapshots import Extent
from bahi.ledger.shard import Shard
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__, "accounts")


class Moment(Struct, frozen=True):
    """A point in effective and in recorded time. Each bound is the first instant left out."""

    before: datetime | None = None  # Effective time.
    known_before: datetime | None = None  # Recorded time.


NOW = Moment()


class Balance(Struct, frozen=True, gc=False):
    """On the account's normal side. A past balance has only `posted`."""

    account: str
    currency: str
    normal: Side
    posted: Amount
    pending_debits: Amount | None
    pending_credits: Amount | None
    available: Amount | None
    version: int | None


def present_balance(terms: Terms, counters: Counters) -> Balance:
    """Return the balance that an account's counters come to."""
    return Balance(
        terms.name,
        terms.currency,
        terms.normal,
        posted_balance(terms, counters),
        counters.pending_debits,
        counters.pending_credits,
        available_balance(terms, counters),
        None if terms.shared else counters.version,
    )


async def get_balance(books: Books, caller: Caller, name: str, moment: Moment) -> Balance:
    """Return one account's balance at a moment."""
    if moment != NOW:
        return (await get_balances(books, caller, [name], moment))[0]
    require_accounts(caller, [name])
    shard = await shard_of(books, name)
    row = await shard.coalesced(_rows).get(name) if shard else None
    if row is None:
        raise no_such_account(name)
    if not row["shared"] or len(books.shards) == 1:
        return _present([row])
    rows = await asyncio.gather(*(shard.coalesced(_rows).get(name) for shard in books.shards))
    return _present([row for row in rows if row])


async def get_balances(
    books: Books, caller: Caller, names: Sequence[str], moment: Moment
) -> list[Balance]:
    """Return several balances from one snapshot, so that no entry shows in only some of them."""
    require_accounts(caller, names)
    shards = await _shards_of(books, names)
    if moment == NOW and len(shards) == 1:
        rows = list((await _rows(shards[0], list(names))).values())
    else:
        _, extents = await snapshots.take(books, shards, moment.known_before)
        asked = [
            extent.shard.archive.read_across(partial(_rows_at, extent, names, moment))
            for extent in extents
        ]
        rows = [row for answer in await asyncio.gather(*asked) for row in answer]

    buckets: dict[str, list[Row]] = {}
    for row in rows:
        buckets.setdefault(row["name"], []).append(row)
    for name in names:
        if name not in buckets:
            raise no_such_account(name)
    return [_present(buckets[name]) if moment == NOW else _past(buckets[name]) for name in names]


async def list_overdrawn(books: Books, caller: Caller, paging: Paging) -> Page[Balance]:
    """Return the accounts that force, or a lowered limit, has left below their limit."""
    pager = Pager(books.id, paging, str, "overdrawn")
    statement = queries.bind(
        SQL["overdrawn"], reach=caller.prefixes, after=pager.place or "", limit=pager.rows_to_fetch
    )
    answers = await asyncio.gather(*(shard.reports.fetch(*statement) for shard in books.shards))
    rows = sorted((row for answer in answers for row in answer), key=lambda row: row["name"])
    return pager.page([_present([row]) for row in rows], lambda balance: balance.account)


async def totals_at(extent: Extent, names: Sequence[str], before: datetime) -> dict[str, Counters]:
    """Return the posted debits and credits of one shard's accounts, in the caller's snapshot."""
    rows = await extent.shard.archive.read_across(partial(_rows_at, extent, names, Moment(before)))
    return {row["name"]: Counters(row["debits"], row["credits"]) for row in rows}


def check_recent(extent: Extent, pruned: Pruned) -> None:
    """Fail if pruning has passed a snapshot, whose pending amounts need the records since it."""
    if extent.through < pruned.through:
        raise Fault(Code.UNAVAILABLE, "it met pruning under way; nothing happened")


async def _shards_of(books: Books, names: Sequence[str]) -> list[Shard]:
    if len(books.shards) == 1:
        return list(books.shards)
    found = await asyncio.gather(*(find_buckets(books, name) for name in names))
    for name, buckets in zip(names, found, strict=True):
        if not buckets:
            raise no_such_account(name)
    shards = {bucket.shard for buckets in found for bucket in buckets}
    # Any third shard may be the home of an entry that has reached only one of two.
    return list(shards if len(shards) == 1 else books.shards)


async def _rows(shard: Shard, names: list[str]) -> dict[str, Row]:
    rows = await shard.lookups.query(SQL["balances"], names=names)
    return {row["name"]: row for row in rows}


async def _rows_at(
    extent: Extent, names: Sequence[str], moment: Moment, pruned: Pruned
) -> list[Row]:
    if moment == NOW:
        check_recent(extent, pruned)
        query, archived = SQL["balances_in_snapshot"], None
    else:
        query = SQL["past_balances"]
        archived = await archived_part(extent, pruned, moment.before, names=names)
    return await extent.shard.history.query(
        query, names=names, before=moment.before, archived=archived, **extent.parameters
    )


def _present(buckets: list[Row]) -> Balance:
    row = buckets[0]
    name = row["name"]
    terms = Terms(
        name,
        row["type"],
        row["currency"],
        owner=name,
        shared=row["shared"],
        overdraft_limit=row["overdraft_limit"],
    )
    if len(buckets) == 1:
        return present_balance(terms, _counters(row))
    return present_balance(terms, combined([_counters(row) for row in buckets]))


def _counters(row: Row) -> Counters:
    return Counters(
        row["debits"], row["credits"], row["pending_debits"], row["pending_credits"], row["version"]
    )


def _past(buckets: list[Row]) -> Balance:
    row = buckets[0]
    terms = Terms(row["name"], row["type"], row["currency"], owner=row["name"])
    counters = combined([Counters(row["debits"], row["credits"]) for row in buckets])
    posted = posted_balance(terms, counters)
    return Balance(terms.name, terms.currency, terms.normal, posted, None, None, None, None)
