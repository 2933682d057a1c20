"""Checks what PostgreSQL keeps in place of pruned records against their files.

The other checks count on from the checkpoints, so a false one would hide a false balance.
"""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.findings import Finding, Progress, silently
from bahi.features.audit.pruning import pruned_items
from bahi.features.audit.seals import chains
from bahi.features.audit.seals.manifests import Seal
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.storage.vault.vault import Vault
from bahi.storage.vault.vault_layout import PRUNED_TABLES

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Database

SQL = queries.load(__file__)

_CHECK = "archive"


async def check_archive(
    auditor: Auditor, progress: Progress = silently, kept_in: Path | None = None
) -> list[Finding]:
    """Check every shard's checkpoints. This trusts the files, so check the seals first.

    With `kept_in`, the files' sums are kept in that folder, and a later check goes on from them.
    """
    findings = []
    for journal in await auditor.journals():
        kept = kept_in / f"archive-{journal.number}" if kept_in else None
        found = await _check_journal(auditor, journal, progress, kept)
        if found and kept:  # It may be the kept sums that are damaged, and not the books.
            await in_thread(shutil.rmtree, kept, ignore_errors=True)
            found = await _check_journal(auditor, journal, progress, None)
        findings += found
    return findings


async def _check_journal(
    auditor: Auditor, journal: Journal, progress: Progress, kept: Path | None
) -> list[Finding]:
    try:
        found = await _check_checkpoints(auditor.vault, journal, progress, kept)
        return found or await pruned_items.check_items(auditor, journal)
    except EvidenceError as error:
        return [Finding(_CHECK, str(error), journal.name)]


async def _check_checkpoints(
    vault: Vault, journal: Journal, progress: Progress, kept: Path | None
) -> list[Finding]:
    with tempfile.TemporaryDirectory() as scratch:
        checkpoints = Path(scratch) / "checkpoints.csv"
        async with (
            journal.rows.session() as connection,
            connection.transaction(isolation="repeatable_read", readonly=True),
        ):
            [pruned] = await connection.fetch(SQL["pruned"])
            listed = await connection.fetch(SQL["listed"])
            if not (pruned["through"] or pruned["has_checkpoints"]):
                return []
            await connection.copy_from_query(SQL["checkpoints"], output=checkpoints, format="csv")

        from bahi.features.audit import scratch_database

        folder, through = kept or Path(scratch), pruned["through"]
        await in_thread(folder.mkdir, exist_ok=True)
        with scratch_database.database_in(folder) as database:
            summed = await in_thread(_summed_before, database, vault, journal, through)
            true_list: set[tuple[Any, ...]] = set()
            seals = await in_thread(chains.current_seals, vault, journal.number)
            while (seal := await in_thread(_next, seals)) and seal.manifest.first_seq <= through:
                last = min(seal.manifest.last_seq, through)
                if last > summed:
                    await in_thread(_add, database, vault, seal, summed, last)
                true_list.update(await in_thread(_listing, database, seal))
                progress(last, last / through)
            if kept and through > summed:
                await in_thread(database.execute, SQL["merge_parts"])
            differences = _differences(database, journal, pruned, listed, true_list, checkpoints)
            return await in_thread(list, differences)


def _next(seals: Iterator[Seal]) -> Seal | None:
    return next(seals, None)


def _summed_before(database: "Database", vault: Vault, journal: Journal, through: int) -> int:
    """Return the last record that is summed already. After a restore, it may begin again."""
    database.execute(SQL["tables"])
    for summed, digest in database.execute(SQL["summed"]).fetchall():
        seal = chains.seal_of(vault, journal.number, summed)
        if summed <= through and seal and seal.signed.digest == digest:
            return int(summed)
        database.execute(SQL["clear"] + SQL["tables"])
    return 0


def _add(database: "Database", vault: Vault, seal: Seal, after: int, through: int) -> None:
    """Add some of a seal's records to the sums, all or none."""
    from bahi.features.audit import scratch_database
    from bahi.features.audit.seals import sealed_files

    database.begin()
    with sealed_files.open_files(vault, sealed_files.names_of(seal)) as files:
        for table in PRUNED_TABLES:
            batches = sealed_files.batches(table, files[table])
            sql = SQL[f"add_{table}"]
            scratch_database.load(database, sql, batches, after=after, through=through)
    database.execute(SQL["note_summed"], {"through": through, "digest": seal.signed.digest})
    database.commit()


def _listing(database: "Database", seal: Seal) -> list[tuple[Any, ...]]:
    """Return the row that should list a seal's files, if any of its entries is pruned."""
    manifest = seal.manifest
    first, last = manifest.first_seq, manifest.last_seq
    [times] = database.execute(SQL["times"], {"first": first, "last": last}).fetchall()
    hashes = [manifest.files[table].sha256 for table in PRUNED_TABLES]
    return [] if None in times else [(first, last, *times, *hashes, manifest.after_loss)]


def _differences(
    database: "Database",
    journal: Journal,
    pruned: Row,
    listed: list[Row],
    true_list: set[tuple[Any, ...]],
    checkpoints: Path,
) -> Iterator[Finding]:
    everything = {"first": 0, "last": pruned["through"]}
    [(_, latest)] = database.execute(SQL["times"], everything).fetchall()
    unlike = database.execute(SQL["unlike_checkpoints"], {"path": str(checkpoints)}).fetchall()
    for [account] in unlike:
        detail = f"the checkpoint of {account} differs from its lines in the archive"
        yield Finding(_CHECK, detail, journal.name, account=account)
    for seq in sorted({row[0] for row in true_list ^ set(map(tuple, listed))}):
        detail = f"the files that start at record {seq} are not listed as they were sealed"
        yield Finding(_CHECK, detail, journal.name, seq)
    if pruned["latest"] != latest:
        detail = "the latest effective time in the archive is not the one that is kept"
        yield Finding(_CHECK, detail, journal.name)
