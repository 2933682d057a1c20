"""The one write path. Whatever is waiting becomes one batch, and one commit:

1. Gather the head and the batch's accounts from the cache, and read only what that lacks.
2. Decide, in pure Python.
3. Write every row and advance the head, in one statement. It fails if the head has moved, if a key
   that was taken to be new is not, or if the estimate of the time was wrong.
4. Answer, only once that has committed.

Steps 1 and 2 make a plan. A server that writes alone makes it without a lock, and under bulk load
while the batch before is still in step 3. A plan that turns out to be stale is thrown away, and
made again from the database with the head locked; so is every plan while other servers are writing.
That is the only lock, so there is no deadlock.
"""

import asyncio
import time
from collections import deque
from contextlib import suppress
from functools import partial
from itertools import chain
from zoneinfo import ZoneInfo

import asyncpg
import structlog

from bahi.domain.effects import ADVICE
from bahi.domain.errors import Code, Fault
from bahi.ledger import clock
from bahi.ledger.archive.reader import Archive
from bahi.ledger.read.records import Archived
from bahi.ledger.write import load
from bahi.ledger.write.inbox import Inbox, Part
from bahi.ledger.write.planner import Plan, Planner
from bahi.storage.postgres import commits
from bahi.storage.postgres.connections import Connection, Pool
from bahi.telemetry import metrics

log = structlog.get_logger()

_STALE_PLAN = (
    asyncpg.SerializationError,
    asyncpg.LockNotAvailableError,
    asyncpg.UniqueViolationError,  # Of a key that was taken to be new.
)
# A server that says it is not ready gets no writes, so a failure must also be forgotten unaided.
_FAILURE_SECONDS = 5
_BUGS_TO_FAIL = 10
# Deciding holds up the event loop, which must first send a statement larger than a socket's buffer.
_SENDING_SECONDS = 0.001


