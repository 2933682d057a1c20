"""Runs every check on every row, for `bahi verify`. It only reads."""

import asyncio
from collections.abc import AsyncIterator
from typing import NamedTuple

from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks.reader import Bounds, Placed, Reader
from bahi.features.audit.checks.scans import SCANS, Scan
from bahi.features.audit.findings import Progress, silently

_STEPS_AT_ONCE = 2


class _Step(NamedTuple):
    reader: Reader
    scan: Scan
    low: int
    high: int
    worth: float  # As a number of records, for showing progress.


async def verify(
    auditor: Auditor, progress: Progress = silently, step: int = Reader.step
) -> AsyncIterator[tuple[Reader, Scan, Placed]]:
    """Yield every fault, warning and note as it is found. Progress is counted in records."""
    readers = [Reader(auditor, journal, step) for journal in await auditor.journals()]
    extents = {reader: await reader.bounds() for reader in readers}
    total, done = sum(extent.head - extent.pruned for extent in extents.values()), 0.0
    steps = _steps(extents)
    running: dict[asyncio.Future[list[Placed]], _Step] = {}
    try:
        while True:
            while len(running) < _STEPS_AT_ONCE and (taken := await anext(steps, None)):
                checking = taken.scan.check(taken.reader, taken.low, taken.high)
                running[asyncio.ensure_future(checking)] = taken
            if not running:
                return
            ended, _ = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for check in ended:
                taken = running.pop(check)
                for placed in check.result():
                    yield taken.reader, taken.scan, placed
                done += taken.worth
                progress(round(done), done / max(total, 1))
    finally:
        for check in running:
            check.cancel()
        await asyncio.gather(*running, return_exceptions=True)


async def _steps(extents: dict[Reader, Bounds]) -> AsyncIterator[_Step]:
    for reader, extent in extents.items():
        for scan in SCANS.values():
            low, last = 0, scan.last_place(extent)
            worth = (extent.head - extent.pruned) * scan.share / (last + 1)
            while low <= last:
                high = min(await scan.end_of_step(reader, low), last)
                yield _Step(reader, scan, low, high, worth * (high + 1 - low))
                low = high + 1
