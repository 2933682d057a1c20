"""Every check, on every row, from raw rows alone. It only reads."""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks.reader import Bounds, Placed, Reader
from bahi.features.audit.checks.scans import PATROLS, Patrol
from bahi.features.audit.findings import Progress, silently

_STEPS_AT_ONCE = 2


class _Step(NamedTuple):
    reader: Reader
    patrol: Patrol
    low: int
    high: int
    worth: float  # As a number of records, for showing progress.


async def verify(
    auditor: Auditor, progress: Progress = silently, step: int = Reader.step
) -> AsyncIterator[tuple[Reader, Patrol, Placed]]:
    """All that is wrong or worth a note, as it is found. Progress is in records."""
    readers = [Reader(auditor, journal, step) for journal in await auditor.journals()]
    extents = {reader: await reader.bounds() for reader in readers}
    total, done = sum(it.head - it.pruned for it in extents.values()), 0.0
    steps = _steps(extents)
    running: dict[asyncio.Future[list[Placed]], _Step] = {}
    try:
        while True:
            while len(running) < _STEPS_AT_ONCE and (it := await anext(steps, None)):
                running[asyncio.ensure_future(it.patrol.check(it.reader, it.low, it.high))] = it
            if not running:
                return
            ended, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for check in ended:
                taken = running.pop(check)
                for placed in check.result():
                    yield taken.reader, taken.patrol, placed
                done += taken.worth
                progress(round(done), done / max(total, 1))
    finally:
        for check in running:
            check.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def _steps(extents: dict[Reader, Bounds]) -> AsyncIterator[_Step]:
    for reader, extent in extents.items():
        for patrol in PATROLS.values():
            low, last = 0, patrol.last_place(extent)
            worth = (extent.head - extent.pruned) * patrol.share / (last + 1)
            while low <= last:
                high = min(await patrol.end_of_step(reader, low), last)
                yield _Step(reader, patrol, low, high, worth * (high + 1 - low))
                low = high + 1
