"""Closing and reopening periods on every shard."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

from bahi.domain.access.callers import LEDGER, Caller
from bahi.domain.commands import Announce, make_request
from bahi.domain.errors import invalid
from bahi.domain.journal import Notice, Periods
from bahi.domain.text import RESERVED_KEY_PREFIX, parse_document
from bahi.domain.times import start_of_day
from bahi.ledger.books import Books
from bahi.ledger.read import reports
from bahi.ledger.read.balances import Moment
from bahi.ledger.read.paging import Position
from bahi.ledger.read.statements import Period
from bahi.ledger.sharding import relay
from bahi.ledger.write.submissions import carry_out
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

DAY = timedelta(days=1)
_WHOLE_NAMES = 100  # No name has more segments.


def end_of(day: date, zone: ZoneInfo) -> datetime:
    """Return the first instant after a day."""
    return start_of_day(day + DAY, zone)


async def get_periods(books: Books) -> Periods:
    """Return the days through which the books are closed, and closing."""
    head = await books.shards[0].head()
    return Periods(head["closed_through"], head["closing_through"])


async def check_over(books: Books, day: date) -> None:
    """Refuse a day that has not ended by the ledger's clock."""
    if day >= (today := await books.today()):
        raise invalid(f"{day} is not over: in {books.zone.key} it is {today}")


async def note_day_end(books: Books, day: date) -> None:
    """Tell PostgreSQL's guards when a day ended. Do this before the books close through it."""
    statement = queries.bind(SQL["note_day_end"], day=day, ends_at=end_of(day, books.zone))
    await asyncio.gather(*(shard.background.fetch(*statement) for shard in books.shards))


async def drain(books: Books) -> None:
    """Deliver what each shard has decided. Once all are fenced, the period then stands still."""
    await relay.spread(books.shards[0], books.shards)
    await asyncio.gather(*(relay.spread(shard, books.shards) for shard in books.shards[1:]))


async def journal_ends(books: Books) -> list[Position]:
    """Return the position of each shard's last record."""
    ends = await asyncio.gather(*(shard.lookups.fetch(SQL["end"]) for shard in books.shards))
    return [Position(number, *end) for number, [end] in enumerate(ends)]


async def every_balance(
    books: Books, caller: Caller, moment: Moment
) -> AsyncGenerator[list[reports.TrialRow]]:
    """Stream the balances that the caller reaches, by currency and name, from one snapshot."""
    query = reports.TrialQuery(Period(None, moment.before, moment.known_before), None, _WHOLE_NAMES)
    async with aclosing(reports.stream_trial_balance(books, caller, query)) as chunks:
        async for rows in chunks:
            yield [row for row in rows if row.prefix]


async def announce_once(
    books: Books, name: str, event: str, data: Mapping[str, object], by: Caller = LEDGER
) -> None:
    """Journal something that is already stored. Asking again finishes what a crash cut short."""
    notice = Notice(event, parse_document(dict(data), event))
    await carry_out(books, make_request(Announce(notice), by, RESERVED_KEY_PREFIX + name))
