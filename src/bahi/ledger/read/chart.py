"""Reading the chart: accounts and their changes, currencies, and declared metadata keys."""

import asyncio
from itertools import chain

from msgspec import Struct

from bahi.domain.access.callers import Caller, require_accounts
from bahi.domain.accounts import Account, Counters
from bahi.domain.errors import Code, Refusal
from bahi.domain.journal import Change, MetadataKey
from bahi.domain.money import Currency
from bahi.domain.templating.model import Chart
from bahi.ledger.books import Books
from bahi.ledger.read import records
from bahi.ledger.read.paging import Page, Pager, Paging
from bahi.ledger.shard import Shard
from bahi.storage.postgres import queries

SQL = queries.load(__file__, "accounts")


class Bucket(Struct, frozen=True):
    """An account's row on one shard. Only a shared account has more than one."""

    shard: Shard
    account: Account
    counters: Counters


def no_such_account(name: str) -> Refusal:
    """Return the refusal for a read of an account that does not exist."""
    return Refusal(Code.NOT_FOUND, f"there is no account {name}", account=name)


async def shard_of(books: Books, name: str) -> Shard | None:
    """Return the shard on which an account would be, or None if it cannot exist."""
    if len(books.shards) == 1:
        return books.shards[0]
    place = (await books.directory.find([name])).get(name)
    return books.shards[place.shard] if place else None


async def get_account(books: Books, caller: Caller, name: str) -> Account:
    """Return an account that the caller reaches, or refuse."""
    require_accounts(caller, [name])
    if bucket := await _bucket(await shard_of(books, name), name):
        return bucket.account
    raise no_such_account(name)


async def find_buckets(books: Books, name: str) -> list[Bucket]:
    """Return an account's buckets, its own shard's first, or none if it does not exist."""
    own = await _bucket(await shard_of(books, name), name)
    if own is None:
        return []
    others = [
        shard for shard in books.shards if shard is not own.shard and own.account.terms.shared
    ]
    return [own, *filter(None, await asyncio.gather(*(_bucket(shard, name) for shard in others)))]


async def get_buckets(books: Books, caller: Caller, name: str) -> list[Bucket]:
    """Return the buckets of an account that the caller reaches, or refuse."""
    require_accounts(caller, [name])
    if buckets := await find_buckets(books, name):
        return buckets
    raise no_such_account(name)


async def _bucket(shard: Shard | None, name: str) -> Bucket | None:
    return await shard.coalesced(_buckets).get(name) if shard else None


async def _buckets(shard: Shard, names: list[str]) -> dict[str, Bucket]:
    rows = await shard.lookups.query(SQL["named"], names=names)
    return {
        row["name"]: Bucket(shard, records.account_of(row), records.counters_of(row))
        for row in rows
    }


async def list_accounts(
    books: Books, caller: Caller, prefix: str | None, paging: Paging, *, clearing: bool = False
) -> Page[Account]:
    """Return a page of the accounts that the caller reaches, by name."""
    pager = Pager(books.id, paging, str, "accounts", prefix, clearing)
    sql = SQL["list"] + (SQL["only_clearing"] if clearing else "") + SQL["by_name"]

    async def on(shard: Shard) -> list[Account]:
        rows = await shard.reports.query(
            sql,
            shard=shard.number,
            prefix=prefix,
            reach=caller.prefixes,
            after=pager.place or "",
            limit=pager.rows_to_fetch,
        )
        return [records.account_of(row) for row in rows]

    def name_of(account: Account) -> str:
        return account.terms.name

    found = chain.from_iterable(await asyncio.gather(*map(on, books.shards)))
    return pager.page(sorted(found, key=name_of), name_of)


async def list_changes(books: Books, caller: Caller, name: str, paging: Paging) -> Page[Change]:
    """Return a page of the changes to an account, oldest first."""
    pager = Pager(books.id, paging, int, "changes", name)
    account = await get_account(books, caller, name)
    rows = await books.shards[account.shard].lookups.query(
        SQL["changes"], account_id=account.id, after=pager.place or 0, limit=pager.rows_to_fetch
    )
    return pager.page([records.change_of(row) for row in rows], lambda change: change.stamp.seq)


async def get_chart(books: Books, version: int | None) -> Chart:
    """Return a version of the chart, or by default the latest."""
    async with books.shards[0].lookups.session() as connection:
        chart = await records.chart_at(connection, version)
    if chart is None and version:
        raise Refusal(Code.NOT_FOUND, f"the chart has no version {version}")
    return chart or Chart()


async def all_currencies(books: Books) -> dict[str, Currency]:
    """Return every currency, by its code."""
    rows = await books.shards[0].lookups.query(SQL["currencies"], after="", limit=None)
    return {row["code"]: Currency(*row) for row in rows}


async def get_currency(books: Books, code: str) -> Currency:
    """Return a currency, or refuse with `not_found`."""
    rows = await books.shards[0].lookups.query(SQL["currency"], code=code)
    if not rows:
        raise Refusal(Code.NOT_FOUND, f"there is no currency {code}")
    return Currency(*rows[0])


async def list_currencies(books: Books, paging: Paging) -> Page[Currency]:
    """Return a page of currencies, by code."""
    pager = Pager(books.id, paging, str, "currencies")
    rows = await books.shards[0].lookups.query(
        SQL["currencies"], after=pager.place or "", limit=pager.rows_to_fetch
    )
    currencies = [Currency(*row) for row in rows]
    return pager.page(currencies, lambda currency: currency.code)


async def list_metadata_keys(books: Books, paging: Paging) -> Page[MetadataKey]:
    """Return a page of the metadata keys that can be searched, by name."""
    pager = Pager(books.id, paging, str, "metadata_keys")
    rows = await books.shards[0].lookups.query(
        SQL["metadata_keys"], after=pager.place or "", limit=pager.rows_to_fetch
    )
    keys = [MetadataKey(*row) for row in rows]
    return pager.page(keys, lambda key: key.name)
