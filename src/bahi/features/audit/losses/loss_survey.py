"""Works out which sealed records a restore has taken from a shard's database.

A restore takes the journal's whole tail. Whatever has those numbers now was recorded at another
time, and every earlier record is just as it was sealed. Any other difference is an edit, which is
never accepted as a loss.
"""

from dataclasses import dataclass
from datetime import datetime

from bahi.domain.times import EARLIEST
from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.findings import Progress
from bahi.features.audit.seals import chain_checks, chains, manifests, seal_checks, sealed_files
from bahi.features.audit.seals.chains import History
from bahi.features.audit.seals.continuity import SQL
from bahi.features.audit.seals.manifests import Chain
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.storage.vault.vault import Vault
from bahi.storage.vault.vault_layout import TABLES, Table, file_name

_REFUSAL = "no loss was recorded, since a restore does not explain this"
_RECORD_TABLES: tuple[Table, ...] = ("entries", "changes")  # Each record is a row of one.


@dataclass(frozen=True)
class Survey:
    """What one shard has kept and lost of the records in its chain."""

    chain: Chain
    history: History
    last_kept_seq: int  # The last sealed record that the database still has.
    last_kept_at: datetime | None
    lost: range  # The numbers of the records that only the vault has.
    overlaps: bool  # What has their numbers now is dated before the last of them.


@dataclass(frozen=True)
class _Filed:
    """Records in the vault that the database should have."""

    names: dict[Table, str]
    first: int
    last: int


async def survey(
    auditor: Auditor, chain: Chain, journal: Journal | None, progress: Progress
) -> Survey:
    """Find what a shard has lost, and check all that it has kept."""
    history = History()
    if journal:
        _, findings = await chain_checks.check_links(auditor, journal, visit=history.add)
    else:
        _, findings = await chain_checks.check_vanished_links(auditor, chain, visit=history.add)
    seal_checks.require_sound(findings, _REFUSAL)

    sealed = [
        _Filed(sealed_files.names_of(seal), seal.manifest.first_seq, through)
        for seal in history.seals
        if (through := chains.kept_through(seal, history.losses)) >= seal.manifest.first_seq
    ]
    unfinished = await _unfinished_seal(auditor, chain, history)
    filed = sealed + unfinished
    last_filed = max((part.last for part in filed), default=0)
    first_lost, overlaps = 1, False
    if journal:
        first_lost, overlaps = await _first_lost(auditor.vault, journal, filed)
    last_kept = min(first_lost - 1, max((part.last for part in sealed), default=0))
    lost = range(first_lost, last_filed + 1)
    await _check_what_is_kept(auditor, journal, history, last_kept, progress)

    kept_at = None
    if journal:
        [[kept_at]] = await journal.rows.query(SQL["recorded"], seq=last_kept)
    return Survey(chain, history, last_kept, kept_at, lost, overlaps)


async def _unfinished_seal(auditor: Auditor, chain: Chain, history: History) -> list[_Filed]:
    """Return the window whose files a sealer stored before it stopped, if there is one."""
    first, after_loss = manifests.next_place(history.last)
    stored = await chain_checks.files_of(auditor, chain.shard)
    names = {table: file_name(chain.shard, table, first, after_loss) for table in TABLES}
    names = {table: name for table, name in names.items() if name in stored}
    if "entries" not in names:
        return []
    with await in_thread(auditor.vault.open, names["entries"]) as file:
        _, last = await in_thread(sealed_files.read_labels, file)
    return [_Filed(names, first, last)]


async def _first_lost(vault: Vault, journal: Journal, filed: list[_Filed]) -> tuple[int, bool]:
    """Return the first filed record that the database lacks, or has with another time.

    Also tell whether its replacement is dated before the last filed record.
    """
    [[head]] = await journal.rows.fetch(SQL["head"])
    first_lost = min(head, max((part.last for part in filed), default=0)) + 1
    last_same, last_filed_at = 0, EARLIEST
    for part in sorted(filed, key=lambda part: part.last, reverse=True):
        if part.last < first_lost and last_same:
            break  # The check of what is kept reads the rest.
        times = await in_thread(_times_in, vault, part)
        last_filed_at = max([last_filed_at, *(at for seq, at in times.items() if seq <= part.last)])
        for start, end in sealed_files.runs(part.first, min(part.last, head)):
            rows = await journal.rows.query(SQL["recorded_between"], first=start, last=end)
            for seq, created_at in rows:
                if created_at is None:
                    raise _edited(journal, f"record {seq} is missing from the journal's middle")
                if created_at == times.get(seq):
                    last_same = max(last_same, seq)
                elif seq in times:
                    first_lost = min(first_lost, seq)
    if last_same > first_lost:
        raise _edited(journal, f"record {first_lost} has changed, and record {last_same} has not")
    [[replaced_at]] = await journal.rows.query(SQL["recorded"], seq=first_lost)
    return first_lost, replaced_at is not None and replaced_at < last_filed_at


def _times_in(vault: Vault, part: _Filed) -> dict[int, datetime]:
    names = {table: part.names[table] for table in _RECORD_TABLES if table in part.names}
    times: dict[int, datetime] = {}
    with sealed_files.open_files(vault, names) as files:
        for table, file in files.items():
            for batch in sealed_files.batches(table, file):
                seqs, made = batch["seq"].to_pylist(), batch["created_at"].to_pylist()
                times.update(zip(seqs, made, strict=True))
    return times


async def _check_what_is_kept(
    auditor: Auditor, journal: Journal | None, history: History, last_kept: int, progress: Progress
) -> None:
    if journal:
        sealed_through, cut_off = chains.split_at(history, last_kept)
        # A seal is noted after its records are made, so no backup has the note without them.
        for number, _ in await journal.rows.query(SQL["notes"], numbers=cut_off):
            raise _edited(journal, f"the database noted seal {number}, but lacks its records")
        [[pruned]] = await journal.rows.fetch(SQL["pruned"])
        if pruned > sealed_through:
            raise _edited(journal, f"record {pruned} is pruned, and its seal would be set aside")
    advance = manifests.counter(history.seals, progress)
    for seal in history.seals:
        through = min(chains.kept_through(seal, history.losses), last_kept)
        findings = await seal_checks.check_seal(auditor, journal, seal, through, advance)
        seal_checks.require_sound(findings, _REFUSAL)


def _edited(journal: Journal, detail: str) -> EvidenceError:
    return EvidenceError(f"{_REFUSAL}: shard {journal.name}: {detail}")
