"""Chooses the shard of an idempotency key or a new owner. The rule for keys is a stored format."""

from collections.abc import Sequence
from hashlib import sha512

MAX_SHARDS = 64


def key_homes(key: str, founders: Sequence[int], added: Sequence[int]) -> list[int]:
    """Return every home that a key has had, the present one last.

    Each added shard takes an equal share of the keys from the others, and no other key moves.
    """
    rest, choice = divmod(_hash_of(key), len(founders))
    homes = [founders[choice]]
    for count, shard in enumerate(added, start=len(founders) + 1):
        rest, choice = divmod(rest, count)
        if choice == 0:
            homes.append(shard)
    return homes


def owner_shard(owner: str, shards: Sequence[int]) -> int:
    """Return the shard on which a new owner's accounts are opened."""
    return shards[_hash_of(owner) % len(shards)]


def _hash_of(text: str) -> int:
    return int.from_bytes(sha512(text.encode()).digest())
