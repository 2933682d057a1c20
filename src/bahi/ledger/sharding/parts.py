"""An entry's lines on other shards, with the versions and balances that they left there."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from bahi.domain.errors import Fault
from bahi.domain.journal import Entry, address_of
from bahi.domain.sharding import clearing
from bahi.ledger.read import records
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import relay

_DELIVERY_SECONDS = 3


async def completed(shards: Sequence[Shard], entry: Entry) -> Entry:
    """Fill in an entry's lines from its other shards, or mark it as in transit."""
    asked = [shard.look_up(_parts, entry.id) for shard in _others(shards, entry)]
    for part in await asyncio.gather(*asked):
        entry = clearing.filled(entry, part) if part else replace(entry, in_transit=True)
    return entry


async def delivered(shards: Sequence[Shard], entry: Entry) -> Entry:
    """Return an entry once every shard has booked it, or in transit if that takes too long."""
    home = shards[address_of(entry.id).shard]
    try:
        async with asyncio.timeout(_DELIVERY_SECONDS):
            await relay.spread(home, _others(shards, entry))
            return await completed(shards, entry)
    except (Fault, TimeoutError):
        return replace(entry, in_transit=True)


def _others(shards: Sequence[Shard], entry: Entry) -> list[Shard]:
    return [shards[number] for number in set(entry.span.places.values())] if entry.span else []


async def _parts(shard: Shard, ids: list[str]) -> dict[str, Entry]:
    return {part.id: part for part in await shard.read(shard.lookups, records.parts_named, ids)}
