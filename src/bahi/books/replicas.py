"""Reading from replicas, for the statements and reports that ask to."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from bahi.books.ledger import SQL, Books
from bahi.books.shard import Shard
from bahi.domain.errors import Fault


async def on_replicas(books: Books) -> tuple[Books, datetime]:
    """The books as their replicas have them, and a time up to which they lack no record."""
    times = await asyncio.gather(*map(_fresh_as_of, books.shards))
    return replace(books, shards=tuple(it.replica or it for it in books.shards)), min(times)


async def _fresh_as_of(shard: Shard) -> datetime:
    primary = None
    if shard.replica:
        with suppress(Fault):
            [primary] = await shard.lookups.fetch(SQL["head"])
    [head] = await (shard.replica or shard).lookups.fetch(SQL["head"])
    if not shard.replica:
        primary = head
    # On a quiet ledger the last commit is old, and the replica is up to date all the same.
    time: datetime = (
        primary["now"] if primary and head["turn"] >= primary["turn"] else head["created_at"]
    )
    return time
