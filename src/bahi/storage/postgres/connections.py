"""Connections to PostgreSQL. The client owns every deadline, since a lost server enforces none."""

import asyncio
import re
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import asyncpg
import structlog
from asyncpg.connect_utils import SessionAttribute

from bahi.domain.effects import ADVICE
from bahi.domain.errors import Code, Fault
from bahi.storage.postgres import queries
from bahi.storage.postgres.fair_semaphore import FairSemaphore

if TYPE_CHECKING:
    _Connection = asyncpg.Connection[asyncpg.Record]
else:
    _Connection = asyncpg.Connection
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

# The classes of SQLSTATE, and single codes, that the same request may not meet a second time.
# Any other error of PostgreSQL's is a bug, in Bahi or in the set-up of its database.
_SERVER_IS_AWAY = (
    "08",  # The connection failed.
    "25006",  # The server is read-only, as a demoted primary is.
    "25P",  # It ended a transaction that had been idle.
    "28",  # It refused to sign us in.
    "3D",  # The database is not there, as during a restore.
    "57P",  # It is stopping or starting.
    "58",  # Its disk or system failed.
)
_SERVER_IS_BUSY = (
    "40",  # A deadlock, or a conflict with a replica's recovery.
    "53",  # It lacks disk, memory or connections.
    "55P03",  # A lock was not to be had.
    "57014",  # The statement was cancelled, or timed out.
)

_WRONG_CREDENTIALS = (
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InsufficientPrivilegeError,
)

_CAUSES: dict[type[Exception], str] = {
    TimeoutError: "did not answer in time",
    asyncpg.DiskFullError: "is out of disk space",
}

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
# Citus makes few generic plans. While it hides its shards, asyncpg takes seconds to look up a type.
_SUIT_CITUS = """
SELECT set_config('plan_cache_mode', 'force_custom_plan', false),
    set_config('citus.show_shards_for_app_name_prefixes', '*', false)
FROM pg_extension WHERE extname = 'citus'
"""

log = structlog.get_logger()


class Connection(_Connection):
    """A connection that remembers whether its last commit is in doubt."""

    in_doubt = False  # A commit has been sent on it, and not clearly answered.
    warning: str | None = None  # The latest that the server has sent on it.

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.add_log_listener(_note_warning)


def _note_warning(connection: Any, message: object) -> None:
    connection.warning = str(message)


ConnectionCheck = Callable[[Connection], Awaitable[None]]


class StartupError(Exception):
    """A reason, in one line, why the ledger cannot start."""


class Unreachable(StartupError):
    """A database that does not answer now, and may later."""


def check_url(url: str, flag: str) -> None:
    """Refuse a URL that is not PostgreSQL's."""
    if not url.startswith(("postgresql://", "postgres://")):
        raise StartupError(f"{flag} must look like postgresql://USER:PASSWORD@HOST:PORT/DATABASE")


async def connect(url: str, flag: str) -> Connection:
    """Open one connection for start-up. No message repeats the URL, which may hold a password."""
    check_url(url, flag)
    try:
        connection = await _open(url, _SESSION, primary=True)
    except (ValueError, IndexError, OverflowError):
        raise StartupError(
            f"{flag} is not a valid URL: check its port and options, and percent-encode "
            f"any of @ : / ? # in the password"
        ) from None
    except asyncpg.TargetServerAttributeNotMatched:
        raise Unreachable(f"{flag} reaches only standbys: it must name the primary too") from None
    except DATABASE_ERRORS as error:
        if "unsupported startup parameter" in str(error):
            raise _pooled(flag) from None
        failure = StartupError if isinstance(error, _WRONG_CREDENTIALS) else Unreachable
        raise failure(f"cannot connect to {flag}: {describe(error)}") from None

    # A pooler makes up the process id that it gives its clients.
    if connection.get_server_pid() != await connection.fetchval("SELECT pg_backend_pid()"):
        await connection.close()
        raise _pooled(flag)
    major = connection.get_server_version().major
    encoding = connection.get_settings().server_encoding
    if major < SUPPORTED_VERSIONS[0] or encoding != "UTF8":
        await connection.close()
        raise StartupError(
            f"{flag} is PostgreSQL {major} in {encoding}; "
            f"Bahi needs {SUPPORTED_VERSIONS[0]} or later, in UTF8"
        )
    await connection.execute(_SUIT_CITUS)
    return connection


async def is_same_database(one: Connection, other: Connection) -> bool:
    """Return whether one sees the other's lock. A restored copy may have the same name and id."""
    lock = secrets.randbits(63)
    await one.execute("SELECT pg_advisory_lock($1)", lock)
    is_free = await other.fetchval("SELECT pg_try_advisory_xact_lock($1)", lock)
    await one.execute("SELECT pg_advisory_unlock($1)", lock)
    return not is_free


async def _open(url: str, settings: Mapping[str, str], *, primary: bool) -> Connection:
    """Connect to all the URL's hosts at once, so that a silent one hides none. Keep the first."""
    scheme, _, rest = url.partition("://")
    authority = re.split("[/?#]", rest, maxsplit=1)[0]
    user, at, hosts = authority.rpartition("@")
    attempts = [
        asyncio.create_task(
            asyncpg.connect(
                f"{scheme}://{user}{at}{host}{rest.removeprefix(authority)}",
                timeout=CONNECT_SECONDS,
                connection_class=Connection,
                server_settings=dict(settings),
                target_session_attrs=SessionAttribute.primary if primary else SessionAttribute.any,
            )
        )
        for host in hosts.split(",")
    ]
    chosen = None
    try:
        for attempt in asyncio.as_completed(attempts):
            with suppress(*DATABASE_ERRORS):
                chosen = await attempt
                return chosen
        return attempts[0].result()  # Its error.
    finally:
        for other in attempts:
            if not other.cancel() and not other.exception() and other.result() is not chosen:
                other.result().terminate()


