"""Looks up what the books already have, on every shard and for a whole window at a time."""

import asyncio
from collections.abc import Collection
from datetime import datetime
from itertools import chain

from bahi.domain.journal import Entry
from bahi.features.imports.items import opening_key
from bahi.ledger import Books, Shard
from bahi.ledger.read import records
from bahi.ledger.read.chart import Bucket
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)


async def accounts(books: Books, names: Collection[str]) -> dict[str, Bucket]:
    """Return those of these accounts that exist, by name."""
    return {
        row["name"]: Bucket(
            books.shards[row["shard"]], records.account_of(row), records.counters_of(row)
        )
        for row in await _everywhere(books, "accounts", names=list(names))
    }


async def entries(books: Books, keys: list[str]) -> dict[str, Entry]:
    """Return the entries that have these idempotency keys, by key."""

    async def on(shard: Shard) -> list[tuple[str, Entry]]:
        claims = await shard.history.query(SQL["claims"], keys=keys)
        seqs = [claim["seq"] for claim in claims]
        found = await shard.read(shard.history, records.entries_at, seqs) if seqs else []
        by_seq = {entry.stamp.seq: entry for entry in found}
        return [(claim["key"], by_seq[claim["seq"]]) for claim in claims]

    return dict(chain(*await asyncio.gather(*map(on, books.shards))))


async def refused_keys(books: Books, keys: list[str]) -> set[str]:
    """Return those of these keys whose requests were refused."""
    return {row["key"] for row in await _everywhere(books, "refused_keys", keys=keys)}


async def zero_openings(books: Books, names: Collection[str]) -> dict[str, datetime]:
    """Return the time of each opening balance of 0, which has no entry."""
    rows = await books.common.query(SQL["zero_openings"], names=list(names))
    return {row["account"]: row["as_of"] for row in rows}


async def opening_times(books: Books, names: Collection[str]) -> dict[str, datetime]:
    """Return the time of the opening balance of each account that has one."""
    by_key = {opening_key(name): name for name in names}
    rows = await _everywhere(books, "effective_times", keys=list(by_key))
    times = {row["key"]: row["effective_at"] for row in rows}
    if pruned := [key for key, time in times.items() if time is None]:
        times |= {key: entry.effective_at for key, entry in (await entries(books, pruned)).items()}
    return await zero_openings(books, names) | {by_key[key]: time for key, time in times.items()}


async def first_posting_times(books: Books, names: Collection[str]) -> dict[str, datetime]:
    """Return the earliest effective time on each account that has postings."""
    rows = await _everywhere(books, "first_postings", names=list(names))
    latest_first = sorted(rows, key=lambda row: row["effective_at"], reverse=True)
    return {row["name"]: row["effective_at"] for row in latest_first}


async def _everywhere(books: Books, query: str, **parameters: object) -> list[Row]:
    asked = [
        shard.history.query(SQL[query], shard=shard.number, **parameters) for shard in books.shards
    ]
    return list(chain(*await asyncio.gather(*asked)))
