"""Watching the clock on every server, and an operator's confirmation that a jump was real."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from functools import partial

import structlog
from msgspec import Struct

from bahi.domain import clocks
from bahi.domain.access.callers import (
    Caller,
    require_every_account,
    require_role_everywhere,
    require_template,
)
from bahi.domain.clocks import Reading
from bahi.domain.errors import Fault, invalid
from bahi.ledger import clock, rows
from bahi.ledger.access import actions
from bahi.ledger.background import every, for_each_shard
from bahi.ledger.books import Books, Ledger
from bahi.ledger.clock import CLOCK, SQL
from bahi.ledger.shard import Shard
from bahi.storage.postgres import commits, queries
from bahi.telemetry import metrics

_LOOK_SECONDS = 1
_WATCH_ERROR = timedelta(minutes=5)  # How far the time that an operator types may be out.

log = structlog.get_logger()


class ShardClock(Struct, frozen=True):
    """What one shard's database and this server say the time is."""

    shard: str
    database_time: datetime
    server_time: datetime
    stopped_because: str | None  # Why this server does not write to the shard, if it does not.
    head_ahead_until: datetime | None  # The last recorded time, if that is in the future.


class ClockState(Struct, frozen=True):
    """The clock on every shard, and when an operator last confirmed it."""

    confirmed_at: datetime | None
    shards: list[ShardClock]


async def state_of_clock(books: Books, caller: Caller) -> ClockState:
    """Read the clock on every shard, and say whether this server believes it."""
    require_every_account(caller, "reading the clock")

    async def on(shard: Shard) -> ShardClock:
        reading, head = await clock.read(shard.lookups, SQL["head"])
        cause = CLOCK.objection_to(reading)
        is_ahead = not cause and clocks.lead_of(head["created_at"], reading.ledger_time)
        ahead_until = head["created_at"] if is_ahead else None
        return ShardClock(shard.name, reading.database, reading.wall, cause, ahead_until)

    [stored] = await books.common.fetch(SQL["confirmation"])
    return ClockState(stored["confirmed_at"], await asyncio.gather(*map(on, books.shards)))


async def confirm(
    books: Books,
    caller: Caller,
    time: datetime,
    reason: str,
    accept: Callable[[Reading], Awaitable[None]],
) -> None:
    """Have every server accept the clock as it is now, and this one at once, through `accept`.

    The operator says what time it is, so that a wrong clock cannot be confirmed unseen.
    """
    require_role_everywhere(caller, "operator", "confirming the clock")
    require_template(caller, None)
    reading, _ = await clock.read(books.common)
    if cause := clocks.objection(None, reading):
        raise invalid(f"{cause}: set the one that is wrong, and writes go on by themselves")
    if abs(reading.database - time) > _WATCH_ERROR:
        raise invalid(
            f"the clock reads {reading.database.isoformat(timespec='seconds')}, which is "
            f"{clocks.in_words(reading.database - time)} from the time that you gave"
        )
    statement = queries.bind(SQL["confirm"], time=reading.database)
    await commits.write(books.common, *statement, require_standby=books.options.require_standby)
    await accept(reading)
    await actions.note(books, caller, "clock.jump_accepted", reading.database.isoformat(), reason)


async def watch_clock(ledger: Ledger) -> None:
    """Read each shard's clock every second, so that an idle server sees a jump too."""

    async def watch_head(shard: Shard) -> None:
        await every(_LOOK_SECONDS, "clock", _HeadWatch(ledger, shard).look)

    async with asyncio.TaskGroup() as tasks:
        look_for_confirmation = partial(_Confirmations().look, ledger.last_known)
        tasks.create_task(every(_LOOK_SECONDS, "clock", look_for_confirmation))
        await for_each_shard(ledger, "clock", watch_head)


class _HeadWatch:
    def __init__(self, ledger: Ledger, shard: Shard) -> None:
        self._ledger = ledger
        self._shard = shard
        self._was_ahead = False

    async def look(self) -> None:
        reading, head = await clock.read(self._shard.background, SQL["head"])
        try:
            lead = clocks.lead_of(head["created_at"], CLOCK.check(reading))
        except Fault:
            return  # The check has counted it, and this work has not failed.
        metrics.HEAD_AHEAD_SECONDS.labels(self._shard.name).set(lead.total_seconds())
        if lead and not self._was_ahead:
            log.warning("head_is_ahead", shard=self._shard.name, until=head["created_at"])
            await rows.write(self._ledger.last_known, SQL["bring_back_retries"])
        self._was_ahead = bool(lead)


class _Confirmations:
    """A watch for confirmations. Each counts only when first seen, so it covers no later jump."""

    def __init__(self) -> None:
        self._last_reading: Reading | None = None
        self._last_seen: datetime | None = None

    async def look(self, books: Books) -> None:
        reading, stored = await clock.read(books.common, SQL["confirmation"])
        before, confirmed_at = self._last_reading, stored["confirmed_at"]
        is_new = confirmed_at not in (None, self._last_seen)
        if before and is_new and clocks.confirms(confirmed_at, before, reading):
            CLOCK.accept(reading)
            log.info("clock_confirmed", at=confirmed_at)
        self._last_reading, self._last_seen = reading, confirmed_at
