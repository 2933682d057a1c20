"""Keeps the messages that could not be booked, until they are booked or dismissed."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from bahi.domain.access.callers import (
    Caller,
    require_role_everywhere,
)
from bahi.domain.errors import Code, Refusal, quoted
from bahi.domain.times import parse_instant
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.periods import end_of
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)

MAX_MESSAGE_BYTES = 65_536  # A dead letter keeps only this much of a longer message.

LetterStatus = Literal["open", "booked", "dismissed"]


_LETTERS_AT_ONCE = 200


class Failure(Struct, frozen=True):
    """A message that was refused."""

    position: str
    text: str
    event_id: str | None
    refusal: Refusal


class DeadLetter(Struct, frozen=True):
    id: str
    status: LetterStatus
    created_at: datetime
    principal: str
    source: str
    position: str
    text: str
    event_id: str | None
    new_id: str | None
    code: Code
    detail: str
    message: str  # The detail, with its amounts in decimals.
    entry_id: str | None
    closed_at: datetime | None
    closed_by: str | None
    reason: str | None


class Filter(Struct, frozen=True):
    """Which dead letters to list."""

    status: LetterStatus
    source: str | None
    code: Code | None
    event_id: str | None


async def add(
    books: Books, caller: Caller, source: str, failures: Sequence[Failure]
) -> list[DeadLetter]:
    """Store and return a letter for each failure. A message that failed before keeps its letter."""
    digests = [
        sha256(f"{caller.principal}\0{failure.text}".encode()).digest() for failure in failures
    ]
    first: dict[bytes, Failure] = {}
    for digest, failure in zip(digests, failures, strict=True):
        first.setdefault(digest, failure)
    rows = await write(
        books,
        SQL["add"],
        principal=caller.principal,
        source=source,
        digests=list(first),
        positions=[failure.position for failure in first.values()],
        texts=[failure.text.encode()[:MAX_MESSAGE_BYTES] for failure in first.values()],
        event_ids=[failure.event_id for failure in first.values()],
        codes=[failure.refusal.code for failure in first.values()],
        details=[failure.refusal.detail for failure in first.values()],
        messages=[books.message_of(failure.refusal) for failure in first.values()],
    )
    letters = {row["digest"]: _letter_of(row) for row in rows}
    return [letters[digest] for digest in digests]


async def settle(books: Books, caller: Caller, entry_ids: Mapping[str, str]) -> None:
    """Close the letters of events that have now been booked, as when a mended file is sent."""
    if not await fetch(books, SQL["any_open"]):  # As is usual, and it spares a search for each id.
        return
    waiting = await fetch(
        books, SQL["waiting_for"], event_ids=list(entry_ids), principal=_only_own(caller)
    )
    if waiting:
        settled = {row["id"]: entry_ids[row["event_id"]] for row in waiting}
        await _close(books, caller, "booked", settled, "the event was sent again")


async def get_letter(books: Books, caller: Caller, id: str) -> DeadLetter:
    """Return a dead letter, if this caller may see it."""
    if re.fullmatch(r"dl_[0-9]{1,18}", id):
        rows = await fetch(books, SQL["get"], id=_number(id), principal=_only_own(caller))
        if rows:
            return _letter_of(rows[0])
    raise Refusal(Code.NOT_FOUND, f"there is no dead letter {quoted(id)}")


async def list_letters(
    books: Books, caller: Caller, wanted: Filter, paging: Paging
) -> Page[DeadLetter]:
    """Return a page of dead letters, oldest first."""
    pager = Pager(books.id, paging, int, "dead letters", wanted)
    rows = await fetch(
        books,
        SQL["list"],
        principal=_only_own(caller),
        after=pager.place or 0,
        limit=pager.rows_to_fetch,
        **asdict(wanted),
    )
    letters = [_letter_of(row) for row in rows]
    return pager.page(letters, lambda letter: _number(letter.id))


async def letters_of(books: Books, caller: Caller, event_ids: list[str]) -> dict[str, DeadLetter]:
    """Return the latest letter of each of these events that has one."""
    rows = await fetch(books, SQL["of_events"], event_ids=event_ids, principal=_only_own(caller))
    return {row["event_id"]: _letter_of(row) for row in rows}


async def get_to_act_on(books: Books, caller: Caller, id: str) -> DeadLetter:
    """Return a letter, if this caller may redrive or dismiss it."""
    require_role_everywhere(caller, "operator", "redriving or dismissing a dead letter")
    return await get_letter(books, caller, id)


async def close(
    books: Books, caller: Caller, letter: DeadLetter, entry_id: str | None, reason: str
) -> DeadLetter:
    """Mark a letter as booked, or as dismissed if it has no entry. One that is booked stays so."""
    status: LetterStatus = "booked" if entry_id else "dismissed"
    await _close(books, caller, status, {_number(letter.id): entry_id}, reason)
    return await get_letter(books, caller, letter.id)


async def give_id(books: Books, letter: DeadLetter, new_id: str) -> str:
    """Give a letter a new event id unless it has one, and return the id that it keeps."""
    [row] = await write(books, SQL["give_id"], id=_number(letter.id), new_id=new_id)
    return str(row["new_id"])


async def note_refusal(books: Books, letter: DeadLetter, refusal: Refusal) -> None:
    """Store the latest reason why an open letter was refused."""
    await write(
        books,
        SQL["refuse_again"],
        id=_number(letter.id),
        code=refusal.code,
        detail=refusal.detail,
        message=books.message_of(refusal),
    )


async def _close(
    books: Books,
    caller: Caller,
    status: LetterStatus,
    entry_ids: Mapping[int, str | None],
    reason: str,
) -> None:
    await write(
        books,
        SQL["close"],
        ids=list(entry_ids),
        entry_ids=list(entry_ids.values()),
        status=status,
        principal=caller.principal,
        reason=reason,
    )


def _only_own(caller: Caller) -> str | None:
    """Return the principal whose letters a limited key may see. A message may name any account."""
    return caller.principal if caller.prefixes or caller.templates else None


def _number(id: str) -> int:
    return int(id.removeprefix("dl_"))


def _letter_of(row: Row) -> DeadLetter:
    fields = {name: row[name] for name in DeadLetter.__struct_fields__}
    text = row["text"].decode(errors="ignore")  # It may have been cut within a character.
    decoded = {"id": f"dl_{row['id']}", "text": text, "code": Code(row["code"])}
    fields["message"] = row["message"] or row["detail"]
    return DeadLetter(**(fields | decoded))


class _Dated(Struct):
    effective_at: str


async def loose_ends(books: Books, day: date) -> list[str]:
    """Report the open dead letters whose events belong to this day or an earlier one."""
    end = end_of(day, books.zone)
    count, example, after = 0, None, 0
    while letters := await books.bulk.query(
        SQL["open_letters"], after=after, limit=_LETTERS_AT_ONCE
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
