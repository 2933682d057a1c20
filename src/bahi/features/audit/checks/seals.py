"""Checks the seals on a schedule. In these scans, a place is a number in the shard's chain."""

from contextlib import suppress

from bahi.features.audit.checks.reader import Placed, Reader
from bahi.features.audit.findings import Finding
from bahi.features.audit.losses import lost_closes
from bahi.features.audit.seals import chain_checks, chains, manifests, seal_checks
from bahi.features.audit.seals.continuity import SQL, vanished_shards
from bahi.features.audit.seals.manifests import Seal
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread, vault_faults
from bahi.storage.vault.vault import Vault
from bahi.storage.vault.vault_layout import seal_name

_MOST_SEALS_A_STEP = 50


async def check_chain(reader: Reader) -> list[Placed]:
    """Check the manifests and that the database goes on from them, and warn of each loss."""
    auditor, journal = reader.auditor, reader.journal
    with vault_faults():
        walk, findings = await chain_checks.check_chain(auditor, journal, paced=reader.paced)
        losses = walk.losses
        if journal.number == 0:  # The first shard also reports what belongs to none.
            async with reader.paced():
                findings += await lost_closes.check_lost_closes(auditor)
                try:
                    for chain in await vanished_shards(auditor):
                        vanished, found = await chain_checks.check_vanished(auditor, chain)
                        losses, findings = losses + vanished.losses, findings + found
                except EvidenceError as error:
                    findings.append(Finding("seals", str(error)))
    warnings = [Placed(place, loss.finding()) for place, loss in enumerate(losses)]
    return [Placed(0, finding) for finding in findings] + warnings


async def check_sealed_records(reader: Reader, low: int, high: int) -> list[Placed]:
    """Check these seals' files, and that the database has their records unchanged."""
    auditor, journal = reader.auditor, reader.journal
    found, noted = [], (await reader.bounds()).last_seal
    with vault_faults():
        seals = await in_thread(_seals, auditor.vault, journal.number, noted, low, high)
        for seal, through in seals:
            async with reader.paced():
                findings = await seal_checks.check_seal(auditor, journal, seal, through)
            found += [Placed(seal.number, finding) for finding in findings]
    return found


async def end_of_step(reader: Reader, low: int) -> int:
    """Return the last seal of a step that begins at `low`."""
    bounds = {"low": low, "high": low + _MOST_SEALS_A_STEP, "records": reader.step}
    [[high]] = await reader.journal.rows.query(SQL["end_of_step"], **bounds)
    return int(high)


def _seals(vault: Vault, shard: int, noted: int, low: int, high: int) -> list[tuple[Seal, int]]:
    """Return each seal with its last kept record. The chain's check reports broken manifests."""
    last = _last_number(vault, shard, noted)
    try:
        losses = chains.read_losses(vault, shard, [last] if last else [])
    except EvidenceError:
        return []
    links = []
    for number in range(max(low, 1), min(high, last) + 1):
        with suppress(EvidenceError):
            links.append(manifests.read_link(vault, shard, number))
    return [(link, chains.kept_through(link, losses)) for link in links if isinstance(link, Seal)]


def _last_number(vault: Vault, shard: int, noted: int) -> int:
    """Return the number of the vault's last link. What the database noted is only a hint."""
    if noted and not vault.get(seal_name(shard, noted)):
        return max(manifests.seal_numbers(vault, shard), default=0)
    last = noted
    while vault.get(seal_name(shard, last + 1)):  # To list them would cost more with each seal.
        last += 1
    return last
