"""The ledger's one clock: the database's, believed only while the server's own clocks agree.

Whatever writes a time, or acts on one, has that very reading checked here. A check of some other
reading would let a clock that is wrong for one moment slip between the check and the use.
"""

import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

import structlog

from bahi.domain import clocks
from bahi.domain.clocks import Origin, Reading
from bahi.domain.errors import Code, Fault
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Pool, Row
from bahi.telemetry import metrics

SQL = queries.load(__file__)

# It must count sleep. On macOS, which lacks the first, the second does.
_ELAPSED = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_BETWEEN_WARNINGS = timedelta(seconds=10)
_ESTIMATES_LAST = timedelta(seconds=5)  # Clocks drift apart by far less than a millisecond in it.

log = structlog.get_logger()


class Clock:
    """What a server remembers of its machine's clock."""

    def __init__(self) -> None:
        self.origin: Origin | None = None  # None until the database and the server first agree.
        self._quiet_until = timedelta()

    def check(self, reading: Reading) -> datetime:
        """Return the ledger's time by this reading, or raise `unavailable` if it may be wrong."""
        if cause := self.objection_to(reading):
            metrics.WRONG_CLOCK_READINGS.inc()
            if reading.answered >= self._quiet_until:
                self._quiet_until = reading.answered + _BETWEEN_WARNINGS
                log.warning("clock_is_wrong", cause=cause)
            raise Fault(Code.UNAVAILABLE, f"{cause}, so writes have stopped; nothing happened")
        self.origin = clocks.followed(self.origin, reading)
        return reading.ledger_time

    def objection_to(self, reading: Reading) -> str | None:
        """Return why a reading cannot be believed, or None if it can."""
        return clocks.objection(self.origin, reading)

    def estimate(self) -> datetime:
        """Return the server's time, less any jump, for code that cannot wait for the database."""
        asked = elapsed()
        reading = reading_of(datetime.now(UTC), asked)
        jump = clocks.jump(self.origin, reading) if self.origin else timedelta()
        return reading.wall - jump if abs(jump) > clocks.MARGIN else reading.wall

    def accept(self, reading: Reading) -> None:
        """Measure elapsed time from this reading on, since an operator has vouched for it."""
        self.origin = clocks.origin_of(reading)


CLOCK = Clock()


class Estimator:
    """Works out a database's time from its last reading, which spares a writer the query."""

    def __init__(self) -> None:
        self._origin: datetime | None = None
        self._good_until = timedelta()

    def note(self, reading: Reading) -> None:
        """Correct the estimates by a true reading."""
        self._origin = clocks.database_origin(self._origin, reading)
        self._good_until = reading.asked + _ESTIMATES_LAST

    def estimate(self) -> Reading | None:
        """Return what a reading would say now, or None if only a true one will do."""
        asked = elapsed()
        if self._origin is None or asked > self._good_until:
            return None
        reading = reading_of(self._origin + asked, asked)
        return None if CLOCK.objection_to(reading) else reading


def elapsed() -> timedelta:
    """Return the time since this machine started, which no setting of the clock can move."""
    return timedelta(seconds=time.clock_gettime(_ELAPSED))


def reading_of(database: datetime, asked: timedelta) -> Reading:
    """Complete a reading. `asked` is what `elapsed` gave before the database was asked."""
    return Reading(database, asked, datetime.now(UTC), elapsed())


async def read(pool: Pool, sql: str = SQL["now"]) -> tuple[Reading, Row]:
    """Fetch a row that has the column `now`, and return its reading unchecked."""
    async with pool.session() as connection:
        asked = elapsed()
        [row] = await connection.fetch(sql)
        return reading_of(row["now"], asked), row


async def now(pool: Pool) -> datetime:
    """Return the ledger's time by this pool's database, or raise `unavailable`."""
    reading, _ = await read(pool)
    return CLOCK.check(reading)


def transaction_check() -> Callable[[Connection], Awaitable[datetime]]:
    """Return a check to run in a transaction that begins after this call.

    PostgreSQL reads its clock once for a transaction. So this checks every `now()` in it, those
    in columns' defaults too.
    """
    asked = elapsed()

    async def check(connection: Connection) -> datetime:
        return CLOCK.check(reading_of(await connection.fetchval(SQL["now"]), asked))

    return check
