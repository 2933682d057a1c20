"""Every check, as patrols: each walks a shard's rows of one kind, by places that are numbers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bahi.features.audit.checks import accounts, clearing, records, seals, shards
from bahi.features.audit.checks.reader import Bounds, Placed, Reader


@dataclass(frozen=True)
class Patrol:
    """A round runs from 0 to what was the last place when it began, so that it ends."""

    name: str
    check: Callable[[Reader, int, int], Awaitable[list[Placed]]]
    last_place: Callable[[Bounds], int]
    end_of_step: Callable[[Reader, int], Awaitable[int]]
    share: float = 0  # Roughly, of the time that all of them take.


async def _by_records(reader: Reader, low: int) -> int:
    return max(low, (await reader.bounds()).pruned) + reader.step


async def _by_ids(reader: Reader, low: int) -> int:
    return low + 10 * reader.step


async def _by_digests(reader: Reader, low: int) -> int:
    return low + shards.LAST_KEY_PLACE // ((await reader.bounds()).head // reader.step + 1)


def _at_once(name: str, check: Callable[[Reader], Awaitable[list[Placed]]]) -> Patrol:
    return Patrol(name, lambda reader, low, high: check(reader), lambda _: 0, _by_ids)


HEAD = _at_once("head", shards.check_head)
RECORDS = Patrol("records", records.check_records, lambda it: it.head, _by_records, 0.35)
ACCOUNTS = Patrol(
    "accounts", accounts.check_accounts, lambda it: it.last_account, accounts.end_of_slice, 0.45
)

PATROLS = {
    patrol.name: patrol
    for patrol in (
        HEAD,
        RECORDS,
        ACCOUNTS,
        _at_once("currencies", shards.check_currencies),
        Patrol("keys", shards.check_keys, lambda _: shards.LAST_KEY_PLACE, _by_digests, 0.1),
        Patrol("arrivals", shards.check_arrivals, lambda it: it.head, _by_records, 0.05),
        _at_once("transit", shards.check_transit),
        Patrol("clearing", clearing.check_clearing, lambda it: it.last_account, _by_ids, 0.05),
    )
}

CHAIN = _at_once("chain", seals.check_chain)
SEALS = Patrol(
    "seals", seals.check_sealed_records, lambda bounds: bounds.last_seal, seals.end_of_step
)

_PRUNED_ITEMS = _at_once("pruned items", clearing.read_back_items)

# `bahi verify` only reads, and checks the seals apart, against the public key that it is given.
SCHEDULED = {patrol.name: patrol for patrol in (CHAIN, _PRUNED_ITEMS, *PATROLS.values(), SEALS)}
