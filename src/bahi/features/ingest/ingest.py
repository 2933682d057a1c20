"""Takes in messages. By the time of the answer, each is an entry or a dead letter."""

import asyncio
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace
from prometheus_client import Counter

from bahi.api.writes import ITEMS_BETWEEN_PAUSES
from bahi.domain.access.callers import Caller, require_role
from bahi.domain.commands import Capture, Movement, Post, Request
from bahi.domain.decide import Verdict
from bahi.domain.errors import Code, Refusal, invalid, quoted
from bahi.domain.journal import Entry
from bahi.features.ingest import dead_letters
from bahi.features.ingest.dead_letters import DeadLetter, Failure
from bahi.ledger import Books, Paging, submit_one, try_one
from bahi.ledger.access import proposals
from bahi.ledger.read import entries, refusals
from bahi.ledger.templating import templates
from bahi.ledger.templating.templates import Planned

MESSAGES = Counter("bahi_ingested_messages", "Messages that ingest has sent", ["outcome"])
MESSAGES.labels("dead_letter")  # Prometheus sees no rise in a series that begins above 0.

_LEAST_AT_ONCE = 500  # Fewer messages are not worth a commit of their own.


class Message(Struct, frozen=True, gc=False):
    """A producer's message, with its planned event or the reason why it has none."""

    position: str
    text: str
    event_id: str | None
    event: Planned | Refusal


class Ingested(Struct, frozen=True):
    """What became of a batch of messages."""

    booked: int
    repeated: int  # Booked before.
    dead_letters: list[DeadLetter]


async def ingest(
    books: Books, caller: Caller, source: str, unparsed: Iterator[Message]
) -> Ingested:
    """Book messages in order, and keep those that fail as dead letters.

    `unparsed` parses each message as it is taken, so that can go on while others are written.
    """
    require_role(caller, "service", "sending events")
    if caller.is_operator and "entries" in (await proposals.get_policy(books)).covers:
        detail = "an operator's events would each wait for approval: ingest with a service's key"
        raise Refusal(Code.FORBIDDEN, detail)
    messages, verdicts = await _book_while_parsing(books, caller, unparsed)
    decided = iter(verdicts)

    booked, entry_ids, failures = 0, {}, []
    for message in messages:
        verdict = Verdict(message.event) if isinstance(message.event, Refusal) else next(decided)
        if isinstance(verdict.result, Refusal):
            failures.append(
                Failure(message.position, message.text, message.event_id, verdict.result)
            )
        else:
            assert isinstance(verdict.result, Entry)
            booked += not verdict.replayed
            entry_ids[message.event_id or ""] = verdict.result.id
    letters = await dead_letters.add(books, caller, source, failures) if failures else []
    await dead_letters.settle(books, caller, entry_ids)

    unbooked = [letter for letter in letters if letter.status != "booked"]
    repeated = len(messages) - booked - len(unbooked)
    MESSAGES.labels("booked").inc(booked)
    MESSAGES.labels("repeated").inc(repeated)
    MESSAGES.labels("dead_letter").inc(len(unbooked))
    return Ingested(booked, repeated, unbooked)


async def _book_while_parsing(
    books: Books, caller: Caller, unparsed: Iterator[Message]
) -> tuple[list[Message], list[Verdict]]:
    """Return all the messages, and a verdict for each that has an event.

    A part is booked only once the one before it has committed, so a failure cannot reorder them.
    """
    messages: list[Message] = []
    verdicts: list[Verdict] = []
    part = await _parse_part(unparsed, None)
    while part:
        messages += part
        planned = [message.event for message in part if isinstance(message.event, Planned)]
        booking = asyncio.create_task(templates.book(books, caller, planned))
        try:
            part = await _parse_part(unparsed, booking)
            verdicts += await booking
        finally:
            booking.cancel()
    return messages, verdicts


async def _parse_part(
    unparsed: Iterator[Message], booking: asyncio.Task[list[Verdict]] | None
) -> list[Message]:
    """Parse enough messages for a commit, and more for as long as the last part is being booked."""
    part: list[Message] = []
    while len(part) < _LEAST_AT_ONCE or (booking and not booking.done()):
        await asyncio.sleep(0)  # The writer and single requests go on meanwhile.
        if not (some := list(islice(unparsed, ITEMS_BETWEEN_PAUSES))):
            break
        part += some
    return part


async def redrive(
    books: Books, caller: Caller, letter: DeadLetter, event: Planned, reason: str, force: bool
) -> DeadLetter:
    """Book a letter's event by today's chart. However often that is tried, it posts once."""
    [request] = (await templates.submission_of(books, caller, [event])).requests
    if force and isinstance(request.command, Post | Capture):
        request = replace(request, command=replace(request.command, force=True))
    own_id = await _own_id(books, letter, request)
    if own_id != request.key:
        raise invalid(f"keep the id {quoted(own_id)}, or a copy could be booked as well")
    try:
        entry = await _entry_for(books, request, reason)
    except Refusal as refusal:
        if refusal.code not in (Code.FORBIDDEN, Code.IDEMPOTENCY_CONFLICT):
            await dead_letters.note_refusal(books, letter, refusal)
        raise
    return await dead_letters.close(books, caller, letter, entry.id, reason)


async def _own_id(books: Books, letter: DeadLetter, request: Request) -> str:
    """Return the id under which a letter may post. One with none takes the request's for good."""
    if letter.new_id:
        return letter.new_id
    if letter.event_id and letter.code is not Code.IDEMPOTENCY_CONFLICT:
        return letter.event_id
    # Under the id of another event, even one that was refused, it would pass for that one.
    trial = await try_one(books, request)
    assert request.key
    if isinstance(met := trial.result, Refusal) and met.code is Code.IDEMPOTENCY_CONFLICT:
        raise met
    return await dead_letters.give_id(books, letter, request.key)


async def _entry_for(books: Books, request: Request, reason: str) -> Entry:
    verdict = await submit_one(books, request)
    if refusals.found_key_used(verdict):
        search = entries.Search(key=request.key)
        page = await entries.find_entries(
            books, request.caller, search, Paging(1), newest_first=False
        )
        if page.data and verdict.replayed:  # It was refused, and has been redriven already.
            return page.data[0].entry
        if not page.data:
            verdict = await submit_one(books, await _another_attempt(books, request, reason))
    if isinstance(verdict.result, Refusal):
        raise verdict.result
    assert isinstance(verdict.result, Entry)
    return verdict.result


async def _another_attempt(books: Books, request: Request, reason: str) -> Request:
    if not isinstance(request.command, Movement):
        return replace(request, key=None, fingerprint=None)
    assert request.key
    refused = replace(request, key=await refusals.outcome_key(books, request.key))
    return refusals.another_attempt(refused, reason)
