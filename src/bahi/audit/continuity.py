"""Whether a shard's database and its seals tell one story. It reads no Parquet file."""

from bahi.audit import manifests, signing
from bahi.audit.auditor import Auditor, Journal
from bahi.audit.manifests import Seal
from bahi.audit.signing import EvidenceError
from bahi.audit.threads import in_thread
from bahi.storage import queries
from bahi.storage.connections import Pool

SQL = queries.load("bahi.audit", "seals")


async def end_of_chain(auditor: Auditor, journal: Journal) -> Seal | None:
    """The latest seal, if the next may follow it."""
    vault, shard = auditor.vault, journal.number
    # Before the vault, since a seal is noted after it is stored.
    [noted] = await journal.rows.fetch(SQL["standing"])
    number = max(await in_thread(manifests.seal_numbers, vault, shard), default=0)
    if noted["number"]:
        if number < noted["number"]:
            raise EvidenceError(
                f"the ledger has made seal {noted['number']}, but the vault {vault} lacks it: "
                f"it has been removed, or --vault is not the one that the other servers have"
            )
        same = await in_thread(manifests.read_seal, vault, shard, noted["number"])
        if same.signed.digest != noted["digest"]:
            raise EvidenceError(f"{same} in the vault {vault} is not the one that the ledger made")
    if not number:
        return None
    latest = await in_thread(manifests.read_seal, vault, shard, number)
    keys = await in_thread(signing.trusted_keys, auditor.data, vault)
    manifests.check_signed(latest, keys, auditor.id, shard, number)
    await check_not_restored(journal.rows, latest)
    return latest


async def check_not_restored(pool: Pool, latest: Seal) -> None:
    """A restored database gives out its numbers again, but at other times."""
    last_seq = latest.manifest.last_seq
    [found] = await pool.fetch(*queries.bind(SQL["recorded"], seq=last_seq))
    is_same = found["created_at"] == latest.manifest.contents.last_created_at
    if not is_same and found["pruned"] < last_seq:
        has = "has another record" if found["created_at"] else "lacks record"
        raise EvidenceError(
            f"the database {has} {last_seq}, with which {latest} ends: it has been restored to "
            f"an earlier point, or altered. Only the vault has what was sealed"
        )
