"""Checks that a shard's database goes on from its latest seal. It reads no Parquet file."""

from itertools import count

from bahi.features.audit import signing_keys
from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.seals import manifests
from bahi.features.audit.seals.manifests import Chain, Link
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Pool

SQL = queries.load(__file__, "seals")

RESTORE_REMEDY = "Restore it to a later point, or else run `bahi audit record-loss`"


async def end_of_chain(auditor: Auditor, journal: Journal) -> Link | None:
    """Return the latest seal or loss, if the next seal may follow it."""
    vault, shard = auditor.vault, journal.number
    # Before the vault, since a seal is noted after it is stored.
    [noted] = await journal.rows.fetch(SQL["status"])
    number = max(await in_thread(manifests.seal_numbers, vault, shard), default=0)
    if noted["number"]:
        if number < noted["number"]:
            raise EvidenceError(
                f"the ledger has made seal {noted['number']}, but the vault {vault} lacks it: "
                f"it has been removed, or --vault is not the one that the other servers have"
            )
        same = await in_thread(manifests.read_link, vault, shard, noted["number"])
        if same.signed.digest != noted["digest"]:
            raise EvidenceError(f"{same} in the vault {vault} is not the one that the ledger made")
    if not number:
        return None
    latest = await in_thread(manifests.read_link, vault, shard, number)
    keys = await in_thread(signing_keys.trusted_keys, auditor.data, vault)
    manifests.check_signed(latest, keys, auditor.id, shard, number)
    await check_not_restored(journal.rows, latest)
    return latest


async def check_not_restored(pool: Pool, link: Link) -> None:
    """Require the record with which a link ends.

    A restored database gives out its numbers again, but at other times.
    """
    last_seq, created_at = link.last_record
    [[found]] = await pool.query(SQL["recorded"], seq=last_seq)
    if found != created_at:
        has = "has another record" if found else "lacks record"
        raise EvidenceError(
            f"the database {has} {last_seq}, with which {link} ends: it has been restored to "
            f"an earlier point, or altered. Only the vault has what was sealed. {RESTORE_REMEDY}"
        )


async def vanished_shards(auditor: Auditor) -> list[Chain]:
    """Return the chains of shards that the ledger lacks, as after a restore to before their day."""
    found = []
    for shard in count(len(await auditor.journals())):
        numbers = await in_thread(manifests.seal_numbers, auditor.vault, shard)
        if not numbers:
            break
        link = await in_thread(manifests.read_link, auditor.vault, shard, numbers[-1])
        found.append(Chain(auditor.id, shard, link.shard_name))
    shards = len(await auditor.journals())  # One may have been added meanwhile.
    return [chain for chain in found if chain.shard >= shards]
