"""The writer's bounded queue. Bulk work has a lane of its own, so it cannot starve single posts."""

import asyncio
import dataclasses
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.access.shares import HOLDER, Holder, Shares
from bahi.domain.commands import Submission
from bahi.domain.decide import Decision, Rejection, Verdict
from bahi.domain.errors import Code, Fault
from bahi.ledger.read.records import Recalled
from bahi.telemetry import tracing
from bahi.telemetry.tracing import Passage

_BULK_REQUESTS = 20  # A submission with more is bulk work.
# A single post waits for the two batches ahead of it, so bulk work goes in slices.
_BATCH_REQUESTS = 500
_SHARED_BATCH_REQUESTS = 80  # While single posts are coming in too, and counting them.
_SHARED_SECONDS = 0.1  # After a single post, for how long more are expected.
_MOST_QUIET_TURNS = 32  # Of the event loop, with no arrival, before a batch is taken to be full.
_MOST_SINGLES = 2000  # More would wait too long to be of use, whatever the limit.


def is_bulk(submission: Submission) -> bool:
    """Return whether a submission is large enough to go in the bulk lane."""
    return len(submission.requests) > _BULK_REQUESTS


class WriterQueue(Protocol):
    """The way to a shard's writer, which may be in another of the server's processes."""

    def put(self, submission: Submission, *, urgent: bool = False) -> asyncio.Future[Decision]:
        """Queue a submission. Urgent work is the ledger's own, and never waits behind bulk work."""

    def offer(self, submission: Submission) -> asyncio.Future[Decision]:
        """Queue a submission, or refuse a caller that already has its share of the lane."""

    async def check_room(self, *, for_bulk: bool) -> None:
        """Refuse a caller that already has its share of the lane."""


@dataclass(slots=True)
class _Ticket:
    submission: Submission
    answer: asyncio.Future[Decision]
    lane: "_Lane"
    holder: Holder
    taken: int = 0  # How many of its requests the writer has had.
    verdicts: list[Verdict] = field(default_factory=list)
    recalled: Recalled = field(default_factory=dict)
    set_aside_at: int | None = None  # From this request on, it comes again on another ticket.
    passage: Passage | None = None  # If it is traced.


class Part(Struct, frozen=True):
    """A submission, or a run of the requests of one that is not atomic."""

    submission: Submission
    ticket: _Ticket
    start: int  # Its place among the submission's requests.

    @property
    def is_wanted(self) -> bool:
        """False once an earlier part has failed or is set aside, so none posts out of order."""
        set_aside_at = self.ticket.set_aside_at
        return not self.ticket.answer.done() and (set_aside_at is None or self.start < set_aside_at)

    def settle(self, outcome: Decision | Fault) -> None:
        """Take in this part's outcome, and answer the submission if that completes it."""
        ticket = self.ticket
        if ticket.answer.done():
            return
        if isinstance(outcome, list):
            ticket.verdicts += outcome
            if len(ticket.verdicts) == len(ticket.submission.requests):
                ticket.answer.set_result(ticket.verdicts)
        elif isinstance(outcome, Rejection):
            ticket.answer.set_result(outcome)
        elif not self.start:
            ticket.answer.set_exception(Fault(outcome.code, outcome.detail))
        else:
            detail = "the write failed after some items; send the same keys again"
            ticket.answer.set_exception(Fault(Code.OUTCOME_UNKNOWN, detail))


class _Lane:
    def __init__(self, limit: int) -> None:
        self.tickets: deque[_Ticket] = deque()
        self.shares = Shares(limit, "the writer's queue")  # In requests.

    @property
    def size(self) -> int:
        return self.shares.total

    def add(self, ticket: _Ticket) -> None:
        self.tickets.append(ticket)
        self.shares.add(ticket.holder, len(ticket.submission.requests) - ticket.taken)

    def take(self, room: int) -> list[Part]:
        parts = []
        while self.tickets and room > 0:
            ticket = self.tickets[0]
            whole, start = ticket.submission, ticket.taken
            part = whole
            if len(whole.requests) > _BULK_REQUESTS and not (whole.atomic or whole.routed):
                part = replace(whole, requests=whole.requests[start : start + room])
            parts.append(Part(part, ticket, start))
            if ticket.passage:
                ticket.passage.note_taken()
            ticket.taken += len(part.requests)
            room -= len(part.requests)
            self.shares.add(ticket.holder, -len(part.requests))
            if ticket.taken == len(whole.requests):
                self.tickets.popleft()
        return parts


