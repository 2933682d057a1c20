"""Carrying each shard's records to the others that have a part in them, in order and once.

A request does this for its own entry, and background work for whatever a request left undone.
"""

import asyncio
from collections.abc import Sequence

import structlog

from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.journal import Stamp, entry_id
from bahi.domain.sharding.messages import Deliver, Mark, Release, saga_watched_by
from bahi.domain.sharding.spanning import SAGA_LIFE
from bahi.ledger.read import records
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import messenger
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.telemetry import metrics

SQL = queries.load(__file__, "peers")

_RECORDS_AT_ONCE = 500

log = structlog.get_logger()


async def catch_up(source: Shard, destination: Shard) -> None:
    """Return once the destination has all that the source had decided when this was called."""
    await destination.coalesced(_deliver, source).get(None)


async def spread(source: Shard, shards: Sequence[Shard]) -> None:
    """Bring each of these shards up to date with the source."""
    await asyncio.gather(
        *(catch_up(source, shard) for shard in shards if shard.number != source.number)
    )


async def progress_of(shard: Shard, shards: int) -> list[Row]:
    """Return how far a shard has sent to, and received from, each of the ledger's shards."""
    return await shard.lookups.query(SQL["progress"], shards=shards)


async def check_agreement(source: Shard, destination: Shard) -> None:
    """Fail if the destination has booked a record that the source has lost."""
    await _waiting(source, destination, limit=1)


async def release_overdue(shard: Shard, home: Shard) -> None:
    """Free the reserves of sagas that their home did not decide, and now never can."""
    overdue = await shard.lookups.query(SQL["overdue_reserves"], home=home.number, life=SAGA_LIFE)
    age = overdue[0]["age"].total_seconds() if overdue else 0
    metrics.STRANDED_SECONDS.set(age, home.name, shard.name)
    if watches := [row["saga"] for row in overdue if saga_watched_by(row["saga"])]:
        await release_watches(shard, home, watches)
        overdue = [row for row in overdue if row["saga"] not in watches]
    if not overdue:
        return
    # Once the home has committed at a later time, it has made its last decision on these.
    [mark] = await messenger.run(home, [Mark(overdue[-1]["deadline"])])
    assert isinstance(mark, Stamp)
    await catch_up(home, shard)
    if sagas := [row["saga"] for row in overdue if row["deadline"] <= mark.created_at]:
        await messenger.run(shard, [Release(saga) for saga in sagas])


async def release_watches(shard: Shard, guarded: Shard, ids: list[str]) -> None:
    """Free those of a shard's watches whose reserves on the guarded shard have ended."""
    rows = await guarded.lookups.query(SQL["standing"], sagas=[saga_watched_by(id) for id in ids])
    standing = {row["saga"] for row in rows}
    if ended := [id for id in ids if saga_watched_by(id) not in standing]:
        await messenger.run(shard, [Release(id) for id in ended])


async def keep_up(source: Shard, destination: Shard) -> int | None:
    """Deliver what is waiting. If that fails, return the last record that is known to be there."""
    progress = await source.coalesced(_progress).get(destination.number)
    assert progress
    if progress["confirmed"] < progress["sent"]:
        try:
            await catch_up(source, destination)
        except Fault:
            return int(progress["confirmed"])
        await source.background.query(
            SQL["note_confirmed"], shard=destination.number, seq=progress["sent"]
        )
    return None


async def _progress(shard: Shard, peers: list[int]) -> dict[int, Row]:
    return dict(enumerate(await progress_of(shard, max(peers) + 1)))


async def _deliver(destination: Shard, source: Shard, _: list[None]) -> dict[None, None]:
    while True:
        after, seqs = await _waiting(source, destination, _RECORDS_AT_ONCE)
        if not seqs:
            return {}
        found = await source.read(source.lookups, records.records_at, seqs)
        deliveries = [
            Deliver(entry_id(source.number, seq, found[seq].stamp.created_at), previous, found[seq])
            for previous, seq in zip([after, *seqs], seqs, strict=False)
        ]
        for result in await messenger.run(destination, deliveries):
            if isinstance(result, Refusal):
                log.warning("delivery_waits", shard=destination.name, cause=result.detail)
                raise Fault(Code.UNAVAILABLE, result.detail)
        if len(seqs) < _RECORDS_AT_ONCE:
            return {}


async def _waiting(source: Shard, destination: Shard, limit: int) -> tuple[int, list[int]]:
    """Return the last of the source's records that the destination has, and the next ones."""
    last = await destination.lookups.query(SQL["received"], source=source.number)
    after = last[0]["source_seq"] if last else 0
    rows = await source.lookups.query(
        SQL["outbox"], shard=destination.number, first=after, limit=limit + len(last)
    )
    if last and (not rows or tuple(rows[0]) != tuple(last[0])):
        detail = (
            f"shard {destination.name} has booked record {after} of shard {source.name}, which "
            f"that shard has lost: restore both to one moment"
        )
        log.error("journals_disagree", cause=detail)
        raise Fault(Code.UNAVAILABLE, detail)
    return after, [row["seq"] for row in rows[len(last) :]]
