"""Checks each new record once, and stores what any scheduled check has found.

New lines are added to the checks' own count of each account. Where that differs from the account's
row, it is only a suspicion: nothing is a finding until the account is counted from its raw rows.
"""

from collections.abc import Sequence, Set
from dataclasses import replace

import asyncpg

from bahi.features.audit.checks import accounts, records
from bahi.features.audit.checks.reader import SQL as READER
from bahi.features.audit.checks.reader import Placed, Reader, View
from bahi.features.audit.checks.scans import ACCOUNTS, RECORDS, Scan
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

_PIECES = "from_recounts every_line lines_of_any recount remember compared suspects"
_COUNT_ON = "".join(accounts.COUNTERS[piece] for piece in _PIECES.split())
_MOST_STORED = 1000  # In one step, so that a ruined table does not flood the feed.


async def check_next(reader: Reader) -> int:
    """Check the next records, and return the last that is checked.

    The cursor moves only once each suspect has been counted and its findings are stored. So
    whoever sees a record as checked sees its faults too, even after a crash.
    """
    is_sound: dict[int, bool] = {}  # By the id of each suspect that has been counted.
    while True:
        through, suspects = await _try_step(reader, is_sound.keys())
        if not suspects:
            break
        for id in suspects:
            is_sound[id] = not await check_and_store(replace(reader, rest=0), ACCOUNTS, id, id)
    for id in filter(is_sound.get, is_sound):
        await recount(reader, id)  # It was the checks' own count that was wrong.
    return through


async def _try_step(reader: Reader, counted: Set[int]) -> tuple[int, set[int]]:
    """Return where a step ends, and its suspects. It is undone if there are any left to count."""
    async with reader.view(remembers=True) as view:
        after = await _take_cursor(view)
        if after is None:
            return 0, set()
        if after < view.pruned:
            await view.connection.execute(SQL["skip_pruned"])
            after = view.pruned
        through = min(after + reader.step, view.head)
        rows = await view.fetch(_COUNT_ON, after=after, through=through)
        rows = await view.fetch(SQL["without_findings"], ids=[id for [id] in rows])
        if suspects := {id for [id] in rows if id not in counted}:
            await view.connection.execute("ROLLBACK AND CHAIN")
            return through, suspects
        if found := await records.check_records_in(view, after + 1, through):
            await _store_findings(view, RECORDS, found)
        await view.fetch(SQL["move_cursor"], through=through)
    return through, set()


async def check_and_store(reader: Reader, scan: Scan, low: int, high: int) -> list[Placed]:
    """Run a scan over a range, and replace the stored findings of that range with its own."""
    found = [
        placed for placed in await scan.check(reader, low, high) if placed.finding.level != "note"
    ]
    async with reader.journal.rows.session() as connection:
        await connection.execute("BEGIN;" + READER["own_tables"])
        view = await reader.view_on(connection)
        places = [placed.place for placed in found]
        names = [placed.finding.check for placed in found]
        await view.fetch(
            SQL["forget"], scan=scan.name, low=low, high=high, places=places, names=names
        )
        if found:
            await _store_findings(view, scan, found)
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
    """Lock and return the last checked record, or None if it has moved since the snapshot."""
    try:
        return int(await view.connection.fetchval(SQL["take_cursor"]))
    except asyncpg.SerializationError:
        return None


async def _store_findings(view: View, scan: Scan, found: Sequence[Placed]) -> None:
    firsts = {
        (placed.place, placed.finding.check): placed for placed in reversed(found[:_MOST_STORED])
    }
    findings = [placed.finding for placed in firsts.values()]
    await view.fetch(
        SQL["note"],
        scan=scan.name,
        places=[place for place, _ in firsts],
        names=[finding.check for finding in findings],
        levels=[finding.level for finding in findings],
        details=[finding.detail for finding in findings],
        seqs=[finding.seq for finding in findings],
        accounts=[finding.account for finding in findings],
        open_since=[placed.open_since for placed in firsts.values()],
    )
