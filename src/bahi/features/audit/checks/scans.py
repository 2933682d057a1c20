"""Lists every check as a scan, which walks one kind of a shard's rows in numbered steps."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from bahi.features.audit.checks import accounts, clearing, records, seals, shards, totals
from bahi.features.audit.checks.reader import Bounds, Placed, Reader


@dataclass(frozen=True)
class Scan:
    """A check that runs over ranges of places, such as record numbers or account ids.

    A round runs from 0 to what was the last place when it began, so that it always ends.
    """

    name: str
    check: Callable[[Reader, int, int], Awaitable[list[Placed]]]
    last_place: Callable[[Bounds], int]
    end_of_step: Callable[[Reader, int], Awaitable[int]]
    share: float = 0  # Its rough share of the time that all scans take.


async def _by_records(reader: Reader, low: int) -> int:
    return max(low, (await reader.bounds()).pruned) + reader.step


async def _by_ids(reader: Reader, low: int) -> int:
    return low + 10 * reader.step


async def _by_digests(reader: Reader, low: int) -> int:
    return low + shards.LAST_KEY_PLACE // ((await reader.bounds()).head // reader.step + 1)


def _at_once(name: str, check: Callable[[Reader], Awaitable[list[Placed]]]) -> Scan:
    return Scan(name, lambda reader, low, high: check(reader), lambda _: 0, _by_ids)


HEAD = _at_once("head", shards.check_head)
RECORDS = Scan("records", records.check_records, lambda bounds: bounds.head, _by_records, 0.35)
ACCOUNTS = Scan(
    "accounts",
    accounts.check_accounts,
    lambda bounds: bounds.last_account,
    accounts.end_of_slice,
    0.35,
)

SCANS = {
    scan.name: scan
    for scan in (
        HEAD,
        RECORDS,
        ACCOUNTS,
        Scan("totals", totals.check_totals, lambda bounds: bounds.head, totals.end_of_step, 0.1),
        _at_once("currencies", shards.check_currencies),
        Scan("keys", shards.check_keys, lambda _: shards.LAST_KEY_PLACE, _by_digests, 0.1),
        Scan("arrivals", shards.check_arrivals, lambda bounds: bounds.head, _by_records, 0.05),
        _at_once("transit", shards.check_transit),
        Scan(
            "clearing", clearing.check_clearing, lambda bounds: bounds.last_account, _by_ids, 0.05
        ),
    )
}

CHAIN = _at_once("chain", seals.check_chain)
SEALS = Scan(
    "seals", seals.check_sealed_records, lambda bounds: bounds.last_seal, seals.end_of_step
)

_PRUNED_ITEMS = _at_once("pruned items", clearing.read_back_items)

# `bahi verify` only reads, and checks the seals apart, against the public key that it is given.
SCHEDULED = {scan.name: scan for scan in (CHAIN, _PRUNED_ITEMS, *SCANS.values(), SEALS)}
