"""Whether a write that was sent to this server now would be taken."""

import asyncio
from contextlib import suppress

import asyncpg

from bahi.domain.errors import Code, Fault
from bahi.ledger import clock
from bahi.ledger.books import Books
from bahi.ledger.shard import Shard
from bahi.storage.postgres import commits, queries

SQL = queries.load(__file__)

# Once one shard is ready, for how long the others are waited for. A balancer has little patience.
_GRACE_SECONDS = 0.5


async def check_ready(books: Books) -> list[str]:
    """Return the names of the shards that take no writes, or raise `unavailable` if none does.

    One shard is enough: a balancer must not drop every server because another is down.
    """
    settings = (len(books.shards), books.options.require_standby)
    probes = [shard.coalesced(_obstacle, *settings).get(None) for shard in books.shards]
    for probe in asyncio.as_completed(probes):
        if await probe is None:
            break
    else:
        raise Fault(Code.UNAVAILABLE, f"no write would be taken: {probes[0].result()}")
    await asyncio.wait(probes, timeout=_GRACE_SECONDS)
    return [
        shard.name
        for shard, probe in zip(books.shards, probes, strict=True)
        if not probe.done() or probe.result()
    ]


async def _obstacle(
    shard: Shard, shards: int, require_standby: bool, _: list[None]
) -> dict[None, str]:
    """Return what stops writes to a shard, in the form that a coalescer takes."""
    try:
        await _try_out(shard, shards, require_standby)
        fault = await shard.recent_failure()
    except Fault as error:
        fault = error
    return {None: fault.detail.partition(";")[0]} if fault else {}


async def _try_out(shard: Shard, shards: int, require_standby: bool) -> None:
    reading, head = await clock.read(shard.lookups, SQL["head"])
    if not head["is_writable"]:
        raise Fault(Code.UNAVAILABLE, "the database is read-only")
    if head["shards"] != shards:
        raise Fault(Code.UNAVAILABLE, "a shard is being added")
    if cause := clock.CLOCK.objection_to(reading):
        raise Fault(Code.UNAVAILABLE, cause)
    async with shard.lookups.session() as connection:
        if require_standby:
            await commits.check_standby(connection)
        with suppress(asyncpg.ConfigurationLimitExceededError):  # Its own `temp_file_limit`.
            await connection.execute(SQL["use_disk"])
