"""What ingest has left unbooked in a period, for the checklist of its close."""

from contextlib import suppress
from datetime import date, datetime

import msgspec
from msgspec import Struct

from bahi.domain.errors import Refusal
from bahi.domain.times import parse_instant
from bahi.ledger.books import Books
from bahi.ledger.periods import end_of
from bahi.storage.postgres import queries

SQL = queries.load("bahi.features.ingest", "loose_ends")

_LETTERS_AT_ONCE = 200


class _Dated(Struct):
    effective_at: str


async def loose_ends(books: Books, day: date) -> list[str]:
    """Report the open dead letters whose events belong to this day or an earlier one."""
    end = end_of(day, books.zone)
    count, example, after = 0, None, 0
    while letters := await books.bulk.fetch(
        *queries.bind(SQL["open_letters"], after=after, limit=_LETTERS_AT_ONCE)
    ):
        for id, received_at, text in letters:
            if (_effective_time(text) or received_at) < end:
                count, example = count + 1, example or f"dl_{id}"
        after = letters[-1]["id"]
    return [f"dead letters that are open: {count}, such as {example}"] if count else []


def _effective_time(text: bytes) -> datetime | None:
    """Return the time that an event states. One for a month's last day may come in the next."""
    with suppress(ValueError, RecursionError, Refusal):
        return parse_instant(msgspec.json.decode(text, type=_Dated).effective_at, "effective_at")
    return None
