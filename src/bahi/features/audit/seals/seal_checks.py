"""Checks each seal's manifest against its files, and those against PostgreSQL."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from bahi.features.audit import signing_keys
from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.findings import Finding, Progress, faults_in, silently
from bahi.features.audit.seals import chains, manifests
from bahi.features.audit.seals.chains import History
from bahi.features.audit.seals.continuity import (
    RESTORE_REMEDY,
    SQL,
    check_not_restored,
    vanished_shards,
)
from bahi.features.audit.seals.manifests import Chain, Loss, Seal
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.storage.vault.vault import Folder
from bahi.storage.vault.vault_layout import TABLES, file_name, folder_of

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

    histories: list[tuple[Journal | None, History]] = []
    for journal in await auditor.journals():
        history, found = await check_chain(auditor, journal, public_key)
        histories.append((journal, history))
        findings += found
    for chain in await vanished_shards(auditor):
        history, found = await check_vanished(auditor, chain, public_key)
        histories.append((None, history))
        findings += found

    every = [seal for _, history in histories for seal in history.seals]
    advance = manifests.counter(every, progress)
    for owner, history in histories:
        findings += [loss.finding() for loss in history.losses]
        for seal in history.seals:
            through = chains.kept_through(seal, history.losses)
            findings += await check_seal(
                auditor, owner, seal, through, advance, recompute=recompute
            )
    return findings


async def check_range(auditor: Auditor, journal: Journal, first: int, last: int) -> list[Finding]:
    """Check that these records are sealed, and that their files hold them exactly."""
    history, findings = await check_chain(auditor, journal)
    sealed = history.last.sealed_through if history.last else 0
    if sealed < last:
        findings.append(Finding("seals", f"record {sealed + 1} is not sealed", journal.name))
    for seal in history.seals:
        through = chains.kept_through(seal, history.losses)
        if seal.manifest.first_seq <= last and through >= first:
            findings += await check_seal(auditor, journal, seal, through, recompute=True)
    return findings


async def check_chain(
    auditor: Auditor, journal: Journal, public_key: Path | None = None
) -> tuple[History, list[Finding]]:
    """Check a shard's manifests, and that the database goes on from the last. It opens no file."""
    history, findings = await check_links(auditor, journal, public_key)
    if history.last:
        try:
            await check_not_restored(journal.rows, history.last)
        except EvidenceError as error:
            findings.append(Finding("seals", str(error), journal.name))
    return history, findings


async def check_links(
    auditor: Auditor, journal: Journal, public_key: Path | None = None
) -> tuple[History, list[Finding]]:
    """Check that the vault has every link that the ledger made, and no file of any other."""
    # All that follows a seal is read before the seals, so a sealer at work raises no alarm.
    notes: dict[int, str] = dict(map(tuple, await journal.rows.fetch(SQL["notes"])))
    [[pruned]] = await journal.rows.fetch(SQL["pruned"])
    files = await files_of(auditor, journal.number)
    numbers = await in_thread(manifests.seal_numbers, auditor.vault, journal.number)
    chain = Chain(auditor.id, journal.number, journal.name)
    history, findings = await _walk(auditor, chain, numbers, public_key)

    stored = max(numbers, default=0)
    problems = []
    if stored < max(notes, default=0):
        gone = manifests.missing(stored + 1, max(notes))
        problems.append(f"{gone} from the vault {auditor.vault}")
    for link in history.links:
        if notes.get(link.number) not in (None, link.signed.digest):
            problems.append(f"{link} is not the one that the ledger made")
    if not findings and not problems:
        sealed = history.last.sealed_through if history.last else 0
        if pruned > sealed:
            problems.append(f"records {sealed + 1} to {pruned} were pruned, and no seal has them")
        expected = _expected_files(journal.number, history)
        # A query over the warehouse would count them.
        problems += [f"{name} belongs to no seal" for name in files if name not in expected]
    return history, findings + [Finding("seals", problem, journal.name) for problem in problems]


async def check_vanished(
    auditor: Auditor, chain: Chain, public_key: Path | None = None
) -> tuple[History, list[Finding]]:
    """Check the chain of a shard that the ledger lacks. It must end with the loss of everything."""
    history, findings = await check_vanished_links(auditor, chain, public_key)
    if not isinstance(history.last, Loss) or history.last.statement.last_kept_seq:
        detail = (
            f"the vault has a shard-{chain.shard}, the ledger none: the database has been "
            f"restored to an earlier point. {RESTORE_REMEDY}"
        )
        findings.append(Finding("seals", detail))
    return history, findings


async def check_vanished_links(
    auditor: Auditor, chain: Chain, public_key: Path | None = None
) -> tuple[History, list[Finding]]:
    """Check the signatures and order of the links of a shard that the ledger lacks."""
    numbers = await in_thread(manifests.seal_numbers, auditor.vault, chain.shard)
    return await _walk(auditor, chain, numbers, public_key)


async def files_of(auditor: Auditor, shard: int) -> list[str]:
    """Return the names of all of a shard's Parquet files."""
    folders = [await in_thread(auditor.vault.names, folder_of(shard, table)) for table in TABLES]
    return [name for names in folders for name in names if name.endswith(".parquet")]


async def _walk(
    auditor: Auditor, chain: Chain, numbers: list[int], public_key: Path | None
) -> tuple[History, list[Finding]]:
    try:
        keys = await in_thread(signing_keys.trusted_keys, auditor.data, auditor.vault, public_key)
    except EvidenceError as error:
        return History(), [Finding("seals", str(error), chain.shard_name)]
    return await in_thread(chains.walk_chain, auditor.vault, keys, chain, numbers)


def _expected_files(shard: int, history: History) -> set[str]:
    """Return the files of every seal, of every loss, and of the seal to come."""
    first_seq, after_loss = manifests.next_place(history.last)
    return {
        *(seal.file(table) for seal in history.seals for table in TABLES),
        *(name for loss in history.losses for name in loss.statement.files),
        *(file_name(shard, table, first_seq, after_loss) for table in TABLES),
    }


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
