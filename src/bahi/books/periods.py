"""Closing and reopening periods on every shard."""

import asyncio

from bahi.books import ledger
from bahi.books.ledger import Books
from bahi.books.sharding import relay
from bahi.domain.errors import Code, Fault
from bahi.domain.journal import Periods


async def get_periods(books: Books) -> Periods:
    [head] = await books.shards[0].lookups.fetch(ledger.SQL["head"])
    return Periods(head["closed_through"], head["closing_through"])


async def drain(books: Books) -> None:
    """Once every shard is fenced, deliver what each had decided, and the period stands still."""
    try:
        await asyncio.gather(*(relay.spread(shard, books.shards) for shard in books.shards))
    except Fault as fault:
        detail = "the period is closed, but entries in it may still be in transit; send this again"
        raise Fault(Code.OUTCOME_UNKNOWN, detail) from fault
