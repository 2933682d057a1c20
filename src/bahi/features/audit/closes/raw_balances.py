"""Recomputes a close's balances from the raw postings, in statements that are all short."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.closes.close_files import Balance, JournalEnd
from bahi.features.audit.signing_keys import EvidenceError
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__, "closes")

POSTINGS_AT_ONCE = 500_000
IDS_AT_ONCE = 500_000

Ends = list[tuple[Journal, JournalEnd]]


class Comparison(NamedTuple):
    """How some of a close's balances compare with the postings."""

    wrong: list[tuple[Balance, Balance | None]]  # Each as stated, and as the books give it.
    opened: int  # How many of the accounts were open at the close.
    archived: int  # How many have pruned postings from after it, and so cannot be recomputed.


@dataclass
class _Bucket:
    """What has been summed of an account on one shard."""

    first: Row  # Its first page, which has the checkpoint that was counted.
    last: Row
    debits: int
    credits: int


async def ends_of(auditor: Auditor, id: str, signed: list[JournalEnd]) -> Ends:
    """Pair each journal with its last record at a close. A shard added since had none."""
    journals = await auditor.journals()
    if len(journals) < len(signed):
        raise EvidenceError(f"{id} was signed over {len(signed)} shards")
    added = [JournalEnd(journal.number, 0, None) for journal in journals[len(signed) :]]
    ends = list(zip(journals, signed + added, strict=True))
    for journal, end in ends:
        [[at]] = await journal.rows.query(SQL["recorded_at"], seq=end.seq)
        if at != end.created_at:
            raise EvidenceError(f"{id}: shard {journal.name} lacks its record {end.seq}")
    return ends


async def compare(ends: Ends, ends_at: datetime, balances: list[Balance]) -> Comparison:
    """Compare a chunk of balances with all the postings that are effective before a time."""
    buckets: dict[str, list[_Bucket]] = {balance.account: [] for balance in balances}
    for journal, end in ends:
        for name, bucket in (await _summed(journal, end, ends_at, list(buckets))).items():
            buckets[name].append(bucket)
    wrong, archived = [], 0
    for stated in balances:
        if any(bucket.first["is_archived"] for bucket in buckets[stated.account]):
            archived += 1
        elif stated != (booked := _balance_of(buckets[stated.account])):
            wrong.append((stated, booked))
    opened = sum(bucket.first["is_own"] for found in buckets.values() for bucket in found)
    return Comparison(wrong, opened, archived)


async def count_opened(ends: Ends) -> int:
    """Return how many accounts were open at a close."""
    opened = 0
    for journal, end in ends:
        [[last]] = await journal.rows.fetch(SQL["last_account"])
        for after in range(-1, last, IDS_AT_ONCE):
            [[count]] = await journal.rows.query(
                SQL["opened"], after=after, until=after + IDS_AT_ONCE, shard=end.shard, seq=end.seq
            )
            opened += count
    return opened


async def _summed(
    journal: Journal, end: JournalEnd, ends_at: datetime, names: list[str]
) -> dict[str, _Bucket]:
    """Sum these accounts on one shard. Those that are busy take several pages."""
    buckets: dict[str, _Bucket] = {}
    while names:
        limit = max(POSTINGS_AT_ONCE // len(names), 1)
        lasts = [buckets[name].last if name in buckets else None for name in names]
        pages = await journal.rows.query(
            SQL["next_postings"],
            names=names,
            times=[last["last_at"] if last else None for last in lasts],
            seqs=[last["last_seq"] if last else 0 for last in lasts],
            limit=limit,
            ends_at=ends_at,
            shard=end.shard,
            seq=end.seq,
        )
        names = []
        for page in pages:
            name = page["name"]
            if name not in buckets:
                buckets[name] = _Bucket(page, page, page["pruned_debits"], page["pruned_credits"])
            elif _was_overtaken(buckets[name], page):
                del buckets[name]
                names.append(name)
                continue
            bucket = buckets[name]
            bucket.last = page
            bucket.debits += page["debits"]
            bucket.credits += page["credits"]
            if page["postings"] >= limit:
                names.append(name)
    return buckets


def _was_overtaken(bucket: _Bucket, page: Row) -> bool:
    """Return whether pruning may have taken postings that were still to be summed."""
    was_pruned = page["pruned_seq"] != bucket.last["pruned_seq"]
    until = page["pruned_until"]  # None if only reservations were pruned.
    return bool(was_pruned and until and until >= bucket.last["last_at"])


def _balance_of(buckets: list[_Bucket]) -> Balance | None:
    if not buckets:
        return None
    name, type, currency = buckets[0].first[:3]
    debits = sum(bucket.debits for bucket in buckets)
    credits = sum(bucket.credits for bucket in buckets)
    balance = debits - credits if type in ("asset", "expense") else credits - debits
    return Balance(name, type, currency, str(debits), str(credits), str(balance))
