"""The checks on a schedule: new records as they come, and patrols of all that is older."""

import asyncio
import time
from dataclasses import replace
from datetime import timedelta
from functools import partial

import structlog
from prometheus_client import Counter

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Announce, ChangeAccount, Request, Submission
from bahi.domain.errors import Fault
from bahi.domain.journal import Notice
from bahi.domain.text import RESERVED_KEY_PREFIX, parse_document
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks import follower
from bahi.features.audit.checks.follower import SQL
from bahi.features.audit.checks.reader import Bounds, Reader
from bahi.features.audit.checks.scans import CHAIN, HEAD, SCHEDULED, SEALS, Patrol
from bahi.features.audit.findings import Finding
from bahi.ledger import Books, Ledger, Shard, every, submit
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.storage.postgres.leases import Lease
from bahi.telemetry import metrics
from bahi.telemetry.gauges import LeasedGauge

# Each of the two jobs works for one part of the time in this many, among all the shards.
_FOLLOWING_PACE = 25
_PATROL_PACE = 50
_STEP = 5_000
_PATIENCE_SECONDS = 1800
_BETWEEN_ROUNDS = timedelta(seconds=10)
_AT_ONCE = 200
_PAST_EVERY_SEAL = 2**31
_SPENDS_REST_ON = ("counters", "running", "terms", "tallies")

OPEN = LeasedGauge("bahi_check_findings", "What the checks find wrong now", ["shard", "level"])
CLEARING_SECONDS = LeasedGauge(
    "bahi_overdue_clearing_seconds", "Age of the oldest item that should have cleared", ["shard"]
)
DRIFT = Counter("bahi_drift", "Faults that the checks have confirmed", ["shard", "check"])

_seal_scans: dict[str, asyncio.Task[None]] = {}  # By ledger.

log = structlog.get_logger()


async def run_checks(ledger: Ledger, auditor: Auditor) -> None:
    watched: list[Shard] = []

    async def watch_layout() -> None:
        for shard in ledger.last_known.shards[len(watched) :]:
            journal = (await auditor.journals())[shard.number]
            watched.append(shard)
            lease = Lease(shard.lookups, "checks")
            tasks.create_task(lease.keep())
            patrol = partial(_patrol, dict.fromkeys(SCHEDULED, 0.0))
            for job, pace in ((_follow, _FOLLOWING_PACE), (patrol, _PATROL_PACE)):
                rest = pace * len(ledger.last_known.shards)
                reader = Reader(auditor, journal, _STEP, rest, _PATIENCE_SECONDS)
                tasks.create_task(every(1, "checks", partial(lease.run, partial(job, reader))))
            # Apart, so that no rest delays a quarantine.
            raise_alarms = partial(_raise_alarms, ledger, shard)
            tasks.create_task(every(1, "checks", partial(lease.run, raise_alarms)))

    async with asyncio.TaskGroup() as tasks:
        await every(1, "checks", watch_layout)


async def check_now(books: Books, auditor: Auditor) -> list[Finding]:
    """Check every record that the schedule has not reached, and return all that is known to be
    wrong. What it found earlier is looked at again, so that a mended fault is not among them."""
    found: list[Finding] = []
    for journal in (await auditor.journals())[: len(books.shards)]:
        reader = Reader(auditor, journal)
        known = queries.bind(SQL["findings"], limit=_AT_ONCE)
        faults = [row for row in await journal.rows.fetch(*known) if row["level"] == "fault"]
        places = {(HEAD.name, 0), *((row["patrol"], row["place"]) for row in faults)}
        for name, place in places - {(CHAIN.name, 0)}:
            await follower.look_at(reader, SCHEDULED[name], place, place)
        await follower.look_at(reader, CHAIN, 0, 0)
        [[checked, head]] = await journal.rows.fetch(SQL["cursor"])
        while checked < head:
            checked = await follower.check_next(reader)
        found += [finding_of(journal.name, row) for row in await journal.rows.fetch(*known)]
    return found


async def check_every_seal(auditor: Auditor) -> None:
    """Check all sealed records now, and remember what is wrong as the schedule would.

    A caller who gives up and asks again joins the scan that is under way.
    """

    async def scan() -> None:
        try:
            for journal in await auditor.journals():
                await follower.look_at(Reader(auditor, journal), SEALS, 0, _PAST_EVERY_SEAL)
        finally:
            del _seal_scans[auditor.id]

    if auditor.id not in _seal_scans:
        _seal_scans[auditor.id] = asyncio.create_task(scan())
    await asyncio.shield(_seal_scans[auditor.id])


def finding_of(shard: str, row: Row) -> Finding:
    return Finding(row["name"], row["detail"], shard, row["seq"], row["account"], row["level"])


async def _follow(reader: Reader) -> None:
    [[checked, head]] = await reader.journal.rows.fetch(SQL["cursor"])
    metrics.FOLLOWER_LAG.set(max(head - checked, 0), reader.journal.name, "checks")
    if checked < head:
        await follower.check_next(_paced(reader, head))


async def _patrol(seconds_spent: dict[str, float], reader: Reader) -> None:
    """A step of the patrol that has had the least time, so that no long round holds up a short."""
    states = {row["name"]: row for row in await reader.journal.rows.fetch(SQL["patrols"])}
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
    """A shard that fits in one step costs too little to need a rest."""
    return reader if head > reader.step else replace(reader, rest=0)


async def _take_step(reader: Reader, patrol: Patrol, state: Row | None, bounds: Bounds) -> None:
    low = state["next_place"] if state else 0
    last = state["last_place"] if state and low else patrol.last_place(bounds)
    high = min(await patrol.end_of_step(reader, low), last)
    await follower.look_at(reader, patrol, low, high)
    places = {"next_place": high + 1 if high < last else 0, "last_place": last}
    await reader.journal.rows.fetch(*queries.bind(SQL["move_patrol"], patrol=patrol.name, **places))


async def _raise_alarms(ledger: Ledger, shard: Shard) -> None:
    """Each finding has keys of its own, so that raising it again adds nothing."""
    [counts] = await shard.background.fetch(SQL["counts"])
    for level in ("fault", "warning"):
        OPEN.set(counts[level], shard.name, level)
    CLEARING_SECONDS.set(counts["open_for"].total_seconds(), shard.name)
    if not counts["unannounced"]:
        return
    rows = await shard.background.fetch(*queries.bind(SQL["unannounced"], limit=_AT_ONCE))
    doubted = {
        it["account"]: it for it in rows if it["is_guarded"] and it["name"] in _SPENDS_REST_ON
    }
    requests = [quarantine(name, True, it["id"].hex) for name, it in doubted.items()]
    requests += [_announcement(shard, row) for row in rows]
    await submit(await ledger.books(), Submission(tuple(requests)))
    await shard.background.fetch(*queries.bind(SQL["announced"], ids=[it["id"] for it in rows]))
    for row in rows:
        DRIFT.labels(shard.name, row["name"]).inc()
        log.warning("drift_found", shard=shard.name, check=row["name"], detail=row["detail"])


def quarantine(account: str, is_on: bool, occasion: str) -> Request:
    """The check of terms knows these records by their keys."""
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
