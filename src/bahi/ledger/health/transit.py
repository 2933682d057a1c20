"""The state of the shards, and of the money that is on its way between them."""

import asyncio
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import permutations
from typing import Annotated

from msgspec import Meta, Struct

from bahi.domain.access.callers import Caller, require_every_account
from bahi.domain.errors import Code, Fault
from bahi.domain.journal import entry_id
from bahi.domain.money import Amount
from bahi.domain.sharding.clearing import clearing_prefix
from bahi.ledger.books import Books
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import relay
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__, "peers")

OVERDUE = timedelta(minutes=5)


class ShardState(Struct, frozen=True):
    """Whether a shard answers, and how long its journal is."""

    name: str
    reserved: bool
    up: bool
    records: int | None = None
    last_commit_at: datetime | None = None


class Transit(Struct, frozen=True):
    """What one shard has begun and another has not finished."""

    source: str
    destination: str
    # While the destination is down, some of these may have arrived unconfirmed.
    entries: Annotated[int, Meta(description="Decided at the source, and not known to be booked")]
    oldest_entry_id: str | None
    uncleared: Annotated[
        dict[str, Amount], Meta(description="By currency, their net debit at the destination")
    ]
    reserves: Annotated[int, Meta(description="Set aside at the destination, and not yet settled")]
    since: datetime
    overdue: Annotated[bool, Meta(description="For more than five minutes")]


async def list_shards(books: Books) -> list[ShardState]:
    """Return the state of each shard."""

    async def state_of(shard: Shard) -> ShardState:
        with suppress(Fault):
            head = await shard.head()
            return ShardState(shard.name, shard.reserved, True, head["seq"], head["created_at"])
        return ShardState(shard.name, shard.reserved, up=False)

    return await asyncio.gather(*map(state_of, books.shards))


async def list_in_transit(books: Books, caller: Caller) -> list[Transit]:
    """Return what is unfinished between each pair of shards, as far as those that are up know."""
    require_every_account(caller, "money in transit")
    progress: dict[Shard, list[Row]] = {}

    async def ask(shard: Shard) -> None:
        with suppress(Fault):
            progress[shard] = await relay.progress_of(shard, len(books.shards))

    await asyncio.gather(*map(ask, books.shards))
    if not progress:
        raise Fault(Code.UNAVAILABLE, "the database is unavailable; nothing happened")
    found = [await _between(*pair, progress) for pair in permutations(books.shards, 2)]
    return [transit for transit in found if transit]


async def oldest_waiting(source: Shard, destination: Shard, after: int) -> Row | None:
    """Return the source's first record for the destination after the given one, if any."""
    statement = queries.bind(SQL["oldest_waiting"], shard=destination.number, after=after)
    return next(iter(await source.lookups.fetch(*statement)), None)


async def _between(
    source: Shard, destination: Shard, progress: dict[Shard, list[Row]]
) -> Transit | None:
    begun: list[tuple[datetime, timedelta]] = []
    reserves = entries = 0
    oldest_id, uncleared = None, {}
    if destination in progress:
        after = progress[destination][source.number]["received"]
        [row] = await destination.lookups.query(SQL["reserves"], home=source.number)
        if reserves := row["reserves"]:
            begun.append((row["since"], row["now"] - row["since"]))
    elif source in progress:
        after = progress[source][destination.number]["confirmed"]

    if source in progress and (oldest := await oldest_waiting(source, destination, after)):
        begun.append((oldest["created_at"], oldest["age"]))
        oldest_id = entry_id(source.number, oldest["seq"], oldest["created_at"])
        prefix = clearing_prefix(source.number, destination.number)
        waiting = {"shard": destination.number, "after": after, "prefix": prefix}
        [[entries]] = await source.reports.query(SQL["waiting"], **waiting)
        rows = await source.reports.query(SQL["uncleared"], **waiting)
        uncleared = {row["currency"]: row["amount"] for row in rows}
    if not begun:
        return None
    since, age = min(begun)
    return Transit(
        source.name, destination.name, entries, oldest_id, uncleared, reserves, since, age > OVERDUE
    )
