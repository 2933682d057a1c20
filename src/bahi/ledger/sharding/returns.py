"""Taking in a shard that was down when this server started, once it passes the start's checks."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

import structlog

from bahi.domain.errors import Fault
from bahi.ledger.background import every
from bahi.ledger.books import Books, Ledger
from bahi.ledger.setup.databases import (
    Identity,
    check_databases,
    locked_layout,
    prepare_shard,
    reach,
)
from bahi.ledger.setup.sites import Sites
from bahi.ledger.shard import READ_SECONDS, Shard
from bahi.ledger.sharding import relay
from bahi.storage.postgres import schema
from bahi.storage.postgres.connections import INDEX_WALKS, Pool, StartupError, Unreachable

_LOOK_SECONDS = 1
_RETRY_SECONDS = 2
_CHECK_SECONDS = 600  # A shard that falls silent half-way must not keep the layout locked.

log = structlog.get_logger()


async def admit_returning_shards(ledger: Ledger, sites: Sites) -> None:
    """Watch for each unchecked shard on its own, so that one which stays down holds up no other."""
    async with asyncio.TaskGroup() as tasks:
        for name in sites.gate.unchecked:
            tasks.create_task(every(_LOOK_SECONDS, "layout", partial(_look, ledger, sites, name)))


async def check_standby_is_visible(shard: Shard) -> None:
    """Refuse a shard on Citus, where `--require-standby` cannot see the workers' standbys."""
    if await shard.lookups.fetch(schema.CITUS):
        raise StartupError(
            f"--require-standby cannot see the standbys of Citus's workers, and shard "
            f"{shard.name} is on Citus"
        )


async def _look(ledger: Ledger, sites: Sites, name: str) -> None:
    if name not in sites.gate.unchecked:
        return
    try:
        await reach(sites, sites.of(name))
        async with asyncio.timeout(_CHECK_SECONDS), locked_layout(sites):
            await _check(ledger.last_known, sites, name)
            sites.gate.unchecked.remove(name)  # Under the lock, so the next is compared with it.
        log.info("shard_taken_in", shard=name)
    except Unreachable:
        pass
    except StartupError as error:
        log.error("shard_refused", shard=name, cause=str(error))
        await asyncio.sleep(_RETRY_SECONDS)
    except (Fault, TimeoutError) as error:
        log.warning("shard_not_checked", shard=name, cause=str(error) or "no answer in time")
        await asyncio.sleep(_RETRY_SECONDS)


async def _is_up(shard: Shard) -> bool:
    """Return whether a peer answers. One that is down is compared at its next delivery."""
    with suppress(Fault):
        await shard.lookups.fetch("SELECT")
        return True
    return False


async def _check(books: Books, sites: Sites, name: str) -> None:
    shard, identity = books.shard_named(name), Identity(books.id, books.zone)
    await check_databases(sites, [name], identity)
    await prepare_shard(sites, name, shard.number, identity, is_made=True)

    # The shard's own pools refuse all work until it has passed.
    lookups = Pool(
        sites.of(name).database or "",
        schema.shard_schema(shard.number),
        size=1,
        deadline_s=READ_SECONDS,
        settings=INDEX_WALKS,
        label=f"the database of shard {name}",
    )
    candidate = replace(shard, lookups=lookups)
    try:
        if books.options.require_standby:
            await check_standby_is_visible(candidate)
        for peer in books.shards:
            if peer.name not in sites.gate.unchecked and await _is_up(peer):
                await relay.check_agreement(peer, candidate)
                await relay.check_agreement(candidate, peer)
    finally:
        await lookups.close()
