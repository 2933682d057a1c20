"""Seals the journals, on demand and on a schedule.

No step needs a lock. The vault takes each name once, so of two sealers one stores the seal, and the
other goes on from it.
"""

import asyncio
import time
from datetime import datetime, timedelta
from functools import partial
from importlib import import_module

import structlog
from msgspec.structs import replace
from prometheus_client import Gauge

from bahi.domain.clocks import lead_of
from bahi.domain.errors import Code, Fault
from bahi.features.audit import signing_keys
from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.findings import Progress, silently
from bahi.features.audit.seals.continuity import SQL, end_of_chain
from bahi.features.audit.seals.manifests import Link, Loss, Manifest, Seal, next_place
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.ledger import Ledger, Shard, clock, every, for_each_shard
from bahi.storage.postgres import commits
from bahi.storage.postgres.connections import Row
from bahi.storage.postgres.leases import Lease
from bahi.storage.vault.vault_layout import seal_name

SEAL_AGE = Gauge("bahi_last_seal_age_seconds", "Age of a shard's latest seal", ["shard"])
UNSEALED_AGE = Gauge("bahi_unsealed_seconds", "Age of the oldest record with no seal", ["shard"])
INTERVAL = Gauge("bahi_seal_interval_seconds", "How long a record may wait for one", ["shard"])
BLOCKED = Gauge("bahi_sealing_blocked", "1 if this server's last try at sealing failed", ["shard"])

_LOOK_SECONDS = 5
_RETRY_SECONDS = 60
_LEASE_SECONDS = 2
_STANDBY_SECONDS = 10

log = structlog.get_logger()


async def seal_all(auditor: Auditor, progress: Progress = silently) -> list[Seal]:
    """Seal all that is posted by now, and return the new seals. No shard holds up another."""
    made: list[Seal] = []
    problems, may_pass = [], True

    def report(count: int, part: float | None = None) -> None:
        progress(sum(seal.manifest.contents.count for seal in made) + count, part)

    for journal in await auditor.journals():
        try:
            made += await seal_journal(auditor, journal, report)
        except (EvidenceError, Fault) as error:
            cause = error.detail if isinstance(error, Fault) else error
            may_pass = may_pass and isinstance(error, Fault)
            problems.append(f"shard {journal.name} is not sealed: {cause}")
    if problems:
        detail = "; ".join(problems)
        raise Fault(Code.UNAVAILABLE, detail) if may_pass else EvidenceError(detail)
    return made


async def is_all_sealed(auditor: Auditor) -> bool:
    """Tell whether every shard's chain is known to end with its last record."""
    try:
        for journal in await auditor.journals():
            head = await _durable_head(auditor, journal)
            latest = await end_of_chain(auditor, journal)
            if head > (latest.sealed_through if latest else 0):
                return False
            if latest:
                await _note(journal, latest)
    except (EvidenceError, Fault):
        return False  # Sealing says what is wrong, and goes on with the other shards.
    return True


async def seal_journal(
    auditor: Auditor, journal: Journal, progress: Progress = silently
) -> list[Seal]:
    """Seal one shard up to its present head, and return the new seals."""
    goal = await _durable_head(auditor, journal)
    made: list[Seal] = []
    start = None
    while True:
        latest = await end_of_chain(auditor, journal)
        if latest:
            await _note(journal, latest)
        sealed = latest.sealed_through if latest else 0
        if sealed >= goal:
            return made
        start = sealed if start is None else start
        report = partial(_report, progress, start, goal)
        if seal := await _seal_next(auditor, journal, latest, goal, report):
            made.append(seal)


def _report(
    progress: Progress, start: int, goal: int, count: int, part: float | None = None
) -> None:
    progress(count - start, min((count - start) / (goal - start), 1))


async def _durable_head(auditor: Auditor, journal: Journal) -> int:
    """Return the head once any synchronous standby has it, so no failover loses a sealed record."""
    async with journal.rows.session() as connection:
        head: int = await connection.fetchval(SQL["head"])
        if auditor.require_standby or await connection.fetchval(commits.SQL["waits_for_standby"]):
            try:
                await asyncio.wait_for(commits.Replicated().confirm(connection), _STANDBY_SECONDS)
            except TimeoutError:
                raise Fault(Code.UNAVAILABLE, "the standby lacks the latest commit") from None
    return head