class Inbox:
    """The submissions that wait for one shard's writer."""

    def __init__(self, shard_name: str, limit: int) -> None:
        self._shard_name = shard_name
        self._singles, self._bulk = _Lane(min(limit, _MOST_SINGLES)), _Lane(limit)
        self._arrival = asyncio.Event()
        self._shared_until = 0.0
        self._last_singles = 0
        self._aside: set[asyncio.Task[None]] = set()

    @property
    def size(self) -> int:
        """The number of requests that are waiting."""
        return self._singles.size + self._bulk.size

    @property
    def has_only_bulk(self) -> bool:
        """Whether bulk work is waiting, and no single posts are expected."""
        return bool(self._bulk.tickets) and time.monotonic() >= self._shared_until

    def put(self, submission: Submission, *, urgent: bool = False) -> asyncio.Future[Decision]:
        """Queue a submission. Urgent work is the ledger's own, and never waits behind bulk work."""
        return self._traced(submission, urgent=urgent, may_refuse=False)

    def offer(self, submission: Submission) -> asyncio.Future[Decision]:
        """Queue a submission, or refuse a caller that already has its share of the lane."""
        return self._traced(submission, urgent=False, may_refuse=True)

    async def check_room(self, *, for_bulk: bool) -> None:
        """Refuse a caller that already has its share of the lane."""
        lane = self._bulk if for_bulk else self._singles
        lane.shares.check_room(HOLDER.get())

    def accept(
        self,
        submission: Submission,
        holder: Holder,
        urgent: bool,
        may_refuse: bool,
        passage: Passage | None = None,
    ) -> asyncio.Future[Decision]:
        """Queue a holder's submission, from this process or from another."""
        lane = self._bulk if is_bulk(submission) and not urgent else self._singles
        if may_refuse:
            lane.shares.check_room(holder)
        answer: asyncio.Future[Decision] = asyncio.get_running_loop().create_future()
        self._add(_Ticket(submission, answer, lane, holder, passage=passage))
        return answer

    def _traced(
        self, submission: Submission, *, urgent: bool, may_refuse: bool
    ) -> asyncio.Future[Decision]:
        passage = tracing.new_passage()
        answer = self.accept(submission, HOLDER.get(), urgent, may_refuse, passage)
        if passage:
            tracing.follow(passage, answer, self._shard_name, len(submission.requests))
        return answer

    def set_aside(self, part: Part, recall: Callable[[], Awaitable[Recalled]]) -> None:
        """Have the rest of a submission wait for the archive, while others go on."""
        ticket = part.ticket
        if ticket.set_aside_at is not None:  # A later part went first, and must not overtake it.
            part.settle(Fault(Code.UNAVAILABLE, "it met pruning under way; nothing happened"))
            return
        ticket.set_aside_at = part.start

        async def come_again() -> None:
            try:
                recalled = {**ticket.recalled, **await recall()}
            except Fault as fault:
                part.settle(fault)
            else:
                rest = dataclasses.replace(
                    ticket, taken=part.start, recalled=recalled, set_aside_at=None
                )
                self._add(rest)

        task = asyncio.create_task(come_again())
        self._aside.add(task)
        task.add_done_callback(self._aside.discard)

    def _add(self, ticket: _Ticket) -> None:
        ticket.lane.add(ticket)
        self._arrival.set()

    async def let_fill(self) -> None:
        """Wait for work, and then for as long as the process's other tasks keep adding to it.

        Several shards' writers would otherwise spend a busy process's time on small commits. The
        more requests the last batch had, the more are expected, and after a lone one, none are.
        """
        await self._wait_for_work()
        seen, turns = 0, min(self._last_singles - 1, _MOST_QUIET_TURNS)
        while seen < self.size < _SHARED_BATCH_REQUESTS:
            seen = self.size
            for _ in range(turns):
                await asyncio.sleep(0)

    async def _wait_for_work(self) -> None:
        while not self._singles.tickets and not self._bulk.tickets:
            self._arrival.clear()
            await self._arrival.wait()

    async def take(self) -> list[Part]:
        """Take the next batch from whatever is waiting. A lone request is a batch of one."""
        await self._wait_for_work()
        singles = self._singles.take(_BATCH_REQUESTS)
        self._last_singles = len(singles)
        now = time.monotonic()
        if singles:
            self._shared_until = now + _SHARED_SECONDS
        room = _SHARED_BATCH_REQUESTS if now < self._shared_until else _BATCH_REQUESTS
        room -= sum(len(part.submission.requests) for part in singles)
        return singles + self._bulk.take(max(room, _BULK_REQUESTS))

    def take_all(self) -> list[Part]:
        """Empty the queue, and return what was in it."""
        return [part for lane in (self._singles, self._bulk) for part in lane.take(lane.size + 1)]
