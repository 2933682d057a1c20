"""The one write path. Whatever is waiting becomes one batch, and one commit:

1. Read the head, and the batch's keys, accounts and holds.
2. Decide, in pure Python.
3. Write every row and advance the head, in one statement that fails if the head has moved.
4. Answer, only once that has committed.

A server that writes alone needs two round trips. Once it finds that another has had a turn, it
locks the head before step 1, and so they queue. That is the only lock: there is no deadlock.
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

import asyncpg
import structlog

from bahi.books import loading, metrics, saving
from bahi.books.inbox import Inbox, Waiting
from bahi.domain.commands import Submission
from bahi.domain.decide import Decision, decide
from bahi.domain.errors import Code, Fault
from bahi.storage.connections import Connection, Pool

log = structlog.get_logger()

_LOST_THE_TURN = (asyncpg.SerializationError, asyncpg.LockNotAvailableError)
# Errors that one request may have caused, unlike those of a database that is away or stuck.
_REJECTED_ROWS = (asyncpg.IntegrityConstraintViolationError, asyncpg.DataError, asyncpg.RaiseError)


class Writer:
    def __init__(self, inbox: Inbox, pool: Pool, shard: int, zone: ZoneInfo) -> None:
        self._inbox = inbox
        self._pool = pool
        self._shard = shard
        self._zone = zone
        self._last_turn: int | None = None  # The last that was ours.
        self._contended = False
        self._in_doubt = False  # A commit has been sent, and not clearly answered.

    async def run(self) -> None:
        while True:
            await self._serve(await self._inbox.take())

    async def _serve(self, batch: list[Waiting]) -> None:
        self._in_doubt = False
        started = time.perf_counter()
        try:
            decisions = await self._write([waiting.submission for waiting in batch])
        except Exception as error:
            await self._fail(batch, error)
            return
        metrics.COMMIT_SECONDS.observe(time.perf_counter() - started)
        for waiting, decision in zip(batch, decisions, strict=True):
            waiting.settle(decision)

    async def _write(self, submissions: Sequence[Submission]) -> list[Decision]:
        async with self._pool.session() as connection:
            if not self._contended:
                with suppress(*_LOST_THE_TURN):
                    return await self._take_turn(connection, submissions)
            await connection.execute(loading.SQL["lock_head"])
            return await self._take_turn(connection, submissions)

    async def _take_turn(
        self, connection: Connection, submissions: Sequence[Submission]
    ) -> list[Decision]:
        loaded = await loading.load(connection, self._shard, self._zone, submissions)
        self._contended = self._last_turn not in (None, loaded.turn)
        draft = loaded.draft.copy()
        decisions = [decide(draft, submission) for submission in submissions]

        statement = saving.statement(loaded, draft)
        if connection.is_in_transaction():
            await connection.execute(*statement)
            statement = ("COMMIT",)
        await self._commit(connection, statement)
        self._last_turn = loaded.turn + 1
        metrics.count_commit(draft)
        return decisions

    async def _commit(self, connection: Connection, statement: tuple[Any, ...]) -> None:
        warnings = []

        def note_warning(_: object, message: object) -> None:
            warnings.append(str(message))

        connection.add_log_listener(note_warning)
        self._in_doubt = True
        try:
            await connection.execute(*statement)
        except asyncpg.PostgresError as error:
            # An ERROR means a rollback. A FATAL may have come after the commit.
            self._in_doubt = getattr(error, "severity_en", None) != "ERROR"
            raise
        finally:
            connection.remove_log_listener(note_warning)
        # A cancelled wait for the standby looks like success, but for this.
        if warnings:
            raise Fault(Code.OUTCOME_UNKNOWN, warnings[0])
        self._in_doubt = False

    async def _fail(self, batch: list[Waiting], error: Exception) -> None:
        if self._in_doubt:
            log.error("commit_in_doubt", cause=repr(error.__cause__ or error))
            fault = Fault(
                Code.OUTCOME_UNKNOWN,
                "the database did not confirm the commit; send the same key again to learn "
                "the outcome",
            )
        elif isinstance(error, Fault) and not isinstance(error.__cause__, _REJECTED_ROWS):
            fault = error
            # They would each wait as long for the same answer.
            batch = batch + self._inbox.take_all()
        elif len(batch) > 1:
            for waiting in batch:  # Alone, so that the one at fault sinks no other.
                await self._serve([waiting])
            return
        else:
            log.error("write_failed", exc_info=error)
            fault = Fault(Code.UNAVAILABLE, "the write failed and was logged; nothing happened")
        for waiting in batch:
            waiting.settle(fault)
