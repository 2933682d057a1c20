"""Checks what PostgreSQL keeps in place of pruned records against their files.

The other checks count on from the checkpoints, so a false one would hide a false balance.
"""

import tempfile
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.findings import Finding, Progress, silently
from bahi.features.audit.pruning import pruned_items
from bahi.features.audit.seals import chains
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.storage.vault.vault import Vault
from bahi.storage.vault.vault_layout import PRUNED_TABLES

SQL = queries.load(__file__)

_CHECK = "archive"


async def check_archive(auditor: Auditor, progress: Progress = silently) -> list[Finding]:
    """Check every shard's checkpoints. This trusts the files, so check the seals first."""
    findings = []
    for journal in await auditor.journals():
        try:
            found = await _check_shard(auditor.vault, journal, progress)
            findings += found or await pruned_items.check_items(auditor, journal)
        except EvidenceError as error:
            findings.append(Finding(_CHECK, str(error), journal.name))
    return findings


async def _check_shard(vault: Vault, journal: Journal, progress: Progress) -> list[Finding]:
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = Path(folder) / "checkpoints.csv"
        async with (
            journal.rows.session() as connection,
            connection.transaction(isolation="repeatable_read", readonly=True),
        ):
            [pruned] = await connection.fetch(SQL["pruned"])
            listed = await connection.fetch(SQL["listed"])
            if not (pruned["through"] or pruned["has_checkpoints"]):
                return []
            await connection.copy_from_query(SQL["checkpoints"], output=checkpoints, format="csv")
        differences = _differences(vault, journal, pruned, listed, checkpoints, progress)
        return await in_thread(list, differences)


def _differences(
    vault: Vault,
    journal: Journal,
    pruned: Row,
    listed: list[Row],
    checkpoints: Path,
    progress: Progress,
) -> Iterator[Finding]:
    from bahi.features.audit import scratch_database
    from bahi.features.audit.seals import sealed_files

    through, every = pruned["through"], chains.current_seals(vault, journal.number)
    true_list: set[tuple[Any, ...]] = set()
    with scratch_database.database() as database:
        database.execute(SQL["tables"])
        for seal in takewhile(lambda seal: seal.manifest.first_seq <= through, every):
            manifest = seal.manifest
            with sealed_files.open_files(vault, sealed_files.names_of(seal)) as files:
                for table in PRUNED_TABLES:
                    batches = sealed_files.batches(table, files[table])
                    scratch_database.load(database, SQL[f"add_{table}"], batches, through=through)
            progress(manifest.last_seq, min(manifest.last_seq / through, 1))
            [times] = database.execute(SQL["times"], {"first_seq": manifest.first_seq}).fetchall()
            if None not in times:
                hashes = [manifest.files[table].sha256 for table in PRUNED_TABLES]
                true_list.add(
                    (manifest.first_seq, manifest.last_seq, *times, *hashes, manifest.after_loss)
                )
        [(_, latest)] = database.execute(SQL["times"], {"first_seq": 0}).fetchall()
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
