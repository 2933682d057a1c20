"""Connections to PostgreSQL. The client owns every deadline, since a lost server enforces none."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import asyncpg
import structlog

from bahi.domain.errors import Code, Fault

if TYPE_CHECKING:
    Connection = asyncpg.Connection[asyncpg.Record]
else:
    Connection = asyncpg.Connection
Row = asyncpg.Record

CONNECT_SECONDS = 5
SUPPORTED_VERSIONS = range(15, 19)

# All that asyncpg raises when the server is away, or says no.
DATABASE_ERRORS = (
    OSError,
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.TargetServerAttributeNotMatched,
)

# Pinned, so that no setting of the server, the database or the role can weaken a guarantee.
_SESSION = {
    "application_name": "bahi",
    "client_min_messages": "warning",  # A cancelled wait for the standby shows only as a warning.
    "synchronous_commit": "on",
    "default_transaction_isolation": "read committed",
    "idle_in_transaction_session_timeout": "5s",  # A frozen server must not keep the head.
    "TimeZone": "UTC",
    "jit": "off",
}

# For statements whose one good plan is a walk of an index, whatever the statistics say today.
INDEX_WALKS = {
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "enable_sort": "off",
}
# For searches and reports, whose best plan depends on what is asked.
FRESH_PLANS = {"plan_cache_mode": "force_custom_plan"}

log = structlog.get_logger()


class StartupError(Exception):
    """A reason, in one line, why the ledger cannot start."""


async def connect(url: str, flag: str) -> Connection:
    """A lone connection for start-up. No message repeats the URL, which may hold a password."""
    if not url.startswith(("postgresql://", "postgres://")):
        raise StartupError(f"{flag} must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE")
    try:
        connection = await asyncpg.connect(url, timeout=CONNECT_SECONDS, server_settings=_SESSION)
    except (ValueError, IndexError, OverflowError):
        raise StartupError(
            f"{flag} is not a valid URL: check its port and options, and percent-encode "
            f"any of @ : / ? # in the password"
        ) from None
    except DATABASE_ERRORS as error:
        raise StartupError(f"cannot connect to {flag}: {describe(error)}") from None

    major = connection.get_server_version().major
    encoding = connection.get_settings().server_encoding
    if major < SUPPORTED_VERSIONS[0] or encoding != "UTF8":
        await connection.close()
        raise StartupError(
            f"{flag} is PostgreSQL {major} in {encoding}; "
            f"Bahi needs {SUPPORTED_VERSIONS[0]} or later, in UTF8"
        )
    return connection


def describe(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error).partition("\n")[0] or type(error).__name__


class Pool:
    """Connections for one kind of work, so that no kind can starve another."""

    def __init__(
        self, url: str, schema: str, *, size: int, deadline_s: int, settings: Mapping[str, str]
    ) -> None:
        self._url = url
        self._deadline_s = deadline_s
        self._settings = {
            **_SESSION,
            "search_path": f"{schema}, pg_temp",
            # Work that the client has given up on must not run on in the server.
            "statement_timeout": f"{deadline_s + 1}s",
            **settings,
        }
        self._places = asyncio.Semaphore(size)
        self._idle: list[Connection] = []

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Connection]:
        """A connection for one piece of work. Any trouble with the database is `unavailable`."""
        try:
            async with asyncio.timeout(self._deadline_s), self._places:
                connection = await self._take()
                try:
                    yield connection
                except BaseException:
                    # Not asyncpg's pool: it would wait for a dead server to confirm a cancel.
                    connection.terminate()
                    raise
                self._idle.append(connection)
        except DATABASE_ERRORS as error:
            log.warning("database_error", cause=describe(error))
            cause = (
                "did not answer in time" if isinstance(error, TimeoutError) else "is unavailable"
            )
            raise Fault(Code.UNAVAILABLE, f"the database {cause}; nothing happened") from error

    async def fetch(self, *statement: Any) -> list[Row]:
        async with self.session() as connection:
            return await connection.fetch(*statement)

    async def close(self) -> None:
        while self._idle:
            with suppress(*DATABASE_ERRORS):
                await self._idle.pop().close(timeout=1)

    async def _take(self) -> Connection:
        while self._idle:
            connection = self._idle.pop()
            if not connection.is_closed():
                return connection
        async with asyncio.timeout(CONNECT_SECONDS):
            connection = await asyncpg.connect(self._url, server_settings=self._settings)
            # Amounts go straight between int and numeric: no Decimal, and so no way to a float.
            await connection.set_type_codec(
                "numeric", schema="pg_catalog", encoder=str, decoder=int, format="text"
            )
        return connection
