"""Writing an audit pack. It comes from the vault alone, so pruning makes no difference to it."""

import tempfile
from datetime import date, datetime, timedelta
from pathlib import Path

from msgspec.structs import replace

from bahi.audit import close_files, manifests, pack_balances, sealed_files, signing
from bahi.audit.auditor import Auditor
from bahi.audit.findings import Progress, silently
from bahi.audit.manifests import Chain, Seal
from bahi.audit.packs import BALANCES, CONTENTS, ChainEnd, Pack, has_before, is_carried
from bahi.audit.sealing import seal_all
from bahi.audit.signing import EvidenceError, Signed
from bahi.books import clock
from bahi.domain.times import EARLIEST, start_of_day
from bahi.storage.vault import Folder, Vault, sha256_of
from bahi.storage.vault_layout import TABLES, seal_name


async def export_pack(
    auditor: Auditor,
    path: Path,
    first_day: date | None,
    last_day: date,
    progress: Progress = silently,
) -> Pack:
    """It seals what is not yet sealed. The folder appears whole, or not at all."""
    if path.exists():
        raise EvidenceError(f"{path} exists: a pack needs a new folder")
    if not path.parent.is_dir():
        raise EvidenceError(f"there is no folder {path.parent}")
    journals = await auditor.journals()
    known_at = min([await clock.now(journal.rows) for journal in journals])
    await seal_all(auditor, progress)
    pack = Pack(
        ledger=auditor.id,
        timezone=auditor.zone.key,
        first_day=first_day,
        last_day=last_day,
        starts_at=start_of_day(first_day, auditor.zone) if first_day else EARLIEST,
        ends_at=start_of_day(last_day + timedelta(days=1), auditor.zone),
        known_at=known_at,
        shards=[],
        closes=[],
        balances_sha256="",
    )
    chains = [Chain(auditor.id, it.number, it.name) for it in journals]
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as scratch:
        draft = Folder(Path(scratch) / "pack")
        pack = _write(auditor, chains, pack, draft, progress)  # Here, so that Ctrl-C stops it.
        draft.path.rename(path)
    return pack


def _write(
    auditor: Auditor, shards: list[Chain], pack: Pack, draft: Folder, progress: Progress
) -> Pack:
    vault = auditor.vault
    numbers = [manifests.seal_numbers(vault, it.shard) for it in shards]
    closes = _closes(vault, pack.starts_at, pack.ends_at)
    signer = signing.signer(auditor.data, vault)
    keys = signing.trusted_keys(auditor.data, vault)
    chains = []
    for chain in shards:
        seals, findings = manifests.walk_chain(vault, keys, chain, numbers[chain.shard])
        if findings:
            raise EvidenceError(f"shard {chain.shard_name}: {findings[0].detail}")
        chains.append(seals)

    every = [seal for seals in chains for seal in seals]
    for seal in every:
        draft.put(seal_name(seal.manifest.shard, seal.manifest.number), seal.signed.to_bytes())
    names = vault.names(signing.KEYS)[: keys.index(signer.key) + 1]  # One may have come since.
    for close in closes:
        close_files.verified(auditor, close.id, None, None)
        names += [close_files.manifest_name(close.id), close_files.balances_name(close)]
    for name in names:
        with vault.open(name) as file:
            draft.put(name, file)
    _copy_and_sum(vault, every, pack, draft, progress)

    with draft.open(BALANCES) as file:
        ends = [
            ChainEnd(chain.shard_name, len(seals), seals[-1].signed.digest if seals else None)
            for chain, seals in zip(shards, chains, strict=True)
        ]
        ids = [close.id for close in closes]
        pack = replace(pack, shards=ends, closes=ids, balances_sha256=sha256_of(file))
    draft.put(CONTENTS, signer.sign(pack).to_bytes())
    return pack


def _copy_and_sum(
    vault: Vault, seals: list[Seal], pack: Pack, draft: Folder, progress: Progress
) -> None:
    start, end = pack.starts_at, pack.ends_at
    needed = [it for it in seals if is_carried(it, start, end) or has_before(it, start)]
    advance = manifests.counter(needed, progress)
    with pack_balances.balances(start, end, draft.path.parent) as balances:
        for seal in needed:
            is_copied = is_carried(seal, start, end)
            names = {it: seal.file(it) for it in TABLES if is_copied or it == "postings"}
            with sealed_files.open_files(vault, names) as files:
                if findings := sealed_files.check_hashes(seal, files):
                    raise EvidenceError(findings[0].detail)
                balances.add_postings(files["postings"])
                for table in names if is_copied else ():
                    draft.put(names[table], files[table])
            advance(seal.manifest.contents.count)
        with tempfile.TemporaryFile(dir=draft.path.parent) as file:
            balances.write(file)
            draft.put(BALANCES, file)


def _closes(vault: Vault, start: datetime, end: datetime) -> list[close_files.Manifest]:
    """The latest that ends where the period starts, and the latest that ends with it."""
    names = [name for name in vault.names(close_files.FOLDER) if name.endswith("/manifest.json")]
    every = [close_files.manifest_of(signing.parse(vault.get(it) or b"", Signed)) for it in names]
    latest = {close.ends_at: close for close in sorted(every, key=lambda it: it.closed_at)}
    return [latest[edge] for edge in (start, end) if edge in latest]
