"""Checks of a range of the journal, and of what is kept about its entries."""

from bahi.features.audit.checks.reader import Placed, Reader, View
from bahi.storage.postgres import queries

SQL = queries.load(__file__)
SEQUELS = queries.load(__file__, "follow_ups")
OWNERS = queries.load(__file__, "owners")

TRUE_HOLDS = "WITH " + SEQUELS["legs"] + SEQUELS["true_holds"]
TRUE_REFUNDS = "WITH " + SEQUELS["legs"] + SEQUELS["true_refunds"]

_CHECKS = {
    **SQL,
    "holds": TRUE_HOLDS + SEQUELS["holds"],
    "refunds": TRUE_REFUNDS + SEQUELS["refunds"],
    "managed": "WITH RECURSIVE " + SEQUELS["legs"] + OWNERS["managed"],
}


async def check_records(reader: Reader, low: int, high: int) -> list[Placed]:
    async with reader.view() as view:
        return await check_records_in(view, low, high)


async def check_records_in(view: View, low: int, high: int) -> list[Placed]:
    low, high = max(low, view.pruned + 1), min(high, view.head)
    found: list[Placed] = []
    if low <= high:
        for check, sql in _CHECKS.items():
            found += view.placed(check, await view.fetch(sql, low=low, high=high))
    return found
