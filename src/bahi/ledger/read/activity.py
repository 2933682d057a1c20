"""How busy the ledger has been. It is read from the journals, so it covers every server."""

import asyncio
from datetime import datetime, timedelta

from msgspec import Struct

from bahi.domain.access.callers import Caller, require_every_account
from bahi.ledger.books import Books
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

_MINUTES = 60
_MINUTE = timedelta(minutes=1)


class Minute(Struct, frozen=True):
    """The number of entries that were recorded in one minute."""

    start: datetime
    entries: int  # One that spans shards counts on each.


async def last_hour(books: Books, caller: Caller) -> list[Minute]:
    """Count the entries in each of the last sixty minutes, oldest first."""
    require_every_account(caller, "the posting rate")
    [[now]] = await books.shards[0].lookups.fetch(SQL["now"])
    starts = [now - n * _MINUTE for n in range(_MINUTES, 0, -1)]
    statement = queries.bind(SQL["entries"], starts=starts)
    by_shard = await asyncio.gather(*(shard.reports.fetch(*statement) for shard in books.shards))
    return [
        Minute(start, sum(row["entries"] for row in rows))
        for start, *rows in zip(starts, *by_shard, strict=True)
    ]
