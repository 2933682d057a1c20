"""What the journals say of each close: who closed the day, and the hash of what was signed."""

import asyncio
from datetime import date, datetime
from itertools import chain

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import LEDGER, Caller, require_every_account
from bahi.domain.commands import Request, SetPeriods
from bahi.domain.errors import Code, Refusal, quoted
from bahi.domain.journal import Periods
from bahi.domain.times import EARLIEST, EPOCH, TICK
from bahi.ledger import periods
from bahi.ledger.books import Books
from bahi.ledger.periods import SQL
from bahi.ledger.read.paging import Page, Pager, Paging
from bahi.ledger.write.submissions import carry_out
from bahi.storage.postgres.connections import Pool


class Closure(Struct, frozen=True):
    """The closing of a day, which stands until a later record reopens the day."""

    id: str  # It holds the closing record's time, since a restore reuses numbers.
    through: date
    closed_at: datetime
    closed_by: str


class Close(Closure, frozen=True):
    """A closure whose balances have been signed."""

    digest: str  # Of its manifest.


async def closure_of(first_shard: Pool, day: date, key: str | None = None) -> Closure | None:
    """Return a day's closure, now or as of when an idempotency key was used. None if it is open."""
    for at, by in await first_shard.query(SQL["closure"], day=day, key=key):
        return Closure(f"pc_{day:%Y%m%d}_{(at - EPOCH) // TICK:014x}", day, at, by)
    return None


async def stands(first_shard: Pool, closure: Closure) -> bool:
    """Return whether none of the closure's days has been reopened."""
    present = await closure_of(first_shard, closure.through)
    return present is not None and present.id == closure.id


def reopened(day: date) -> Refusal:
    """Return the refusal for a day that was reopened while it was being closed."""
    return Refusal(Code.VERSION_CONFLICT, f"{day} was reopened before its close was signed")


async def take_back(books: Books, closure: Closure) -> None:
    """Put the periods back as they were, unless anything but this closure has changed them."""
    rows = await books.shards[0].history.fetch(SQL["latest"])
    now, before, *_ = [
        *(msgspec.json.decode(row["subject"], type=Periods) for row in rows),
        Periods(),
    ]
    if (rows[0]["created_at"], now.closed_through) != (closure.closed_at, closure.through):
        return
    first_open = before.closed_through + periods.DAY if before.closed_through else EARLIEST.date()
    commands = [SetPeriods("reopen", first_open, "its close failed the checks")]
    if before.closing_through:
        commands.append(SetPeriods("begin_closing", before.closing_through))
    await carry_out(books, *(Request(command, LEDGER) for command in commands))


async def journalled(shards: list[Pool]) -> list[Close]:
    """Return the signed closes that these journals record, newest first."""
    rows = chain(*await asyncio.gather(*(shard.fetch(SQL["signed"]) for shard in shards)))
    return sorted(
        (msgspec.json.decode(data, type=Close) for [data] in rows), key=_age, reverse=True
    )


def chosen(closes: list[Close], id: str) -> Close:
    """Return the close with this id. A day in place of an id means its newest close."""
    for close in closes:
        if id in (close.id, str(close.through)):
            return close
    raise Refusal(Code.NOT_FOUND, f"there is no signed close {quoted(id)}")


async def list_closes(books: Books, caller: Caller) -> list[Close]:
    """Return every signed close, newest first."""
    require_every_account(caller, "reading a close")
    return await journalled([shard.history for shard in books.shards])


async def page_of_closes(books: Books, caller: Caller, paging: Paging) -> Page[tuple[Close, bool]]:
    """Return a page of signed closes, each with whether it still stands."""
    pager = Pager(books.id, paging, tuple[datetime, date], "closes")
    every = await list_closes(books, caller)
    older = [close for close in every if not pager.place or _age(close) < pager.place]
    page, first = pager.page(older, _age), books.shards[0].history
    return Page([(close, await stands(first, close)) for close in page.data], page.next)


async def journal(books: Books, close: Close) -> None:
    """Record in the journal, once, that a close has been signed."""
    data = msgspec.to_builtins(close)
    await periods.announce_once(books, f"close:{close.id}", "period.signed", data)


def _age(close: Close) -> tuple[datetime, date]:
    return close.closed_at, close.through
