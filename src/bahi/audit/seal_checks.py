"""Do the seals hold? Each manifest is set against its files, and those against PostgreSQL."""

from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from bahi.audit import manifests, signing
from bahi.audit.auditor import Auditor, Journal
from bahi.audit.continuity import SQL, check_not_restored
from bahi.audit.findings import Finding, Progress, silently
from bahi.audit.manifests import Seal
from bahi.audit.signing import EvidenceError
from bahi.audit.threads import in_thread
from bahi.storage.vault import Folder
from bahi.storage.vault_layout import TABLES, file_name, folder_of

_RECORDS_NAMED = 10  # For each seal.


async def check_seals(
    auditor: Auditor, public_key: Path | None = None, progress: Progress = silently
) -> list[Finding]:
    """Of every shard. Without a public key, it trusts the keys in the data folder."""
    if public_key:
        signing.read_public_key(public_key)  # A wrong file is no fault of the books.
    findings = []
    has_anchor = public_key or Folder(auditor.data).names(signing.KEYS)
    listed = await in_thread(auditor.vault.names, signing.KEYS)
    if listed and not has_anchor:
        detail = "with no key in the data folder, the vault vouches for itself: give --public-key"
        findings.append(Finding("seals", detail, level="warning"))

    journals = await auditor.journals()
    chains = {}
    for journal in journals:
        chains[journal], found = await _check_chain(auditor, journal, public_key)
        findings += found
    if await in_thread(manifests.seal_numbers, auditor.vault, len(journals)):
        findings.append(Finding("seals", f"the vault has a shard-{len(journals)}, the ledger none"))

    advance = manifests.counter([it for seals in chains.values() for it in seals], progress)
    for journal, seals in chains.items():
        for seal in seals:
            findings += await _check_seal(auditor, journal, seal, advance)
    return findings


async def check_range(auditor: Auditor, journal: Journal, first: int, last: int) -> list[Finding]:
    """Nothing is found only if these records are sealed, and their files hold them exactly."""
    seals, findings = await _check_chain(auditor, journal, None)
    sealed = seals[-1].manifest.last_seq if seals else 0
    if sealed < last:
        findings.append(Finding("seals", f"record {sealed + 1} is not sealed", journal.name))
    for seal in seals:
        if seal.manifest.first_seq <= last and seal.manifest.last_seq >= first:
            findings += await _check_seal(auditor, journal, seal, silently)
    return findings


async def _check_chain(
    auditor: Auditor, journal: Journal, public_key: Path | None
) -> tuple[list[Seal], list[Finding]]:
    vault, shard = auditor.vault, journal.number
    # All that follows a seal is read before the seals, so a sealer at work raises no alarm.
    notes: dict[int, str] = dict(map(tuple, await journal.rows.fetch(SQL["notes"])))
    [[pruned]] = await journal.rows.fetch(SQL["pruned"])
    files = [name for it in TABLES for name in await in_thread(vault.names, folder_of(shard, it))]
    numbers = await in_thread(manifests.seal_numbers, vault, shard)
    try:
        keys = await in_thread(signing.trusted_keys, auditor.data, vault, public_key)
    except EvidenceError as error:
        return [], [Finding("seals", str(error), journal.name)]
    chain = manifests.Chain(auditor.id, shard, journal.name)
    seals, findings = await in_thread(manifests.walk_chain, vault, keys, chain, numbers)

    stored = max(numbers, default=0)
    problems = []
    if stored < max(notes, default=0):
        problems.append(f"{manifests.missing(stored + 1, max(notes))} from the vault {vault}")
    for seal in seals:
        if notes.get(seal.manifest.number) not in (None, seal.signed.digest):
            problems.append(f"{seal} is not the one that the ledger made")
    if not findings and not problems:
        sealed = seals[-1].manifest.last_seq if seals else 0
        if pruned > sealed:
            problems.append(f"records {sealed + 1} to {pruned} were pruned, and no seal has them")
        starts = {seal.manifest.first_seq for seal in seals} | {sealed + 1}
        expected = {file_name(shard, table, start) for table in TABLES for start in starts}
        # A query over the warehouse would count them.
        strays = [name for name in files if name.endswith(".parquet") and name not in expected]
        problems += [f"{name} belongs to no seal" for name in strays]
    if seals:
        try:
            await check_not_restored(journal.rows, seals[-1])
        except EvidenceError as error:
            problems.append(str(error))
    return seals, findings + [Finding("seals", problem, journal.name) for problem in problems]


async def _check_seal(
    auditor: Auditor, journal: Journal, seal: Seal, advance: Callable[[int], None]
) -> list[Finding]:
    from bahi.audit import sealed_files, sealed_rows

    first, last = seal.manifest.first_seq, seal.manifest.last_seq
    findings: list[Finding] = []
    departures: list[tuple[int, str]] = []
    try:
        async with AsyncExitStack() as stack:
            opening = in_thread(sealed_files.open_files, auditor.vault, sealed_files.names_of(seal))
            files = stack.enter_context(await opening)
            fetched = sealed_rows.table_runs(journal.rows, first, last)
            stack.push_async_callback(fetched.aclose)
            findings += await in_thread(sealed_files.check_hashes, seal, files)
            salt, _ = await in_thread(sealed_files.read_labels, files["entries"])
            tally, in_files = sealed_files.Tally(salt), sealed_files.read_runs(files, first, last)
            for start, end in sealed_files.runs(first, last):
                found, filed = await anext(fetched), await in_thread(next, in_files)
                await in_thread(tally.add, filed)
                if found != filed and len(departures) < _RECORDS_NAMED:
                    # Read after the rows, since pruning moves it before it takes any away.
                    [[pruned]] = await journal.rows.fetch(SQL["pruned"])
                    if pruned >= start:
                        found, filed = (sealed_rows.unpruned(it, pruned) for it in (found, filed))
                    room = _RECORDS_NAMED - len(departures)
                    departures += await in_thread(sealed_rows.differences, found, filed, room)
                advance(end - start + 1)
    except EvidenceError as error:
        return [*findings, seal.fault(str(error))]

    altered = sealed_files.check_contents(seal, tally)
    where = "between PostgreSQL and those files" if altered else "in PostgreSQL"
    named = [seal.fault(f"{where}, record {seq} {how}", seq) for seq, how in departures]
    if len(named) == _RECORDS_NAMED:
        named.append(seal.fault("later records may differ too"))
    return findings + altered + named
