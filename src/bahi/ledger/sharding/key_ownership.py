"""Keeping an idempotency key unique across shards.

At any time one shard owns a key, and only that one may use it. Ownership starts at the key's home,
which a hash chooses, and passes to the shard that is to decide the request. A used key stays where
it was used. An unused one passes on again, so a malformed request does not use up its key.
"""

import asyncio
from collections.abc import Collection, Mapping
from functools import lru_cache

from bahi.domain.errors import LedgerError
from bahi.domain.sharding.messages import KeyOwnership, PassKey
from bahi.domain.sharding.placement import key_homes
from bahi.ledger.books import Books
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import messenger
from bahi.storage.postgres import queries

SQL = queries.load(__file__, "peers")

_MOST_PASSES = 10  # In one attempt, if other requests keep taking the key away.


def homes_of(books: Books, key: str) -> list[int]:
    """Return the homes that a key has had as shards were added. The last is its present one."""
    return key_homes(key, *_keepers(books.shards))


@lru_cache(maxsize=16)
def _keepers(shards: tuple[Shard, ...]) -> tuple[list[int], list[int]]:
    """Return the shards that are homes of keys: the founders, and those that were added."""
    founders = [shard.number for shard in shards if shard.is_founder and not shard.reserved]
    added = [shard.number for shard in shards if not shard.is_founder and not shard.reserved]
    return founders, added


async def claim(
    books: Books, wanted: Mapping[str, int], *, confirm: bool, lasting: Collection[str | None] = ()
) -> dict[str, KeyOwnership]:
    """Pass each key to the shard that wants it, or find where the key was used.

    That shard checks its ownership again when it decides. It is asked beforehand (`confirm`) only
    if it may have lost the key since, which is rare. No retention forgets the `lasting` keys.
    """
    held = await _starts(books, list(wanted))
    asking = [key for key in wanted if confirm or held[key].shard != wanted[key]]
    for _ in range(_MOST_PASSES):
        if not (asking := [key for key in asking if not held[key].is_used]):
            break
        passes = [
            (
                books.shards[held[key].shard],
                PassKey(key, held[key].passes, wanted[key], key in lasting),
            )
            for key in asking
        ]
        answers = await messenger.run_everywhere(passes, len(books.shards))
        moved = []
        for key, answer in zip(asking, answers, strict=True):
            if isinstance(answer, LedgerError):
                raise answer
            assert isinstance(answer, KeyOwnership)
            if answer.shard != wanted[key] or (confirm and answer != held[key]):
                moved.append(key)
            held[key] = answer
        asking = moved
    return held


async def locate(books: Books, key: str) -> Shard:
    """Return the one shard on which a key can have been used."""
    return books.shards[0 if len(books.shards) == 1 else (await follow(books, key)).shard]


async def follow(books: Books, key: str) -> KeyOwnership:
    """Find which shard owns a key, without moving it."""
    held = (await _starts(books, [key]))[key]
    while not held.is_used:
        seen = await books.shards[held.shard].coalesced(_seen).get(key)
        if seen is None or (seen.passes <= held.passes and not seen.is_used):
            break
        held = seen
    return held


async def _starts(books: Books, keys: list[str]) -> dict[str, KeyOwnership]:
    """Return where each key's ownership starts: at an earlier home if one has seen the key."""

    async def consult(key: str, earlier: list[int]) -> None:
        for home in earlier:
            if seen := await books.shards[home].coalesced(_seen).get(key):
                held[key] = seen if seen.is_used else KeyOwnership(home)
                return

    homes = {key: homes_of(books, key) for key in keys}
    held = {key: KeyOwnership(homes[key][-1]) for key in keys}
    if moved := [key for key in keys if len(homes[key]) > 1]:
        await asyncio.gather(*(consult(key, homes[key][:-1]) for key in moved))
    return held


async def _seen(shard: Shard, keys: list[str]) -> dict[str, KeyOwnership]:
    rows = await shard.lookups.query(SQL["key_owners"], keys=keys)
    return {
        row["key"]: KeyOwnership(shard.number, is_used=True)
        if row["is_used"]
        else KeyOwnership(row["shard"], row["passes"])
        for row in rows
    }