def _pooled(flag: str) -> StartupError:
    return StartupError(
        f"{flag} goes through a pooler such as PgBouncer, which drops the settings that keep "
        f"commits durable: connect to PostgreSQL itself"
    )


def describe(error: BaseException) -> str:
    """Return an error's cause in one line."""
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return str(error).partition("\n")[0] or type(error).__name__


def _is_away(error: Exception) -> bool:
    if isinstance(error, asyncpg.PostgresError):
        is_fatal = getattr(error, "severity_en", None) in ("FATAL", "PANIC")
        return is_fatal or str(error.sqlstate).startswith(_SERVER_IS_AWAY)
    # asyncpg has one class both for a closed connection and for a call that is wrong.
    if isinstance(error, asyncpg.InterfaceError):
        return "closed" in str(error)
    return True


def _is_busy(error: Exception) -> bool:
    """Return whether an error may pass, as when a migration has made a prepared statement stale."""
    is_stale = isinstance(
        error, asyncpg.InvalidCachedStatementError | asyncpg.OutdatedSchemaCacheError
    )
    return is_stale or str(getattr(error, "sqlstate", "")).startswith(_SERVER_IS_BUSY)


def _cancellations() -> int:
    task = asyncio.current_task()
    return task.cancelling() if task else 0


class Pool:
    """Connections for one kind of work, so that no kind can starve another."""

    def __init__(
        self,
        url: str,
        schema: str,
        *,
        size: int,
        deadline_s: int,
        settings: Mapping[str, str],
        label: str = "the database",
        primary: bool = True,
        afterwards: ConnectionCheck | None = None,
        on_connect: ConnectionCheck | None = None,
    ) -> None:
        self._url = url
        self._label = label
        self._primary = primary
        self._afterwards = afterwards  # What must hold before any result is used.
        self._on_connect = on_connect  # And before a new connection is.
        self._deadline_s = deadline_s
        self._settings = {
            **_SESSION,
            "search_path": f"{schema}, pg_temp",
            # Work that the client has given up on must not run on in the server.
            "statement_timeout": f"{deadline_s + 1}s",
            **settings,
        }
        self._places = FairSemaphore(size)
        self._idle: list[Connection] = []

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Connection]:
        """Lend a connection for one piece of work. Trouble with the database becomes a Fault."""
        connection, cancellations = None, _cancellations()
        try:
            async with asyncio.timeout(self._deadline_s), self._places.place():
                connection = await self._take()
                try:
                    yield connection
                    if self._afterwards:
                        await self._afterwards(connection)
                except BaseException:
                    # Not asyncpg's pool: it would wait for a dead server to confirm a cancel.
                    connection.terminate()
                    raise
                self._idle.append(connection)
        except Exception as error:
            # A rollback that fails takes the place of the cancellation that led to it. As a fault
            # it would be tried again, and the server would never stop.
            if isinstance(error, DATABASE_ERRORS) and _cancellations() > cancellations:
                raise asyncio.CancelledError from error
            is_in_doubt = bool(connection and connection.in_doubt)
            if isinstance(error, DATABASE_ERRORS) or (is_in_doubt and not isinstance(error, Fault)):
                raise self._fault_for(error, is_in_doubt) from error
            raise

    async def fetch(self, *statement: Any) -> list[Row]:
        """Run one statement, and return its rows."""
        async with self.session() as connection:
            return await connection.fetch(*statement)

    async def query(self, sql: str, /, **parameters: object) -> list[Row]:
        """Run one statement whose parameters are written `$name`, and return its rows."""
        return await self.fetch(*queries.bind(sql, **parameters))

    async def close(self) -> None:
        """Close the idle connections."""
        while self._idle:
            with suppress(*DATABASE_ERRORS):
                await self._idle.pop().close(timeout=1)

    def _fault_for(self, error: Exception, is_in_doubt: bool) -> Fault:
        """Classify an error of the database's, so that no other code has to."""
        if _is_away(error):
            while self._idle:  # They may lead to a primary that is gone, and each cost a deadline.
                self._idle.pop().terminate()
        elif not (_is_busy(error) or is_in_doubt):
            log.error("statement_failed", of=self._label, exc_info=error)
            detail = "a statement failed, and the server logged why; nothing happened"
            return Fault(Code.INTERNAL_ERROR, detail)
        log.warning("database_error", of=self._label, cause=describe(error))
        if is_in_doubt:
            detail = f"{self._label} did not confirm the commit; {ADVICE}"
            return Fault(Code.OUTCOME_UNKNOWN, detail)
        cause = _CAUSES.get(type(error), "is unavailable")
        return Fault(Code.UNAVAILABLE, f"{self._label} {cause}; nothing happened")

    async def _take(self) -> Connection:
        while self._idle:
            connection = self._idle.pop()
            if not connection.is_closed():
                return connection
        async with asyncio.timeout(CONNECT_SECONDS):
            connection = await _open(self._url, self._settings, primary=self._primary)
            await connection.execute(_SUIT_CITUS)
            # Amounts go straight between int and numeric: no Decimal, and so no way to a float.
            await connection.set_type_codec(
                "numeric", schema="pg_catalog", encoder=str, decoder=int, format="text"
            )
            if self._on_connect:
                try:
                    await self._on_connect(connection)
                except BaseException:
                    connection.terminate()
                    raise
        return connection
