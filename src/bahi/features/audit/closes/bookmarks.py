"""Keeps how far a close or a checklist has checked the seals, so that it can go on after a crash.

The seals are evidence against the database, so the database is not asked which of them to skip.
It holds only the name of a file in the data folder. A file that is lost or unreadable skips none.
"""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import UUID, uuid4

import msgspec

from bahi.domain.errors import Refusal
from bahi.features.audit.closes.drafts import FOLDER
from bahi.features.audit.vault_access import in_thread
from bahi.workflow.long_requests import Run

_VALID_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Bookmark:
    """The last seal of each shard up to which one check has found all sound. Every call blocks."""

    path: Path

    def read(self) -> dict[int, int]:
        """Return the seals' numbers by shard."""
        with suppress(OSError, msgspec.DecodeError):
            if time.time() - self.path.stat().st_mtime < _VALID_SECONDS:
                return msgspec.json.decode(self.path.read_bytes(), type=dict[int, int])
        return {}

    def write(self, passed: dict[int, int]) -> None:
        """Move the bookmark on."""
        with suppress(OSError):
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            self.path.write_bytes(msgspec.json.encode(passed))

    def remove(self) -> None:
        """Remove the bookmark, if there is one."""
        with suppress(OSError):
            self.path.unlink()


@asynccontextmanager
async def bookmark_of(run: Run, data: Path) -> AsyncIterator[Bookmark]:
    """Yield a run's bookmark, and remove it unless the run is cut short."""
    run.position = run.resumed(UUID) or uuid4()
    bookmark = Bookmark(data / FOLDER / f"{run.position}.seals")
    try:
        yield bookmark
    except Refusal:
        await in_thread(bookmark.remove)
        raise
    await in_thread(bookmark.remove)
