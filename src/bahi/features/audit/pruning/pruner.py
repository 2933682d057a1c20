"""Drops old partitions from PostgreSQL, once their seals' files are known to hold them.

One transaction switches every reader to the archive, and keeps what the tables must still answer.
Only then are the partitions detached and dropped. Any step can be cut short and taken up again.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta

import asyncpg
import structlog
from msgspec import Struct

from bahi.domain.errors import Fault
from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.findings import Progress, silently
from bahi.features.audit.pruning import pruned_items
from bahi.features.audit.seals import chains, seal_checks
from bahi.features.audit.seals.manifests import Seal
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.ledger import Ledger, Sites, clock, every
from bahi.ledger.archive.reader import UNPRUNED_SECONDS
from bahi.storage.postgres import queries, schema
from bahi.storage.postgres.connections import FRESH_PLANS, Connection, Pool, Row, is_same_database
from bahi.storage.postgres.leases import Lease
from bahi.storage.vault.vault_layout import PRUNED_TABLES
from bahi.telemetry import metrics

SQL = queries.load(__file__)

_ROUND_SECONDS = 60
_WORK_SECONDS = 24 * 3600
_READERS_SECONDS = 30  # For how long a round waits for readers of a pruned partition.
_SETTINGS = {
    **FRESH_PLANS,
    "lock_timeout": f"{_READERS_SECONDS}s",
    "client_connection_check_interval": "500ms",  # A pruner that is killed frees its lock.
}

log = structlog.get_logger()


class PruningStatus(Struct, frozen=True):
    """How much of a shard is pruned, and what the next pruning waits for."""

    shard: str
    records: int
    pruned: int  # The records up to this one.
    pruned_until: datetime | None  # When that was recorded.
    hot_bytes: int  # Of entries and their lines, with their indexes.
    waits_for: str | None  # Why no more can be pruned now, if none can.
    is_stuck: bool = False  # Waiting will not help.


class _Stuck(Exception):
    pass


async def run_pruning(
    ledger: Ledger, auditor: Auditor, sites: Sites, hot_window: timedelta
) -> None:
    """Prune every shard once a minute, on whichever server holds the lease."""
    lease = Lease(ledger.last_known.shards[0].lookups, "pruning")

    async def prune_all() -> None:
        for journal in await auditor.journals():
            try:
                status = await prune(auditor, journal, sites, hot_window)
            except Fault:  # The pool has logged it, and the other shards go on.
                metrics.WORK_FAILURES.labels("pruning").inc()
                continue
            if status.is_stuck:
                metrics.WORK_FAILURES.labels("pruning").inc()
                log.error("pruning_stuck", shard=journal.name, cause=status.waits_for)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(lease.keep())
        await every(_ROUND_SECONDS, "pruning", lambda: lease.run(prune_all))


async def status_of(auditor: Auditor, journal: Journal, hot_window: timedelta) -> PruningStatus:
    """Return a shard's status, and prune nothing."""
    [row] = await journal.rows.fetch(SQL["status"])
    return _status(journal, row, await _waits_for(auditor, journal, row, hot_window))


async def prune(
    auditor: Auditor,
    journal: Journal,
    sites: Sites,
    hot_window: timedelta,
    progress: Progress = silently,
) -> PruningStatus:
    """Prune every partition of a shard that may go, oldest first."""
    async with _as_owner(sites, journal) as owner:
        try:
            waits_for, is_stuck = await _prune(auditor, journal, owner, hot_window, progress), False
        except _Stuck as cause:
            waits_for, is_stuck = str(cause), True
    [row] = await journal.rows.fetch(SQL["status"])
    return _status(journal, row, waits_for, is_stuck)


async def _prune(
    auditor: Auditor, journal: Journal, owner: Connection, hot_window: timedelta, progress: Progress
) -> str:
    async with journal.rows.session() as reader:  # It is these rows that are compared with seals.
        is_same = await is_same_database(owner, reader)
    if not is_same:
        raise _Stuck("an --owner-database that names the same database as --database")
    if not await owner.fetchval(SQL["is_owner"]):
        raise _Stuck("the owner's URL, as --owner-database")
    if await owner.fetch(schema.CITUS):
        raise _Stuck("a database without Citus, which cannot detach a partition concurrently")
    if not await owner.fetchval(SQL["lock"]):
        return "another process, which is pruning it"
    while await _remove_partitions(owner):
        [row] = await owner.fetch(SQL["status"])
        if waits_for := await _waits_for(auditor, journal, row, hot_window):
            return waits_for
        after, through = row["through"], row["last_seq"]
        seals = await _verified_seals(auditor, journal, after, through)
        if not after:
            await owner.execute(SQL["begin"])
            await asyncio.sleep(1.5 * UNPRUNED_SECONDS)
        await _switch_to_archive(owner, after, through, seals)
        log.info("pruned", shard=journal.name, through=through)
        progress(through, through / row["records"])
    return "a long transaction to end, before a pruned partition is dropped"


