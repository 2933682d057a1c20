"""The log of what operators have done. It is the journal, so it is sealed like the rest."""

import asyncio
from datetime import datetime
from functools import partial
from itertools import chain

from msgspec import Struct
from msgspec.structs import asdict

from bahi.domain.access.callers import Caller, require_every_account
from bahi.domain.commands import Announce, Request
from bahi.domain.journal import Notice, Record
from bahi.domain.text import parse_document
from bahi.ledger.archive import entry_search
from bahi.ledger.archive.bounds import Bounds
from bahi.ledger.archive.reader import Pruned
from bahi.ledger.books import Books
from bahi.ledger.read import records
from bahi.ledger.read.paging import Page, Pager, Paging, Position, Positions, interleaved, seq_range
from bahi.ledger.read.records import Fields
from bahi.ledger.shard import Shard
from bahi.ledger.write.submissions import submit_one
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

_MAX_CHARACTERS = 500
_WORDS = ("key", "kind", "reference", "reason", "reason_code", "redrive_reason", "target_id")


class Search(Struct, frozen=True):
    """The filters on the log of actions."""

    principal: str | None  # Who did it, or approved it.
    action: str | None
    text: str | None
    start: datetime | None
    end: datetime | None


async def note(
    books: Books, caller: Caller, action: str, id: str, reason: str | None = None
) -> None:
    """Journal something that was done outside the journal, such as to a webhook."""
    data = parse_document({"id": id, "reason": reason and reason[:_MAX_CHARACTERS]}, action)
    # A refusal is not raised, since the action may be done already. Only a key that is limited to
    # templates is refused, and that is never an operator's.
    await submit_one(books, Request(Announce(Notice(action, data)), caller))


async def note_export(books: Books, caller: Caller, action: str, subject: str) -> None:
    """Journal that someone took data out of the books.

    Any key may, so the record is marked as an operator's: that puts it in the log, not the feed.
    """
    await note(books, Caller(caller.principal, "operator"), action, subject[:_MAX_CHARACTERS])


async def find_actions(
    books: Books, caller: Caller, search: Search, paging: Paging
) -> Page[Record]:
    """Return a page of what operators have done, newest first."""
    require_every_account(caller, "reading the log of actions")
    pager = Pager(books.id, paging, Positions, "actions", search)

    async def on(shard: Shard) -> list[tuple[Position, Record]]:
        below = seq_range(pager, shard.number, newest_first=True)["below"]
        [(above, below)] = await shard.lookups.query(SQL["bounds"], below=below, **asdict(search))
        latest = partial(_latest, shard, search, above, below, pager.rows_to_fetch)
        seqs = await shard.archive.read_across(latest)
        found = await shard.read(shard.history, records.records_at, seqs)
        return [
            (Position(shard.number, seq, found[seq].stamp.created_at), found[seq]) for seq in seqs
        ]

    found = list(chain(*await asyncio.gather(*map(on, books.shards))))
    return interleaved(pager, found, newest_first=True)


async def _latest(
    shard: Shard, search: Search, above: int, below: int, limit: int, pruned: Pruned
) -> list[int]:
    rows = await shard.reports.query(
        SQL["list"], above=above, below=below, pruned=pruned.through, limit=limit, **asdict(search)
    )
    seqs = [row["seq"] for row in rows]
    if len(seqs) == limit:
        above = seqs[-1]
    wanted = entry_search.Wanted(
        bounds=Bounds(above=above, through=min(below - 1, pruned.through)),
        where=[("by_operator", "==", True)],
        columns=["principal", "approver", "type", *_WORDS],
        passes=partial(_passes, search),
        newest_first=True,
        limit=limit,
    )
    seqs += [row["seq"] for row in await entry_search.find(shard.archive, pruned, wanted)]
    return sorted(seqs, reverse=True)[:limit]


def _passes(search: Search, entry: Fields) -> bool:
    """Apply to an archived entry the filters that actions.sql applies to the tables."""
    words = " ".join(entry[column] for column in _WORDS if entry[column] is not None)
    return (
        search.principal in (None, entry["principal"], entry["approver"])
        and search.action in (None, entry["type"])
        and (search.text or "").lower() in words.lower()
    )
