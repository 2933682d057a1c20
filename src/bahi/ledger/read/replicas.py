"""Replicas: reading from them, for the reports that ask to, and how far behind they are."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from bahi.domain.errors import Fault
from bahi.ledger.background import every
from bahi.ledger.books import SQL, Books, Ledger
from bahi.ledger.shard import Shard
from bahi.telemetry import metrics


async def on_replicas(books: Books) -> tuple[Books, datetime]:
    """Return the books as their replicas have them, and a time up to which they are complete."""
    times = await asyncio.gather(*map(_fresh_as_of, books.shards))
    return replace(books, shards=tuple(shard.replica or shard for shard in books.shards)), min(
        times
    )


async def _fresh_as_of(shard: Shard) -> datetime:
    primary = None
    if shard.replica:
        with suppress(Fault):
            primary = await shard.head()
    head = await (shard.replica or shard).head()
    if not shard.replica:
        primary = head
    # On a quiet ledger the last commit is old, and the replica is up to date all the same.
    time: datetime = (
        primary["now"] if primary and head["turn"] >= primary["turn"] else head["created_at"]
    )
    return time


async def watch_replicas(ledger: Ledger) -> None:
    """Keep each replica's lag in the metrics."""
    # A replica that cannot be asked is as far behind as it was last seen to be, and falls further.
    last_seen: dict[int, int] = {}

    async def measure(shard: Shard, replica: Shard) -> None:
        with suppress(Fault):
            head = await replica.head()
            last_seen[shard.number] = head["seq"]
        with suppress(Fault):  # A primary that is down has alerts of its own.
            [row] = await shard.lookups.query(
                SQL["age_of_next"], seq=last_seen.get(shard.number, 0)
            )
            metrics.REPLICA_LAG_SECONDS.labels(shard.name).set(row["age"].total_seconds())

    async def measure_all() -> None:
        shards = ledger.last_known.shards
        await asyncio.gather(*(measure(shard, shard.replica) for shard in shards if shard.replica))

    await every(1, "replicas", measure_all)
