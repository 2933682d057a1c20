"""Carrying each shard's records to the others that have a part in them, in order and once.

A request hands over its own entry without reading it (`parts.py`). This reads the outbox, for
whatever a request left undone, and for reads that need every shard to be up to date.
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
_HEAD_START_SECONDS = 0.1  # For requests, which bring their own entries more cheaply.
_EVERYTHING = 2**63 - 1

log = structlog.get_logger()


async def catch_up(source: Shard, destination: Shard, through: int = _EVERYTHING) -> None:
    """Return once the destination has all that the source had decided when this was called.

    With `through`, later records than that one are left to the requests that are bringing them.
    """
    await destination.coalesced(_deliver, source).get(through)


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
    await _waiting(source, destination, through=0)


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
        await asyncio.sleep(_HEAD_START_SECONDS)
        try:
            await catch_up(source, destination, progress["sent"])
        except Fault:
            return int(progress["confirmed"])
        await source.background.query(
            SQL["note_confirmed"], shard=destination.number, seq=progress["sent"]
        )
    return None


async def _progress(shard: Shard, peers: list[int]) -> dict[int, Row]:
    return dict(enumerate(await progress_of(shard, max(peers) + 1)))


async def _deliver(destination: Shard, source: Shard, goals: list[int]) -> dict[int, None]:
    after, seqs = await _waiting(source, destination, max(goals))
    while seqs:
        found = await source.read(source.lookups, records.records_at, seqs)
        ids = [entry_id(source.number, seq, found[seq].stamp.created_at) for seq in seqs]
        deliveries = [
            Deliver(id, previous, found[seq])
            for seq, id, previous in zip(seqs, ids, [after, *ids], strict=False)
        ]
        results = await messenger.run(destination, deliveries)
        if not isinstance(results[-1], Refusal) and len(seqs) < _RECORDS_AT_ONCE:
            break
        before = after
        after, seqs = await _waiting(source, destination, max(goals))
        # A record that another server brought first is refused too, but that is progress.
        if isinstance(results[0], Refusal) and after == before:
            log.warning("delivery_waits", shard=destination.name, cause=results[0].detail)
            raise Fault(Code.UNAVAILABLE, results[0].detail)
    return {}


async def _waiting(source: Shard, destination: Shard, through: int) -> tuple[str, list[int]]:
    """Return the id of the source's last record that the destination has, and the next seqs."""
    last = await destination.lookups.query(SQL["received"], source=source.number)
    after = last[0]["source_seq"] if last else 0
    rows = await source.lookups.query(
        SQL["outbox"],
        shard=destination.number,
        first=after,
        last=max(after, through),
        limit=_RECORDS_AT_ONCE + len(last),
    )
    if last and (not rows or tuple(rows[0]) != tuple(last[0])):
        detail = (
            f"shard {destination.name} has booked record {after} of shard {source.name}, which "
            f"that shard has lost: restore both to one moment"
        )
        log.error("journals_disagree", cause=detail)
        raise Fault(Code.UNAVAILABLE, detail)
    id = entry_id(source.number, after, last[0]["decided_at"]) if last else ""
    return id, [row["seq"] for row in rows[len(last) :]]
