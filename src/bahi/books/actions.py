"""The log of what operators have done. It is the journal, so it is sealed like the rest."""

import asyncio
from datetime import datetime
from itertools import chain

from msgspec import Struct
from msgspec.structs import asdict

from bahi.books import records
from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging, Position, Positions, interleaved, seq_range
from bahi.books.shard import Shard
from bahi.books.submitting import submit
from bahi.domain.access import Caller, require_every_account
from bahi.domain.commands import Announce, Request, Submission
from bahi.domain.errors import Code, Fault
from bahi.domain.journal import Notice, Record
from bahi.domain.text import parse_document
from bahi.storage import queries

SQL = queries.load("bahi.books", "actions")


class Search(Struct, frozen=True):
    principal: str | None  # Who did it, or approved it.
    action: str | None
    text: str | None
    start: datetime | None
    end: datetime | None


async def note(
    books: Books, caller: Caller, action: str, id: str, reason: str | None = None
) -> None:
    """Journal something that was done outside the journal, such as to a webhook."""
    data = parse_document({"id": id, "reason": reason and reason[:500]}, action)
    try:
        await submit(books, Submission((Request(Announce(Notice(action, data)), caller),)))
    except Fault as fault:
        detail = f"it is done to {id}, but may be missing from the log of actions"
        raise Fault(Code.OUTCOME_UNKNOWN, detail) from fault


async def find_actions(
    books: Books, caller: Caller, search: Search, paging: Paging
) -> Page[Record]:
    """Newest first."""
    require_every_account(caller, "reading the log of actions")
    pager = Pager(books.id, paging, Positions, "actions", search)

    async def on(shard: Shard) -> list[tuple[Position, Record]]:
        statement = queries.bind(
            SQL["list"],
            limit=pager.rows_to_fetch,
            **asdict(search),
            **seq_range(pager, shard.number, newest_first=True),
        )
        rows = await shard.reports.fetch(*statement)
        async with shard.history.session() as connection:
            found = await records.records_at(connection, shard.number, [it["seq"] for it in rows])
        return [(Position(shard.number, seq, created_at), found[seq]) for seq, created_at in rows]

    found = list(chain(*await asyncio.gather(*map(on, books.shards))))
    return interleaved(pager, found, newest_first=True)
