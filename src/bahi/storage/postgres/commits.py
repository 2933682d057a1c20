"""Commits that are known to be as durable as the server was told to make them.

When a wait for the standby is cancelled, or the primary restarts, a commit's rows show although
the standby lacks them. A later commit that succeeds proves that all before it are replicated.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any
from zlib import crc32

import asyncpg

from bahi.domain import effects
from bahi.domain.errors import Code, Fault
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import DATABASE_ERRORS, Connection, Pool, Row

SQL = queries.load(__file__)

LANES = 16  # How many writes can commit at once, and so be stuck waiting for an absent standby.


async def check_standby(connection: Connection) -> None:
    """Raise `unavailable` unless the database has a synchronous standby."""
    if not await connection.fetchval(SQL["has_standby"]):
        raise Fault(Code.UNAVAILABLE, "the database has no synchronous standby; nothing happened")


async def commit(connection: Connection, *statement: Any, require_standby: bool) -> list[Row]:
    """Send a statement that commits. Only success or a clear rollback leaves it out of doubt."""
    connection.in_doubt = True
    try:
        rows = await _replicated(connection, *statement, require_standby=require_standby)
    except asyncpg.PostgresError as error:
        # An ERROR means a rollback. A FATAL may have come after the commit.
        connection.in_doubt = getattr(error, "severity_en", None) != "ERROR"
        raise
    connection.in_doubt = False
    return rows


async def _replicated(connection: Connection, *statement: Any, require_standby: bool) -> list[Row]:
    connection.warning = None
    rows = await connection.fetch(*statement)
    # A cancelled wait for the standby looks like success, but for this.
    if connection.warning:
        raise Fault(Code.OUTCOME_UNKNOWN, f"{connection.warning}; {effects.ADVICE}")
    # So does one that ended because the setting was emptied, and that gives no warning.
    if require_standby:
        with suppress(*DATABASE_ERRORS):  # None of them would mean that the commit failed.
            if await connection.fetchval(SQL["waits_for_standby"]):
                return rows
        detail = f"the synchronous standby may have been dropped; {effects.ADVICE}"
        raise Fault(Code.OUTCOME_UNKNOWN, detail)
    return rows


async def write(
    pool: Pool,
    *statement: Any,
    require_standby: bool,
    subject: str | None = None,
    check: Callable[[Connection], Awaitable[object]] | None = None,
) -> list[Row]:
    """Commit one statement. Even if it changes nothing, it waits for the standby.

    It runs alone: it sees all that earlier writes did, and no other runs until it has committed.
    With a `subject`, it runs beside the writes for other subjects, so it must rely on none of them.
    `check` runs first, in the same transaction, and may stop it.
    """
    with effects.current():
        async with pool.session() as connection:
            if require_standby:
                await check_standby(connection)
            await connection.execute(f"BEGIN; {_barrier_for(subject)}")
            if check:
                await check(connection)
            rows = await connection.fetch(*statement)
            await commit(connection, "COMMIT", require_standby=require_standby)
            return rows


def _barrier_for(subject: str | None) -> str:
    if subject is None:
        return SQL["barrier_alone"]
    return SQL["barrier_in_lane"].replace("{lane}", str(crc32(subject.encode()) % LANES))


@asynccontextmanager
async def transaction(pool: Pool, *, require_standby: bool) -> AsyncIterator[Connection]:
    """Commit several statements. They may take long, so they run beside any other write."""
    with effects.current():
        async with pool.session() as connection:
            if require_standby:
                await check_standby(connection)
            await connection.execute("BEGIN")
            yield connection
            await connection.execute(SQL["barrier"])
            await commit(connection, "COMMIT", require_standby=require_standby)


class Replicated:
    """How much of a shard's journal its standby is known to have."""

    def __init__(self, ask_writer: Callable[[], Awaitable[int]] | None = None) -> None:
        self.version = -1
        self._ask_writer = ask_writer  # In another process. It may know of a later version.

    def note(self, version: int) -> None:
        """Record that the standby has this version of the head."""
        self.version = max(self.version, version)

    async def confirm(self, connection: Connection) -> None:
        """Return once the standby has all that this connection can have read."""
        version = await connection.fetchval(SQL["version"])
        if version > self.version and self._ask_writer:
            with suppress(Fault):
                self.note(await self._ask_writer())
        if version > self.version:
            await check_standby(connection)
            try:
                await _replicated(connection, SQL["barrier"], require_standby=True)
            except Fault:
                raise Fault(Code.UNAVAILABLE, "the standby lacks the latest commit") from None
            self.note(version)
