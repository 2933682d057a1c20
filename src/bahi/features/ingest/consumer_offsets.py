"""Keeps the ledger's copy of how far each consumer group has read, which outlives Kafka's own.

Each principal has its own copy, so that no other key can hide a worker's gap or invent one.
"""

from collections.abc import Sequence

from msgspec import Struct

from bahi.domain.access.callers import Caller, require_role
from bahi.domain.errors import invalid
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.rows import fetch, record_of, write
from bahi.storage.postgres import queries

SQL = queries.load(__file__)


class ConsumerOffset(Struct, frozen=True):
    topic: str
    partition: int
    offset: int  # The next one to read.


async def save(books: Books, caller: Caller, group: str, offsets: Sequence[ConsumerOffset]) -> None:
    """Replace the offsets of these partitions, and leave the group's others as they are."""
    require_role(caller, "service", "saving a consumer's offsets")
    if len({(saved.topic, saved.partition) for saved in offsets}) < len(offsets):
        raise invalid("a partition is given twice")
    await write(
        books,
        SQL["save"],
        principal=caller.principal,
        group=group,
        topics=[saved.topic for saved in offsets],
        partitions=[saved.partition for saved in offsets],
        offsets=[saved.offset for saved in offsets],
    )


async def list_offsets(
    books: Books, caller: Caller, group: str, paging: Paging
) -> Page[ConsumerOffset]:
    """Return a page of the offsets that this caller's principal has saved for a group."""
    pager = Pager(books.id, paging, tuple[str, int], "consumer offsets", group)
    after_topic, after_partition = pager.place or ("", 0)
    rows = await fetch(
        books,
        SQL["list"],
        principal=caller.principal,
        group=group,
        after_topic=after_topic,
        after_partition=after_partition,
        limit=pager.rows_to_fetch,
    )
    offsets = [record_of(row, ConsumerOffset) for row in rows]
    return pager.page(offsets, lambda last: (last.topic, last.partition))
