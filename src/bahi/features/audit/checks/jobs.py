"""Runs the checks on a schedule: new records as they come, and scans of everything older."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import timedelta
from functools import partial

import structlog
from prometheus_client import Counter

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Announce, ChangeAccount, Request
from bahi.domain.errors import Fault
from bahi.domain.journal import Notice
from bahi.domain.text import RESERVED_KEY_PREFIX, parse_document
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks import follower
from bahi.features.audit.checks.follower import SQL
from bahi.features.audit.checks.reader import Bounds, Reader
from bahi.features.audit.checks.scans import SCHEDULED, Scan
from bahi.ledger import Ledger, Shard, every, for_each_shard, submit_each
from bahi.storage.postgres.connections import Row
from bahi.storage.postgres.leases import Lease
from bahi.telemetry import metrics
from bahi.telemetry.gauges import LeasedGauge

# Each job rests for this many seconds after a second of work, times the number of shards.
_FOLLOWING_PACE = 25
_SCAN_PACE = 50
_STEP = 5_000
_PATIENCE_SECONDS = 1800
_BETWEEN_ROUNDS = timedelta(seconds=10)
_AT_ONCE = 200
_CHECKS_THAT_QUARANTINE = ("counters", "running", "terms", "tallies")

OPEN = LeasedGauge("bahi_check_findings", "What the checks find wrong now", ["shard", "level"])
CLEARING_SECONDS = LeasedGauge(
    "bahi_overdue_clearing_seconds", "Age of the oldest item that should have cleared", ["shard"]
)
DRIFT = Counter("bahi_drift", "Faults that the checks have confirmed", ["shard", "check"])

log = structlog.get_logger()


async def run_checks(ledger: Ledger, auditor: Auditor) -> None:
    """Check every shard in the background, on whichever server holds its lease."""

    async def check_shard(shard: Shard) -> None:
        lease = Lease(shard.lookups, "checks")

        async def read(job: Callable[[Reader], Awaitable[None]], pace: int) -> None:
            journal = await auditor.journal(shard.number)
            rest = pace * len(ledger.last_known.shards)
            await job(Reader(auditor, journal, _STEP, rest, _PATIENCE_SECONDS))

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(lease.keep())
            for job in (
                partial(read, _follow, _FOLLOWING_PACE),
                partial(read, partial(_scan, dict.fromkeys(SCHEDULED, 0.0)), _SCAN_PACE),
                partial(_raise_alarms, ledger, shard),  # Apart, so no rest delays a quarantine.
            ):
                tasks.create_task(every(1, "checks", partial(lease.run, job)))

    await for_each_shard(ledger, "checks", check_shard)


async def _follow(reader: Reader) -> None:
    [[checked, head]] = await reader.journal.rows.fetch(SQL["cursor"])
    metrics.FOLLOWER_LAG.set(max(head - checked, 0), reader.journal.name, "checks")
    if checked < head:
        await follower.check_next(_paced(reader, head))


async def _scan(seconds_spent: dict[str, float], reader: Reader) -> None:
    """Take a step of the scan that has had the least time, so no long scan holds up a short one."""
    states = {row["name"]: row for row in await reader.journal.rows.fetch(SQL["scans"])}
    resting = [
        name
        for name, state in states.items()
        # A round that a wrong clock dated in the future has an age below zero.
        if not state["next_place"] and abs(state["age"]) < _BETWEEN_ROUNDS
    ]
    if due := [
        name for name in sorted(SCHEDULED, key=seconds_spent.__getitem__) if name not in resting
    ]:
        bounds = await reader.bounds()
        reader = _paced(reader, bounds.head)
        for name in due[:1] if reader.rest else due:
            started = time.monotonic()
            try:
                await _take_step(reader, SCHEDULED[name], states.get(name), bounds)
            except Fault:  # It may need a shard that is down, which the next does not.
                metrics.WORK_FAILURES.labels("checks").inc()
            seconds_spent[name] += time.monotonic() - started


def _paced(reader: Reader, head: int) -> Reader:
    """Drop the reader's rests if the shard fits in one step, which costs little."""
    return reader if head > reader.step else replace(reader, rest=0)


async def _take_step(reader: Reader, scan: Scan, state: Row | None, bounds: Bounds) -> None:
    low = state["next_place"] if state else 0
    last = state["last_place"] if state and low else scan.last_place(bounds)
    high = min(await scan.end_of_step(reader, low), last)
    await follower.check_and_store(reader, scan, low, high)
    places = {"next_place": high + 1 if high < last else 0, "last_place": last}
    await reader.journal.rows.query(SQL["move_scan"], scan=scan.name, **places)


async def _raise_alarms(ledger: Ledger, shard: Shard) -> None:
    """Announce new faults, and quarantine the accounts whose limits they put in doubt.

    Each finding has idempotency keys of its own, so raising it again adds nothing.
    """
    [counts] = await shard.background.fetch(SQL["counts"])
    for level in ("fault", "warning"):
        OPEN.set(counts[level], shard.name, level)
    CLEARING_SECONDS.set(counts["open_for"].total_seconds(), shard.name)
    if not counts["unannounced"]:
        return
    rows = await shard.background.query(SQL["unannounced"], limit=_AT_ONCE)
    doubted = {
        row["account"]: row
        for row in rows
        if row["is_guarded"] and row["name"] in _CHECKS_THAT_QUARANTINE
    }
    requests = [quarantine(name, True, row["id"].hex) for name, row in doubted.items()]
    requests += [_announcement(shard, row) for row in rows]
    # A failure that may pass is raised. A refusal would only recur, and hold up every later alarm.
    await submit_each(await ledger.books(), requests)
    await shard.background.query(SQL["announced"], ids=[row["id"] for row in rows])
    for row in rows:
        DRIFT.labels(shard.name, row["name"]).inc()
        log.warning("drift_found", shard=shard.name, check=row["name"], detail=row["detail"])


def quarantine(account: str, is_on: bool, occasion: str) -> Request:
    """Return the request that sets or lifts a quarantine.

    The check of terms knows these records by their keys.
    """
    key = f"{RESERVED_KEY_PREFIX}quarantine:{occasion}"
    return Request(ChangeAccount(account, quarantined=is_on), LEDGER, key)


def _announcement(shard: Shard, row: Row) -> Request:
    data = {
        "check": row["name"],
        "detail": row["detail"][:500],
        "shard": shard.name,
        "seq": row["seq"],
        "account": row["account"],
    }
    notice = Notice("check.failed", parse_document(data, "check.failed"), row["account"])
    return Request(Announce(notice), LEDGER, f"{RESERVED_KEY_PREFIX}finding:{row['id'].hex}")
