"""Writes an audit pack. Its contents come from the vault, so pruning makes no difference."""

import tempfile
from datetime import date, timedelta
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from bahi.domain.times import EARLIEST, start_of_day
from bahi.features.audit import signing_keys
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.closes import close_files
from bahi.features.audit.findings import Progress, silently
from bahi.features.audit.losses import lost_closes
from bahi.features.audit.packs import pack_balances
from bahi.features.audit.packs.pack_checks import (
    BALANCES,
    CONTENTS,
    SET_ASIDE,
    ChainEnd,
    Pack,
    has_before,
    is_carried,
)
from bahi.features.audit.seals import chains, manifests, seal_checks, sealed_files
from bahi.features.audit.seals.continuity import vanished_shards
from bahi.features.audit.seals.manifests import Chain, Loss, Seal
from bahi.features.audit.seals.sealer import seal_all
from bahi.features.audit.signing_keys import EvidenceError, Signed
from bahi.ledger import clock
from bahi.storage.vault.vault import Folder, Vault, sha256_of
from bahi.storage.vault.vault_layout import TABLES, seal_name


def check_destination(path: Path) -> None:
    """Refuse a path that exists, or whose folder does not."""
    if path.exists():
        raise EvidenceError(f"{path} exists: a pack needs a new folder")
    if not path.parent.is_dir():
        raise EvidenceError(f"there is no folder {path.parent}")


async def export_pack(
    auditor: Auditor,
    path: Path,
    first_day: date | None,
    last_day: date,
    progress: Progress = silently,
) -> tuple[Pack, list[Loss]]:
    """Seal what is not yet sealed, check every seal, and write the pack whole or not at all.

    Return it with the recorded losses that it shows.
    """
    check_destination(path)
    journals = await auditor.journals()
    known_at = min([await clock.now(journal.rows) for journal in journals])
    await seal_all(auditor, progress)
    findings = await seal_checks.check_seals(auditor, None, progress, recompute=False)
    findings += await lost_closes.check_lost_closes(auditor)
    seal_checks.require_sound(findings, "no pack was written, since the books fail their seals")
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
    shards = [Chain(auditor.id, journal.number, journal.name) for journal in journals]
    shards += await vanished_shards(auditor)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".draft-") as scratch:
        draft = Folder(Path(scratch) / "pack")
        written = _write(auditor, shards, pack, draft, progress)  # Here, so that Ctrl-C stops it.
        draft.path.rename(path)
    return written


def _write(
    auditor: Auditor, shards: list[Chain], pack: Pack, draft: Folder, progress: Progress
) -> tuple[Pack, list[Loss]]:
    vault = auditor.vault
    numbers = [manifests.seal_numbers(vault, chain.shard) for chain in shards]
    every_close = _closes(vault)
    signer = signing_keys.signer(auditor.data, vault)
    keys = signing_keys.trusted_keys(auditor.data, vault)
    histories = []
    for chain in shards:
        history, findings = chains.walk_chain(vault, keys, chain, numbers[chain.shard])
        if findings:
            raise EvidenceError(f"shard {chain.shard_name}: {findings[0].detail}")
        for link in history.links:
            draft.put(seal_name(chain.shard, link.number), link.signed.to_bytes())
        histories.append(history)

    losses = [loss for history in histories for loss in history.losses]
    closes = _closes_at_edges(every_close, losses, pack)
    names = vault.names(signing_keys.KEYS)[: keys.index(signer.key) + 1]  # One may have come since.
    for close in closes:
        close_files.verified(auditor, close.id, None, None)
        names += [close_files.manifest_name(close.id), close_files.balances_name(close)]
    for name in names:
        with vault.open(name) as file:
            draft.put(name, file)
    current = [seal for history in histories for seal in history.current]
    _copy_and_sum(vault, current, pack, draft, progress)
    set_aside = [seal for history in histories for seal in history.set_aside]
    _copy_set_aside(vault, set_aside, pack, Folder(draft.path / SET_ASIDE))

    with draft.open(BALANCES) as file:
        ends = [
            ChainEnd(chain.shard_name, len(links), links[-1].signed.digest if links else None)
            for chain, links in zip(shards, (history.links for history in histories), strict=True)
        ]
        ids = [close.id for close in closes]
        pack = replace(pack, shards=ends, closes=ids, balances_sha256=sha256_of(file))
    draft.put(CONTENTS, signer.sign(pack).to_bytes())
    return pack, losses


def _copy_and_sum(
    vault: Vault, seals: list[Seal], pack: Pack, draft: Folder, progress: Progress
) -> None:
    start, end = pack.starts_at, pack.ends_at
    needed = [seal for seal in seals if is_carried(seal, start, end) or has_before(seal, start)]
    advance = manifests.counter(needed, progress)
    with pack_balances.balances(start, end, draft.path.parent) as balances:
        for seal in needed:
            is_copied = is_carried(seal, start, end)
            names = {
                table: seal.file(table) for table in TABLES if is_copied or table == "postings"
            }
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


def _copy_set_aside(vault: Vault, seals: list[Seal], pack: Pack, folder: Folder) -> None:
    """Copy the files that have the period's lost records, apart from those that are summed."""
    for seal in seals:
        if is_carried(seal, pack.starts_at, pack.ends_at):
            with sealed_files.open_files(vault, sealed_files.names_of(seal)) as files:
                for table, file in files.items():
                    folder.put(seal.file(table), file)


def _closes(vault: Vault) -> list[close_files.Manifest]:
    names = [name for name in vault.names(close_files.FOLDER) if name.endswith("/manifest.json")]
    signed = [signing_keys.parse(vault.get(name) or b"", Signed) for name in names]
    return [close_files.manifest_of(close) for close in signed]


def _closes_at_edges(
    closes: list[close_files.Manifest], losses: list[Loss], pack: Pack
) -> list[close_files.Manifest]:
    """Return the latest that ends where the period starts, and the latest that ends with it."""
    lost = {id for loss in losses for id in loss.statement.closes}
    kept = sorted((close for close in closes if close.id not in lost), key=attrgetter("closed_at"))
    latest = {close.ends_at: close for close in kept}
    return [latest[edge] for edge in (pack.starts_at, pack.ends_at) if edge in latest]
