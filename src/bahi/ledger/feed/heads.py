"""The ends of the journals, for the feed. However many readers ask or wait, they share a query."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from bahi.domain.errors import Fault
from bahi.ledger.shard import Shard
from bahi.storage.postgres import queries

SQL = queries.load(__file__, "feed")

_TICK_SECONDS = 0.1
_AWAY_TICK_SECONDS = 1
_AWAY_PATIENCE_SECONDS = 0.25

_AWAY: set[Shard] = set()  # Those that did not answer the last time.


class Head(Struct, frozen=True):
    """The end of one journal."""

    seq: int
    created_at: datetime | None  # Of that record.
    shards: int  # In the ledger. 0 while one is being added.


async def heads_of(shards: Sequence[Shard]) -> list[Head | None]:
    """Return each shard's head, or None if it is down. A silent shard must not delay each page."""
    has_others = not _AWAY.issuperset(shards)

    async def unless_silent(shard: Shard) -> Head | None:
        patience = _AWAY_PATIENCE_SECONDS if shard in _AWAY and has_others else None
        with suppress(TimeoutError):
            return await asyncio.wait_for(head_of(shard), patience)
        return None

    return await asyncio.gather(*map(unless_silent, shards))


def head_of(shard: Shard) -> asyncio.Future[Head | None]:
    """Return a shard's head, from a query that concurrent readers share."""
    return shard.coalesced(_head).get(None)


async def tick(shard: Shard) -> None:
    """Wait until it is time to look at the shard again."""
    # Not NOTIFY, which takes a lock that every commit in the cluster would queue for.
    await asyncio.sleep(_AWAY_TICK_SECONDS if shard in _AWAY else _TICK_SECONDS)


async def _head(shard: Shard, _: list[None]) -> dict[None, Head]:
    try:
        [row] = await shard.lookups.fetch(SQL["head"])
    except Fault:
        _AWAY.add(shard)
        return {}
    _AWAY.discard(shard)
    return {None: Head(*row)}
