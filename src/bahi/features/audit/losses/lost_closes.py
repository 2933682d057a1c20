"""Finds the closes that were signed over records which a restore has since taken away."""

from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.closes import close_files
from bahi.features.audit.closes.close_files import Manifest
from bahi.features.audit.findings import Finding
from bahi.features.audit.seals import chains, manifests
from bahi.features.audit.seals.continuity import RESTORE_REMEDY, SQL, vanished_shards
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.ledger import closes


async def unjournalled(auditor: Auditor) -> list[Manifest]:
    """Return the closes that the ledger signed, and that no journal mentions."""
    names = await in_thread(auditor.vault.names, close_files.FOLDER)
    stored = [name.split("/")[1] for name in names if name.endswith("/manifest.json")]
    if not stored:
        return []
    journalled = await closes.journalled([journal.rows for journal in await auditor.journals()])
    found = []
    for id in sorted(set(stored) - {close.id for close in journalled}):
        try:
            signed = await in_thread(close_files.verified, auditor, id, None, None)
        except EvidenceError:
            continue  # It is not the ledger's, so the ledger has not lost it.
        found.append(close_files.manifest_of(signed))
    return found


async def shard_that_lost(close: Manifest, journals: list[Journal]) -> int | None:
    """Return the first shard that lacks its last record at the close.

    If the ledger lacks a whole shard of the close, that is put down to the first.
    """
    if len(close.journals) > len(journals):
        return 0
    for journal, end in zip(journals, close.journals, strict=False):
        [[found]] = await journal.rows.query(SQL["recorded"], seq=end.seq)
        if found != end.created_at:
            return journal.number
    return None


async def ids_of_lost(auditor: Auditor) -> set[str]:
    """Return the ids of the lost closes, whether or not a loss lists them yet."""
    journals = await auditor.journals()
    return {
        close.id
        for close in await unjournalled(auditor)
        if await shard_that_lost(close, journals) is not None
    }


async def _recorded(auditor: Auditor) -> set[str]:
    """Return the ids of the closes that a recorded loss lists."""
    shards = len(await auditor.journals()) + len(await vanished_shards(auditor))
    ids: set[str] = set()
    for shard in range(shards):
        numbers = await in_thread(manifests.seal_numbers, auditor.vault, shard)
        for loss in await in_thread(chains.read_losses, auditor.vault, shard, numbers):
            ids.update(loss.statement.closes)
    return ids


async def unrecorded(auditor: Auditor) -> dict[str, int]:
    """Return the lost closes that no loss lists yet, each with the shard that lost it."""
    if not (candidates := await unjournalled(auditor)):
        return {}
    known, journals = await _recorded(auditor), await auditor.journals()
    return {
        close.id: shard
        for close in candidates
        if close.id not in known and (shard := await shard_that_lost(close, journals)) is not None
    }


async def check_lost_closes(auditor: Auditor) -> list[Finding]:
    """Return a fault for each lost close that no recorded loss lists."""
    problem = "was signed over records that the database lacks: it has been restored to before that"
    try:
        lost = await unrecorded(auditor)
    except EvidenceError as error:
        return [Finding("closes", str(error))]
    return [Finding("closes", f"the close {id} {problem}. {RESTORE_REMEDY}") for id in lost]
