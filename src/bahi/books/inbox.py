"""The writer's bounded queue. Bulk work has a lane of its own, so it cannot starve single posts."""

import asyncio
from collections import deque

from msgspec import Struct

from bahi.books import metrics
from bahi.domain.commands import Submission
from bahi.domain.decide import Decision
from bahi.domain.errors import Code, Fault

BATCH_REQUESTS = 2000  # The writer takes no more submissions once it has this many requests.
_BULK_REQUESTS = 20  # A submission with more is bulk work.


class Waiting(Struct, frozen=True):
    submission: Submission
    answer: asyncio.Future[Decision]

    def settle(self, outcome: Decision | Fault) -> None:
        if self.answer.done():
            return  # The caller has gone.
        if isinstance(outcome, Fault):
            self.answer.set_exception(Fault(outcome.code, outcome.detail))
        else:
            self.answer.set_result(outcome)


class Inbox:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._size = 0
        self._singles: deque[Waiting] = deque()
        self._bulk: deque[Waiting] = deque()
        self._arrival = asyncio.Event()
        metrics.QUEUED.set_function(lambda: self._size)

    def put(self, submission: Submission, *, urgent: bool = False) -> asyncio.Future[Decision]:
        """Urgent work is the ledger's own. It is never shed, and never waits behind bulk work."""
        size = len(submission.requests)
        if self._size and self._size + size > self._limit and not urgent:
            raise Fault(Code.OVERLOADED, "the writer's queue is full; nothing happened")
        waiting = Waiting(submission, asyncio.get_running_loop().create_future())
        (self._singles if urgent or size <= _BULK_REQUESTS else self._bulk).append(waiting)
        self._size += size
        self._arrival.set()
        return waiting.answer

    async def take(self) -> list[Waiting]:
        """Whatever is waiting, with no timer: a lone request is a batch of one."""
        while not self._singles and not self._bulk:
            self._arrival.clear()
            await self._arrival.wait()
        batch = []
        taken = 0
        while self._singles and taken < BATCH_REQUESTS:
            batch.append(self._singles.popleft())
            taken += len(batch[-1].submission.requests)
        if self._bulk:
            batch.append(self._bulk.popleft())
            taken += len(batch[-1].submission.requests)
        self._size -= taken
        return batch

    def take_all(self) -> list[Waiting]:
        everything = [*self._singles, *self._bulk]
        self._singles.clear()
        self._bulk.clear()
        self._size = 0
        return everything
