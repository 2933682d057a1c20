"""Checks the totals of groups against raw rows, and each level of them against the one below."""

import json
from collections import Counter

from bahi.features.audit.checks.reader import Placed, Reader, View
from bahi.features.audit.findings import Finding
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)

_COLUMNS = ("accounts", "debits", "credits", "pending_debits", "pending_credits")
_STEPS_IN_ONE = 100  # Among pruned records, where there are only totals to read.


async def end_of_step(reader: Reader, low: int) -> int:
    """Return the last record of a step that begins at `low`."""
    pruned = (await reader.bounds()).pruned
    return min(max(low, pruned), low + _STEPS_IN_ONE * reader.step) + reader.step


async def check_totals(reader: Reader, low: int, high: int) -> list[Placed]:
    """Check the cells whose blocks begin in a range of records. Place 0 is all that is pruned."""
    found = []
    async with reader.view() as view:
        editions = await view.fetch(SQL["editions"])
        for edition in editions:
            for truth in ("from_lines", "from_level_below"):
                sql = SQL["grouped"] + SQL[truth] + SQL["differences"]
                rows = await view.fetch(sql, low=low, high=high, **_parameters(edition))
                found += view.placed("totals", rows)
    if low == 0:
        for edition in editions:
            found += await _check_pruned(reader, edition["id"])
    return found


async def _check_pruned(reader: Reader, id: int) -> list[Placed]:
    """Compare an edition's sums over the pruned blocks with the accounts' checkpoints."""
    excess: Counter[tuple[str, ...]] = Counter()

    async def add(view: View, query: str, sign: int, **more: int) -> None:
        for row in await view.fetch(SQL["grouped"] + SQL[query], **parameters, **more):
            for column in _COLUMNS:
                excess[row["group_name"], row["type"], row["currency"], column] += (
                    sign * row[column]
                )

    async with reader.view() as view:
        edition = next((row for row in await view.fetch(SQL["editions"]) if row["id"] == id), None)
        if edition is None:
            return []
        pruned, parameters = view.pruned, _parameters(edition)
        await add(view, "pruned_cells", 1)
        await add(view, "rest_of_last_block", -1)
    for low in range(0, edition["last_old_account"] + 1, reader.step):
        async with reader.view() as view:
            if view.pruned != pruned:  # The checkpoints have moved on. The next round will tell.
                return []
            await add(view, "checkpoints", -1, low=low, high=low + reader.step - 1)

    wrong = min((key for key, amount in excess.items() if amount), default=None)
    if wrong is None:
        return []
    name, type, currency, column = wrong
    detail = (
        f"the total {column} of {name or 'other accounts'} ({type}, {currency}) "
        f"differ from the checkpoints of the pruned records"
    )
    return [Placed(0, Finding("totals", detail, reader.journal.name))]


def _parameters(edition: Row) -> dict[str, object]:
    return {**edition, "prefixes": json.dumps(dict.fromkeys(edition["prefixes"]))}
