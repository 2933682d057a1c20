"""Every check, on every row, from raw rows alone. It only reads."""

from collections.abc import AsyncIterator

from bahi.audit.auditor import Auditor
from bahi.audit.checks.patrols import PATROLS, Patrol
from bahi.audit.checks.reading import Placed, Reader
from bahi.audit.findings import Progress, silently


async def verify(
    auditor: Auditor, progress: Progress = silently, step: int = Reader.step
) -> AsyncIterator[tuple[Reader, Patrol, Placed]]:
    """All that is wrong or worth a note, as it is found. Progress is in records."""
    readers = [Reader(auditor, journal, step) for journal in await auditor.journals()]
    extents = [await reader.bounds() for reader in readers]
    total, done = sum(it.head - it.pruned for it in extents), 0.0
    for reader, extent in zip(readers, extents, strict=True):
        for patrol in PATROLS.values():
            low, last = 0, patrol.last_place(extent)
            while low <= last:
                high = min(await patrol.end_of_step(reader, low), last)
                for placed in await patrol.check(reader, low, high):
                    yield reader, patrol, placed
                done += (extent.head - extent.pruned) * patrol.share * (high + 1 - low) / (last + 1)
                progress(round(done), done / max(total, 1))
                low = high + 1