class Writer:
    """The task that decides and commits every write to one shard from this server."""

    def __init__(
        self,
        inbox: Inbox,
        pool: Pool,
        archive: Archive,
        shard: int,
        shard_name: str,
        zone: ZoneInfo,
        standby: commits.Replicated | None,
    ) -> None:
        self._inbox = inbox
        self._pool = pool
        self._archive = archive
        self._shard_name = shard_name
        self._standby = standby  # None: none is required.
        self._planner = Planner(shard, zone, require_standby=bool(standby))
        self._cache = self._planner.cache
        self._last_version: int | None = None  # The head's, after our last commit.
        self._contended = False
        self._taken: deque[list[Part]] = deque(maxlen=2)  # One being written, and one decided.
        self._failure: tuple[float, Fault] | None = None  # Since the last record was written.
        self._bugs_in_a_row = 0

    @property
    def recent_failure(self) -> Fault | None:
        """Why a write failed in the last few seconds, if no record has been written since."""
        if self._failure and time.monotonic() - self._failure[0] < _FAILURE_SECONDS:
            return self._failure[1]
        return None

    async def run(self) -> None:
        """Write batches for ever. If this raises, it has answered all that it took."""
        try:
            while True:
                await self._serve_waiting()
        finally:
            fault = Fault(Code.OUTCOME_UNKNOWN, f"the writer was interrupted; {ADVICE}")
            self._note_bug(fault)
            for part in chain(*self._taken):
                part.settle(fault)

    async def _serve_waiting(self) -> None:
        if self._cache.head and self._cache.head.shards > 1:
            await self._inbox.let_fill()
        batch, plan = await self._next(after=None)
        # A batch that is decided ahead would be one more for a single post to wait behind. And
        # among several shards, the other writers fill the wait for a commit.
        while plan and plan.draft.shards == 1 and self._inbox.has_only_bulk:
            async with asyncio.TaskGroup() as tasks:
                planning = tasks.create_task(self._next(after=plan))
                is_written = await self._serve(batch, plan) is plan
            batch, next_plan = planning.result()
            plan = next_plan if is_written else None
        await self._serve(batch, plan)
        self._taken.clear()

    async def _next(self, after: Plan | None) -> tuple[list[Part], Plan | None]:
        """Take the next batch, and plan it if that can be done without the lock."""
        if after:
            await asyncio.sleep(_SENDING_SECONDS)
        batch = [part for part in await self._inbox.take() if part.is_wanted]
        self._taken.append(batch)
        if self._contended or not batch:
            return batch, None
        try:
            return batch, await self._planner.plan(self._pool, batch, after)
        except Archived:
            return batch, None  # Parts are set aside only under the lock, and so in their order.
        except Exception as error:
            if isinstance(error, Fault) and error.code is not Code.INTERNAL_ERROR:
                self._fail_everything(batch, error)
                return [], None
            return batch, None  # It will be raised again under the lock, and dealt with there.

    async def _plan_under_lock(self, connection: Connection, batch: list[Part]) -> Plan:
        """Plan a batch, after taking out the parts that must wait for the archive."""
        while True:
            with suppress(Archived):
                return await self._planner.plan_under_lock(connection, batch)
            for part, seqs in await self._planner.needing_archive(connection, batch):
                self._inbox.set_aside(part, partial(self._archive.recall, seqs))
            batch[:] = [part for part in batch if part.is_wanted]

    async def _serve(self, batch: list[Part], plan: Plan | None) -> Plan | None:
        """Write and answer a batch. Return the plan that was committed, if one was."""
        if plan is None and not (batch := [part for part in batch if part.is_wanted]):
            return None
        started = time.perf_counter()
        try:
            async with self._pool.session() as connection:
                plan = await self._write(connection, batch, plan)
        except Exception as error:
            self._cache.clear()
            await self._fail(batch, error)
            return None
        self._note_commit(plan)
        metrics.count_commit(self._shard_name, plan.draft, time.perf_counter() - started)
        for part, decision in zip(batch, plan.decisions, strict=True):
            part.settle(decision)
        return plan

    async def _write(self, connection: Connection, batch: list[Part], plan: Plan | None) -> Plan:
        require_standby = bool(self._standby)
        if plan:
            with suppress(*_STALE_PLAN):
                asked = clock.elapsed()
                [[now]] = await commits.commit(
                    connection, *plan.statement, require_standby=require_standby
                )
                self._planner.note_time(clock.reading_of(now, asked))
                self._count("cache" if plan.loaded.is_from_cache else "database")
                return plan
        if require_standby:
            await commits.check_standby(connection)
        await _lock_head(connection)
        plan = await self._plan_under_lock(connection, batch)
        await connection.execute(*plan.statement)
        await commits.commit(connection, "COMMIT", require_standby=require_standby)
        self._count("lock")
        return plan

    def _count(self, decided_from: str) -> None:
        metrics.BATCHES.labels(self._shard_name, decided_from).inc()

    def _note_commit(self, plan: Plan) -> None:
        head = plan.loaded.head
        self._contended = self._last_version not in (None, head.version)
        self._last_version = head.version + 1
        if self._contended:
            self._cache.clear()  # The other writer would spoil it before it was used.
        else:
            self._cache.remember(head, plan.loaded.peers, plan.draft)
        if plan.draft.new_records:
            self._failure, self._bugs_in_a_row = None, 0
        if self._standby:
            self._standby.note(self._last_version)

    async def _fail(self, batch: list[Part], error: Exception) -> None:
        if isinstance(error, Fault) and error.code is Code.OUTCOME_UNKNOWN:
            log.error("commit_in_doubt", cause=repr(error.__cause__ or error))
            self._note_failure(error)
            for part in batch:
                part.settle(error)
        elif isinstance(error, Fault) and error.code is not Code.INTERNAL_ERROR:
            self._fail_everything(batch, error)
        elif len(batch) > 1:
            for part in batch:  # Alone, so that the one at fault sinks no other.
                await self._serve([part], None)
        else:
            log.error("write_failed", exc_info=error)
            detail = "the write failed, and the server logged why; nothing happened"
            self._note_bug(Fault(Code.INTERNAL_ERROR, detail))
            batch[0].settle(Fault(Code.INTERNAL_ERROR, detail))

    def _note_bug(self, fault: Fault) -> None:
        """Count a failed write. Only a run of them, and not one bad request, is a failure."""
        self._bugs_in_a_row += 1
        if self._bugs_in_a_row >= _BUGS_TO_FAIL:
            self._note_failure(fault)

    def _note_failure(self, fault: Fault) -> None:
        self._failure = time.monotonic(), Fault(*fault.args)  # A copy, which has no traceback.

    def _fail_everything(self, batch: list[Part], fault: Fault) -> None:
        self._note_failure(fault)
        # Those still in the queue would each wait as long for the same answer.
        for part in batch + self._inbox.take_all():
            part.settle(fault)


async def _lock_head(connection: Connection) -> None:
    while True:
        try:
            await connection.execute(load.SQL["lock_head"])
            return
        except asyncpg.LockNotAvailableError:
            await connection.execute(load.SQL["evict_frozen_holder"])
