"""Checks each seal's manifest against its files, and those against PostgreSQL."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from bahi.features.audit import signing_keys
from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.findings import Finding, Progress, counter, faults_in, silently
from bahi.features.audit.seals import chain_checks, chains
from bahi.features.audit.seals.chains import Walk
from bahi.features.audit.seals.continuity import SQL, vanished_shards
from bahi.features.audit.seals.manifests import Seal
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.storage.vault.vault import Folder

if TYPE_CHECKING:
    from bahi.features.audit.seals.sealed_files import Files, Tally

_RECORDS_NAMED = 10  # For each seal.


async def check_seals(
    auditor: Auditor,
    public_key: Path | None = None,
    progress: Progress = silently,
    *,
    recompute: bool = True,
) -> list[Finding]:
    """Check every seal of every shard. Without a public key, it trusts the data folder's keys."""
    if public_key:
        signing_keys.read_public_key(public_key)  # A wrong file is no fault of the books.
    findings = []
    has_anchor = public_key or Folder(auditor.data).names(signing_keys.KEYS)
    listed = await in_thread(auditor.vault.names, signing_keys.KEYS)
    if listed and not has_anchor:
        detail = "with no key in the data folder, the vault vouches for itself: give --public-key"
        findings.append(Finding("seals", detail, level="warning"))

    walks: list[tuple[Journal | None, Walk]] = []
    for journal in await auditor.journals():
        walk, found = await chain_checks.check_chain(auditor, journal, public_key)
        walks.append((journal, walk))
        findings += found
    for chain in await vanished_shards(auditor):
        walk, found = await chain_checks.check_vanished(auditor, chain, public_key)
        walks.append((None, walk))
        findings += found

    advance = counter(sum(walk.records for _, walk in walks), progress)
    for owner, walk in walks:
        findings += [loss.finding() for loss in walk.losses]
        async for seal in chain_checks.seals_of(walk):
            through = chains.kept_through(seal, walk.losses)
            findings += await check_seal(
                auditor, owner, seal, through, advance, recompute=recompute
            )
    return findings


async def check_range(auditor: Auditor, journal: Journal, first: int, last: int) -> list[Finding]:
    """Check that these records are sealed, and that their files hold them exactly."""
    walk, findings = await chain_checks.check_chain(auditor, journal)
    sealed = walk.last.sealed_through if walk.last else 0
    if sealed < last:
        findings.append(Finding("seals", f"record {sealed + 1} is not sealed", journal.name))
    async for seal in chain_checks.seals_of(walk):
        through = chains.kept_through(seal, walk.losses)
        if seal.manifest.first_seq <= last and through >= first:
            findings += await check_seal(auditor, journal, seal, through, recompute=True)
    return findings


async def check_seal(
    auditor: Auditor,
    journal: Journal | None,
    seal: Seal,
    through: int,
    advance: Callable[[int], None] = silently,
    *,
    recompute: bool = False,
) -> list[Finding]:
    """Check a seal's files, and that PostgreSQL has the same records, up to the one `through`.

    The files' signed hashes are enough to show any change. With `recompute`, the Merkle root and
    the totals are worked out again too, which takes several times as long.
    """
    from bahi.features.audit.seals import sealed_files

    findings: list[Finding] = []
    try:
        async with AsyncExitStack() as stack:
            opening = in_thread(sealed_files.open_files, auditor.vault, sealed_files.names_of(seal))
            files = stack.enter_context(await opening)
            findings += await in_thread(sealed_files.check_hashes, seal, files)
            tally = None
            if recompute or findings:
                salt, _ = await in_thread(sealed_files.read_labels, files["entries"])
                tally = sealed_files.Tally(salt)
            departures = await _compare(journal, seal, through, files, tally, advance)
    except EvidenceError as error:
        if isinstance(error, sealed_files.UnreadableFile) and not findings:
            raise OSError(str(error)) from None  # The hashes held, so the fault is the vault's.
        return [*findings, seal.fault(str(error))]

    altered = sealed_files.check_contents(seal, tally) if tally else []
    where = "between PostgreSQL and those files" if altered else "in PostgreSQL"
    named = [seal.fault(f"{where}, record {seq} {how}", seq) for seq, how in departures]
    if len(named) == _RECORDS_NAMED:
        named.append(seal.fault("later records may differ too"))
    return findings + altered + named


async def _compare(
    journal: Journal | None,
    seal: Seal,
    through: int,
    files: "Files",
    tally: "Tally | None",
    advance: Callable[[int], None],
) -> list[tuple[int, str]]:
    """Return the first records in which PostgreSQL departs from the files, and fill the tally."""
    from bahi.features.audit.seals import sealed_files, sealed_rows

    first, last = seal.manifest.first_seq, seal.manifest.last_seq
    departures: list[tuple[int, str]] = []
    async with AsyncExitStack() as stack:
        fetched = None
        if journal and through >= first:
            fetched = sealed_rows.table_runs(journal.rows, first, through)
            stack.push_async_callback(fetched.aclose)
        in_files = sealed_files.read_runs(files, first, last)
        for start, end in sealed_files.runs(first, last):
            filed = await in_thread(next, in_files)
            if tally:
                await in_thread(tally.add, filed)
            if journal and fetched and start <= through:
                found = await anext(fetched)
                if through < end:
                    filed = sealed_rows.up_to(filed, through)
                if found != filed and len(departures) < _RECORDS_NAMED:
                    # Read after the rows, since pruning moves it before it takes any away.
                    [[pruned]] = await journal.rows.fetch(SQL["pruned"])
                    if pruned >= start:
                        found = sealed_rows.unpruned(found, pruned)
                        filed = sealed_rows.unpruned(filed, pruned)
                    room = _RECORDS_NAMED - len(departures)
                    departures += await in_thread(sealed_rows.differences, found, filed, room)
            advance(end - start + 1)
    return departures


def require_sound(findings: list[Finding], refusal: str) -> None:
    """Raise EvidenceError, with these words and the first fault, if there is a fault."""
    for fault in faults_in(findings):
        shard = f"shard {fault.shard}: " if fault.shard else ""
        raise EvidenceError(f"{refusal}: {shard}{fault.detail}")
