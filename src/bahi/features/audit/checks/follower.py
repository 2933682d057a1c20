"""Checking each record once as it comes, and remembering what any scheduled check has found.

New lines are added to the checks' own count of each account. Where that differs from the account's
row, it is only a suspicion: nothing is a finding until the account is counted from its raw rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import asyncpg

from bahi.features.audit.checks import accounts, records
from bahi.features.audit.checks.reader import SQL as READING
from bahi.features.audit.checks.reader import Placed, Reader, View
from bahi.features.audit.checks.scans import ACCOUNTS, RECORDS, Patrol
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

_PIECES = "from_recounts every_line lines_of_any recount remember compared suspects"
_COUNT_ON = "".join(accounts.COUNTERS[piece] for piece in _PIECES.split())
_MOST_NOTED = 1000  # In one step, so that a ruined table does not flood the feed.


async def check_next(reader: Reader) -> int:
    """Check the next records, and return the last that is checked."""
    async with reader.view(remembers=True) as view:
        after = await _take_cursor(view)
        if after is None:
            return 0
        if after < view.pruned:
            await view.connection.execute(SQL["skip_pruned"])
            after = view.pruned
        through = min(after + reader.step, view.head)
        found = await records.check_records_in(view, after + 1, through)
        suspects = await view.fetch(_COUNT_ON, after=after, through=through)
        suspects = await view.fetch(SQL["without_findings"], ids=[id for [id] in suspects])
        await view.fetch(SQL["move_cursor"], through=through)
        if found:
            await _note(view, RECORDS, found)
    for [id] in suspects:
        if not await look_at(replace(reader, rest=0), ACCOUNTS, id, id):
            await recount(reader, id)
    return through


async def look_at(reader: Reader, patrol: Patrol, low: int, high: int) -> list[Placed]:
    """Check some places, and remember what is wrong with them in place of what was."""
    found = [it for it in await patrol.check(reader, low, high) if it.finding.level != "note"]
    async with reader.journal.rows.session() as connection:
        await connection.execute("BEGIN;" + READING["own_tables"])
        view = await reader.view_on(connection)
        places, names = [it.place for it in found], [it.finding.check for it in found]
        await view.fetch(
            SQL["forget"], patrol=patrol.name, low=low, high=high, places=places, names=names
        )
        if found:
            await _note(view, patrol, found)
        await connection.execute("COMMIT")
    return found


async def recount(reader: Reader, id: int) -> None:
    """Replace the checks' own count of an account with one from its raw rows."""
    [[checked, _]] = await reader.journal.rows.fetch(SQL["cursor"])
    count = await accounts.count_ahead(reader, id, id, goal=checked)
    async with reader.view(remembers=True) as view:
        through = await _take_cursor(view)
        if through is not None and through >= view.pruned:
            await count.finish(view, through, "remember", "carry")


async def _take_cursor(view: View) -> int | None:
    """None if another has moved it since the snapshot."""
    try:
        return int(await view.connection.fetchval(SQL["take_cursor"]))
    except asyncpg.SerializationError:
        return None


async def _note(view: View, patrol: Patrol, found: Sequence[Placed]) -> None:
    firsts = {(it.place, it.finding.check): it for it in reversed(found[:_MOST_NOTED])}
    findings = [it.finding for it in firsts.values()]
    await view.fetch(
        SQL["note"],
        patrol=patrol.name,
        places=[place for place, _ in firsts],
        names=[it.check for it in findings],
        levels=[it.level for it in findings],
        details=[it.detail for it in findings],
        seqs=[it.seq for it in findings],
        accounts=[it.account for it in findings],
        open_since=[it.open_since for it in firsts.values()],
    )