async def _waits_for(
    auditor: Auditor, journal: Journal, row: Row, hot_window: timedelta
) -> str | None:
    through = row["last_seq"]
    if through is None or row["records"] <= through:
        return f"its oldest partition to fill, at record {through or row['through']:,}"
    if (due := row["last_created_at"] + hot_window) > await clock.now(journal.rows):
        return f"the hot window to pass, at {due.astimezone(auditor.zone):%Y-%m-%d %H:%M}"
    if row["sealed"] < through:
        return f"a seal over record {through:,}"
    for [exported] in await auditor.common.query(SQL["exported"], shard=journal.number):
        if exported < through:
            return f"a general-ledger export to pass record {through:,}"
    needs = await journal.rows.query(SQL["still_needed_by"], through=through)
    return f"{needs[0][0]} to pass record {through:,}" if needs else None


async def _verified_seals(
    auditor: Auditor, journal: Journal, after: int, through: int
) -> list[Seal]:
    """Return the seals over these records, once files and tables prove to be as signed."""
    try:
        findings = await seal_checks.check_range(auditor, journal, after + 1, through)
        if findings:
            raise EvidenceError(findings[0].detail)
        return await in_thread(chains.seals_over, auditor.vault, journal.number, after + 1, through)
    except (EvidenceError, OSError) as error:
        raise _Stuck(f"its seals to verify: {error}") from None


async def _switch_to_archive(
    owner: Connection, after: int, through: int, seals: list[Seal]
) -> None:
    span = {"after": after, "through": through}
    async with owner.transaction():
        if not await owner.fetch(*queries.bind(SQL["advance"], **span)):
            return
        await pruned_items.add_pruned(owner, after, through)
        for step in ("add_checkpoints", "add_commits", "add_holds", "add_corrections"):
            await owner.execute(*queries.bind(SQL[step], **span))
        for sealed in (seal.manifest for seal in seals):
            files = {table: sealed.files[table].sha256 for table in PRUNED_TABLES}
            place = {
                "first_seq": sealed.first_seq,
                "last_seq": sealed.last_seq,
                "after_loss": sealed.after_loss,
            }
            await owner.execute(*queries.bind(SQL["add_files"], **span, **place, **files))


async def _remove_partitions(owner: Connection) -> bool:
    """Detach and drop the pruned partitions. Return False if a reader is in the way."""
    for [first_seq] in await owner.fetch(SQL["leaving"]):
        if not await _older_snapshots_end(owner):
            return False
        # Entries go before their lines, on which the ledger's readers rely.
        partitions = {table: f"{table}_{first_seq:015}" for table in PRUNED_TABLES}
        try:
            for table, partition in partitions.items():
                attached = await owner.fetch(*queries.bind(SQL["attachment"], partition=partition))
                for [is_pending] in attached:
                    how = "FINALIZE" if is_pending else "CONCURRENTLY"
                    await owner.execute(f"ALTER TABLE {table} DETACH PARTITION {partition} {how}")
            async with owner.transaction():
                await owner.execute(f"DROP TABLE {', '.join(partitions.values())}")
                await owner.execute(*queries.bind(SQL["forget_range"], first_seq=first_seq))
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            return False
    return True


async def _older_snapshots_end(owner: Connection) -> bool:
    """Wait for snapshots from before the pruning, and return whether they all ended.

    Such a snapshot counts on the partitions, even if it has not locked them yet.
    """
    deadline = time.monotonic() + _READERS_SECONDS
    older = {tuple(row) for row in await owner.fetch(SQL["snapshots"])}
    while older and time.monotonic() < deadline:
        await asyncio.sleep(0.05)
        older &= {tuple(row) for row in await owner.fetch(SQL["snapshots"])}
    return not older


@asynccontextmanager
async def _as_owner(sites: Sites, journal: Journal) -> AsyncIterator[Connection]:
    site = sites.of(journal.name)
    url = site.owner_database or site.database
    assert url
    pool = Pool(
        url,
        schema.shard_schema(journal.number),
        size=1,
        deadline_s=_WORK_SECONDS,
        settings=_SETTINGS,
        label=f"the database of shard {journal.name}",
    )
    try:
        async with pool.session() as connection:
            yield connection
    finally:
        await pool.close()


def _status(
    journal: Journal, row: Row, waits_for: str | None, is_stuck: bool = False
) -> PruningStatus:
    return PruningStatus(
        journal.name,
        row["records"],
        row["through"],
        row["pruned_until"],
        row["bytes"],
        waits_for,
        is_stuck,
    )
