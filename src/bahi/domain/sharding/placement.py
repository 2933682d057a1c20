"""Which shard a key or a new owner falls to. The rule for keys is a stored format."""

from collections.abc import Sequence
from hashlib import sha512

MAX_SHARDS = 64


def key_homes(key: str, founders: Sequence[int], added: Sequence[int]) -> list[int]:
    """Every home that a key has had, the present one last.

    Each added shard takes an equal share of the keys from the others, and no other key moves.
    """
    lots, lot = divmod(_lots(key), len(founders))
    homes = [founders[lot]]
    for count, shard in enumerate(added, start=len(founders) + 1):
        lots, lot = divmod(lots, count)
        if lot == 0:
            homes.append(shard)
    return homes


def owner_shard(owner: str, shards: Sequence[int]) -> int:
    return shards[_lots(owner) % len(shards)]


def _lots(text: str) -> int:
    return int.from_bytes(sha512(text.encode()).digest())
