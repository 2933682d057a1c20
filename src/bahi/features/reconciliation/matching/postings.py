"""Copies what each entry moved on a source's account, from every shard and from the archive."""

from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from bahi.domain.errors import Code, Fault, Refusal
from bahi.features.reconciliation import store
from bahi.features.reconciliation.sources import Source, Sources
from bahi.ledger import Books, Position
from bahi.ledger.archive.bounds import Bounds, Condition, SealedRange
from bahi.ledger.archive.reader import Pruned
from bahi.ledger.read import chart, snapshots
from bahi.ledger.read.chart import Bucket
from bahi.ledger.read.snapshots import Extent
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

if TYPE_CHECKING:
    from bahi.ledger.archive.parquet import Reader

SQL = queries.load(__file__)

_RECORDS_AT_ONCE = 20_000
_COLUMNS = (
    *("seq", "created_at", "effective_at", "type", "kind"),
    *("reference", "metadata", "target_id", "origin"),
)


async def copy_postings(books: Books, sources: Sources) -> None:
    """Copy new postings up to one snapshot, so that both sides of a settlement come together."""
    _, extents = await snapshots.take(books, books.shards, None)
    marks = {(row["source"], row["shard"]): row for row in await books.common.fetch(SQL["marks"])}
    for source in sources.values():
        for bucket in await chart.find_buckets(books, source.settings.account):
            if (number := bucket.shard.number) < len(extents):
                await _catch_up(
                    books, source, bucket, extents[number], marks.get((source.id, number))
                )


async def _catch_up(
    books: Books, source: Source, bucket: Bucket, extent: Extent, mark: Row | None
) -> None:
    shard, after = bucket.shard, mark["seq"] if mark else 0
    if mark and mark["created_at"] and after != extent.through:
        try:
            await snapshots.check_reached(books, Position(shard.number, after, mark["created_at"]))
        except Refusal:
            detail = f"shard {shard.name} was restored: remove {source.name}, and add it again"
            raise Fault(Code.UNAVAILABLE, detail) from None
    for above in range(after, extent.horizon, _RECORDS_AT_ONCE):
        until = min(above + _RECORDS_AT_ONCE, extent.horizon)
        through = min(until, extent.through)
        stretches = await shard.archive.read_across(partial(_moved, bucket, above, until))
        [[created_at]] = await shard.lookups.query(snapshots.SQL["recorded_at"], seq=through)
        step = {"source": source.id, "shard": shard.number, "after": after, "through": through}
        async with store.locked(books) as connection:
            if not await store.fetch(connection, SQL["advance"], created_at=created_at, **step):
                return
            for moved in stretches:
                await store.fetch(
                    connection,
                    SQL["add"],
                    moved=moved,
                    late_arrivals=extent.late_arrivals,
                    zone=books.zone.key,
                    since=source.settings.since,
                    is_bank=source.is_bank,
                    **step,
                )
        after = through


async def _moved(bucket: Bucket, above: int, until: int, pruned: Pruned) -> list[str]:
    """Return a range's movements as JSON, which passes between databases without being decoded."""
    shard, account_id = bucket.shard, bucket.account.id
    bounds = Bounds(above=above, through=min(until, pruned.through))
    stretches = []
    if ranges := await shard.archive.ranges(pruned, bounds, [bucket.account.terms.name]):
        stretches.append(await shard.archive.scan(partial(_archived, ranges, bounds, account_id)))
    [[moved]] = await shard.reports.query(
        SQL["of_journal"], after=max(above, pruned.through), until=until, account_id=account_id
    )
    return [*stretches, moved] if moved else stretches


def _archived(ranges: list[SealedRange], bounds: Bounds, account_id: int, reader: "Reader") -> str:
    moved = []
    for sealed in ranges:
        amounts: Counter[int] = Counter()
        own: list[Condition] = [*bounds.on_seq, ("account_id", "==", account_id)]
        for posting in reader.file(sealed, "postings").rows(own, ["seq", "amount"]):
            amounts[posting["seq"]] += posting["amount"]
        moved += [
            {**entry, "amount": str(amounts[entry["seq"]])}
            for entry in reader.file(sealed, "entries").rows(bounds.on_seq, _COLUMNS)
            if entry["seq"] in amounts
        ]
    return msgspec.json.encode(moved).decode()
