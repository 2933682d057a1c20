"""A semaphore at which one caller's backlog does not make the other callers wait."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bahi.domain.access.shares import HOLDER, Holder


class FairSemaphore:
    """Gives a free place to the waiting holder that has the fewest, and to equals in turn.

    One spare place is kept for a holder that has none, since the others may be taken for minutes.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._taken = 0
        self._held: Counter[Holder] = Counter()
        self._waiting: dict[Holder, deque[asyncio.Future[None]]] = {}

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        """Hold a place for the current caller."""
        holder = HOLDER.get()
        await self.acquire(holder)
        try:
            yield
        finally:
            self.release(holder)

    async def acquire(self, holder: Holder) -> None:
        """Wait for a place, and take it."""
        if self._has_place_for(holder):
            self._take(holder)
            return
        granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(holder, deque()).append(granted)
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self.release(holder)
            raise

    def release(self, holder: Holder) -> None:
        """Give a place back."""
        self._taken -= 1
        self._held[holder] -= 1
        if not self._held[holder]:
            del self._held[holder]
        self._wake()

    def _has_place_for(self, holder: Holder) -> bool:
        return self._taken < self._size + (holder not in self._held)

    def _take(self, holder: Holder) -> None:
        self._taken += 1
        self._held[holder] += 1

    def _wake(self) -> None:
        while self._waiting:
            holder = min(self._waiting, key=self._held.__getitem__)
            if not self._has_place_for(holder):
                return
            queue = self._waiting.pop(holder)
            granted = queue.popleft()
            if queue:
                self._waiting[holder] = queue  # Now behind its equals.
            if not granted.cancelled():
                self._take(holder)
                granted.set_result(None)