async def _seal_next(
    auditor: Auditor, journal: Journal, latest: Link | None, goal: int, progress: Progress
) -> Seal | None:
    """Make the seal that follows `latest`. Return None if another sealer stored it first."""
    await clock.now(journal.rows)  # The vault dates its locks, so no file goes in by a wrong clock.
    # After the latest seal was read, so that this key is no older than that one's.
    signer = await in_thread(signing_keys.signer, auditor.data, auditor.vault)
    # Loading Arrow would stall the event loop.
    await in_thread(import_module, "bahi.features.audit.seals.export")
    from bahi.features.audit.seals.export import export

    first, after_loss = next_place(latest)
    exported = await export(auditor, journal, first, after_loss, goal, progress)
    manifest = Manifest(
        ledger=auditor.id,
        shard=journal.number,
        shard_name=journal.name,
        number=latest.number + 1 if latest else 1,
        first_seq=first,
        last_seq=exported.window.last,
        previous=latest.signed.digest if latest else None,
        sealed_at=await clock.now(journal.rows),
        contents=exported.contents,
        files=exported.files,
        after_loss=after_loss,
    )
    manifest = replace(manifest, root_signature=signer.sign(manifest.as_root()).signature)
    seal = Seal(manifest, signer.sign(manifest))
    name = seal_name(journal.number, manifest.number)
    return seal if await in_thread(auditor.vault.put, name, seal.signed.to_bytes()) else None


async def _note(journal: Journal, link: Link) -> None:
    made_at = link.statement.recorded_at if isinstance(link, Loss) else link.manifest.sealed_at
    fields = {"number": link.number, "last_seq": link.sealed_through, "sealed_at": made_at}
    await journal.rows.query(SQL["note"], digest=link.signed.digest, **fields)


async def run_sealing(ledger: Ledger, auditor: Auditor, interval: timedelta) -> None:
    """Seal each shard once its oldest unsealed record is `interval` old, and so never if idle."""

    async def seal_shard(shard: Shard) -> None:
        INTERVAL.labels(shard.name).set(interval.total_seconds())
        await every(_LOOK_SECONDS, "sealing", _Schedule(auditor, shard, interval).look)

    await for_each_shard(ledger, "sealing", seal_shard)


class _Schedule:
    def __init__(self, auditor: Auditor, shard: Shard, interval: timedelta) -> None:
        self._auditor = auditor
        self._shard = shard
        self._interval = interval
        self._in_doubt = True  # At start-up, since the database may have been restored.
        self._next_try = 0.0
        self._waiting_after: int | None = None  # The last sealed, if the next is in the future.
        self._waiting_since = timedelta()  # On the clock of elapsed time.

    async def look(self) -> None:
        """Update the shard's metrics, and seal it if that is due."""
        name = self._shard.name
        reading, status = await clock.read(self._shard.background, SQL["status"])
        now = clock.CLOCK.check(reading)
        waited = self._waited(status, now)
        UNSEALED_AGE.labels(name).set(waited.total_seconds())
        if status["number"]:
            SEAL_AGE.labels(name).set(max((now - status["sealed_at"]).total_seconds(), 0))
        is_due = waited >= self._interval
        if not (is_due or self._in_doubt) or time.monotonic() < self._next_try:
            return
        try:
            journal = await self._auditor.journal(self._shard.number)
            await end_of_chain(self._auditor, journal)
            if is_due:
                await self._seal(journal)
            self._in_doubt = False
        except (EvidenceError, OSError) as error:
            log.error("sealing_blocked", shard=name, cause=str(error))
            self._in_doubt, self._next_try = True, time.monotonic() + _RETRY_SECONDS
        BLOCKED.labels(name).set(self._in_doubt)

    def _waited(self, status: Row, now: datetime) -> timedelta:
        """Return for how long the oldest unsealed record has waited.

        One that is dated in the future has waited since this server first saw it. The first such
        record may have waited through a restart, so it is due at once.
        """
        since: datetime | None = status["unsealed_since"]
        if since is None:
            return timedelta()
        if not lead_of(since, now):
            return max(now - since, timedelta())
        if status["sealed"] != self._waiting_after:
            is_first = self._waiting_after is None
            self._waiting_after = status["sealed"]
            self._waiting_since = clock.elapsed() - (self._interval if is_first else timedelta())
        return clock.elapsed() - self._waiting_since

    async def _seal(self, journal: Journal) -> None:
        """Seal under a lease, which only saves servers from doing the same work."""
        lease = Lease(self._shard.lookups, "sealing")
        keeping = asyncio.create_task(lease.keep())
        try:
            await asyncio.wait_for(lease.run(partial(asyncio.sleep, 0)), _LEASE_SECONDS)
        except TimeoutError:
            pass  # Another server is at it.
        else:
            for seal in await seal_journal(self._auditor, journal):
                log.info("sealed", shard=journal.name, seal=seal.number, digest=seal.signed.digest)
        finally:
            keeping.cancel()
            await asyncio.wait([keeping])
