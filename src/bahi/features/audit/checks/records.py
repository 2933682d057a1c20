"""Checks a range of the journal, and the holds, refunds and keys that are kept for its entries."""

from bahi.features.audit.checks.reader import Placed, Reader, View
from bahi.storage.postgres import queries

SQL = queries.load(__file__)
FOLLOW_UPS = queries.load(__file__, "follow_ups")
OWNERS = queries.load(__file__, "owners")

TRUE_HOLDS = "WITH " + FOLLOW_UPS["legs"] + FOLLOW_UPS["true_holds"]
TRUE_REFUNDS = "WITH " + FOLLOW_UPS["legs"] + FOLLOW_UPS["true_refunds"]

_CHECKS = {
    **SQL,
    "holds": TRUE_HOLDS + FOLLOW_UPS["holds"],
    "refunds": TRUE_REFUNDS + FOLLOW_UPS["refunds"],
    "managed": "WITH RECURSIVE " + FOLLOW_UPS["legs"] + OWNERS["managed"],
}


async def check_records(reader: Reader, low: int, high: int) -> list[Placed]:
    """Check a range of records in a snapshot of its own."""
    async with reader.view() as view:
        return await check_records_in(view, low, high)


async def check_records_in(view: View, low: int, high: int) -> list[Placed]:
    """Check those records of a range that a snapshot has."""
    low, high = max(low, view.pruned + 1), min(high, view.head)
    found: list[Placed] = []
    if low <= high:
        for check, sql in _CHECKS.items():
            found += view.placed(check, await view.fetch(sql, low=low, high=high))
    return found
