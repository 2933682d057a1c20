"""Booking an entry's parts on other shards, and reading the versions and balances they left."""

import asyncio
from collections.abc import Sequence
from itertools import chain, pairwise
from operator import attrgetter

from msgspec.structs import replace

from bahi.domain.decide import Verdict
from bahi.domain.errors import Fault
from bahi.domain.journal import Entry, address_of, home_of
from bahi.domain.sharding import clearing
from bahi.domain.sharding.messages import Deliver
from bahi.ledger.read import records
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import messenger, relay

_DELIVERY_SECONDS = 3

_Answer = asyncio.Future[Entry | None]


async def completed(shards: Sequence[Shard], entry: Entry) -> Entry:
    """Fill in an entry's lines from its other shards, or mark it as in transit."""
    asked = [shard.look_up(_parts, entry.id) for shard in _others(shards, entry)]
    return _with_parts(entry, await asyncio.gather(*asked))


async def delivered(shards: Sequence[Shard], entries: Sequence[Entry]) -> list[Entry]:
    """Return entries once every shard has booked them, or in transit if that takes too long."""
    asked = [
        [_ask_for_part(shards, entry, shard) for shard in _others(shards, entry)]
        for entry in entries
    ]
    timer = asyncio.get_running_loop().call_later(_DELIVERY_SECONDS, _give_up, asked)
    try:
        return [
            _with_parts(entry, [await _unless_failed(answer) for answer in answers])
            for entry, answers in zip(entries, asked, strict=True)
        ]
    finally:
        timer.cancel()


async def arrived(
    shards: Sequence[Shard], entries: Sequence[Entry], booked: Sequence[Verdict]
) -> list[Entry]:
    """Return entries whose one part each went along with other work, and got these verdicts."""
    parts = [verdict.result for verdict in booked if isinstance(verdict.result, Entry)]
    if len(parts) < len(entries):
        return await delivered(shards, entries)
    return [_with_parts(entry, [part]) for entry, part in zip(entries, parts, strict=True)]


def is_due(entry: Entry, next_home: int | None) -> bool:
    """Return whether an entry has parts to deliver now, and not with the next home's work."""
    if entry.span is None:
        return False
    others = set(entry.span.places.values())
    return others != {next_home} or others != (entry.follows or {}).keys()


def delivery_of(entry: Entry, shard: int) -> Deliver | None:
    """Return the message that books an entry on a shard, if its home has just decided it."""
    after = entry.follows.get(shard) if entry.follows else None
    return None if after is None else Deliver(entry.id, after, entry)


def _ask_for_part(shards: Sequence[Shard], entry: Entry, shard: Shard) -> _Answer:
    home = shards[home_of(entry.id)]
    if delivery := delivery_of(entry, shard.number):
        return shard.coalesced(_hand_over, home).get(delivery)
    return shard.coalesced(_relayed, home, is_old=shard.archive.may_hold(entry.id)).get(entry.id)


async def _hand_over(
    destination: Shard, source: Shard, deliveries: list[Deliver]
) -> dict[Deliver, Entry]:
    """Book entries straight from their verdicts, and return the parts.

    The shard takes each only in its turn. If another server has an earlier one, or has brought
    these already, the relay reads what is missing.
    """
    deliveries = sorted(deliveries, key=attrgetter("origin"))
    booked: dict[str, Entry] = {}
    if all(later.after == earlier.origin for earlier, later in pairwise(deliveries)):
        results = await messenger.run(destination, deliveries)
        booked = {part.id: part for part in results if isinstance(part, Entry)}
    if missed := [delivery.origin for delivery in deliveries if delivery.origin not in booked]:
        booked |= await _relayed(destination, source, missed)
    return {
        delivery: booked[delivery.origin] for delivery in deliveries if delivery.origin in booked
    }


async def _relayed(destination: Shard, source: Shard, ids: list[str]) -> dict[str, Entry]:
    """Have the relay bring any of these entries that a shard lacks, and return their parts."""
    await relay.catch_up(source, destination, max(address_of(id).seq for id in ids))
    return await _parts(destination, ids)


async def _unless_failed(answer: _Answer) -> Entry | None:
    try:
        return await answer
    except Fault:
        return None


def _give_up(asked: list[list[_Answer]]) -> None:
    for answer in chain(*asked):
        if not answer.done():
            answer.set_result(None)


def _with_parts(entry: Entry, parts: Sequence[Entry | None]) -> Entry:
    """Return an entry with the lines of its parts. If one is missing, it is in transit."""
    if not all(parts):
        entry = replace(clearing.without_remote_balances(entry), in_transit=True)
    for part in filter(None, parts):
        entry = clearing.filled(entry, part)
    return replace(entry, follows=None)


def _others(shards: Sequence[Shard], entry: Entry) -> list[Shard]:
    return [shards[number] for number in set(entry.span.places.values())] if entry.span else []


async def _parts(shard: Shard, ids: list[str]) -> dict[str, Entry]:
    return {part.id: part for part in await shard.read(shard.lookups, records.parts_named, ids)}
