"""Events in"""

from typing import Annotated, Any

from msgspec import Meta, Struct

from bahi.api import views, writes
from bahi.api.decoding import Label, PageQuery, Strict
from bahi.api.routes import movements
from bahi.api.routes.movements import EntryResults, Trial
from bahi.api.routing import Call, Routes
from bahi.domain.access.callers import require_role
from bahi.domain.decide import Decision
from bahi.domain.errors import Code, invalid
from bahi.domain.text import parse_key, parse_text
from bahi.features.ingest import consumer_offsets, dead_letters, ingest
from bahi.features.ingest.bodies import (
    EventItem,
    IfClosed,
    NewMessage,
    SingleEvent,
    plan_item,
    sound_id,
)
from bahi.features.ingest.consumer_offsets import ConsumerOffset
from bahi.ledger import Page, check_room_for_bulk
from bahi.ledger.templating import templates

routes = Routes()


class EventQuery(Trial, kw_only=True):
    if_closed: IfClosed = "refuse"


class BatchQuery(Strict, kw_only=True):
    if_closed: IfClosed = "refuse"


class EventBatch(writes.Batch, kw_only=True):
    events: list[Annotated[Any, Meta(extra={"one_of": [EventItem]})]]


class NewMessages(Strict, kw_only=True):
    source: Annotated[Label, Meta(description="Such as a topic's or a file's name")]
    messages: list[NewMessage]


class Unbooked(Struct):
    dead_letter: str
    position: str
    code: Code
    detail: str
    message: str


class Ingested(Struct):
    booked: int
    repeated: Annotated[int, Meta(description="Booked before")]
    unbooked: list[Unbooked]


class EventIds(Strict, kw_only=True):
    ids: list[str]  # One that no event could have is reported as missing, and not refused.


class MissingEvent(Struct):
    """With no `code`, the ledger has no trace of it."""

    id: str
    code: Code | None
    dead_letter: str | None


class NewOffset(Strict, kw_only=True):
    topic: Label
    partition: Annotated[int, Meta(ge=0, lt=2**31)]
    offset: Annotated[int, Meta(ge=0, lt=2**53, description="The next one to read")]


class NewOffsets(Strict, kw_only=True):
    group: Label
    offsets: list[NewOffset]


class SavedOffsets(Struct):
    saved: int


class OffsetsQuery(PageQuery, kw_only=True):
    group: Label


@routes.add("POST", "/v1/events", max_body_mib=8)
async def book_event(call: Call, body: SingleEvent, query: EventQuery) -> views.Entry:
    """Book an event through the template of its type. Its id is the idempotency key."""
    if body.id is not None:
        if call.key not in (None, str(body.id)):
            raise invalid("the id and the Idempotency-Key header differ")
        call.key = parse_key(str(body.id), "id")
    event = body.planned(call.books, call.key, query.if_closed)
    submission = await templates.submission_of(call.books, call.caller, [event])
    return await movements.answer_for(call, submission, query)


@routes.add("POST", "/v1/events/batch", max_body_mib=8)
async def book_events(call: Call, body: EventBatch, query: BatchQuery) -> EntryResults:
    """Book up to 5,000 events in order. A bad one fails alone, unless the batch is atomic."""
    planned, malformed = await writes.parse_each(
        body.events, lambda item: plan_item(call.books, item, query.if_closed), atomic=body.atomic
    )
    book = templates.book_all_or_none if body.atomic else templates.book
    decision: Decision = await book(call.books, call.caller, planned)
    results = writes.results_of(call, decision, malformed)
    return EntryResults([movements.item_result(call.books, result) for result in results])


@routes.add("POST", "/v1/events/ingest", max_body_mib=8)
async def ingest_messages(call: Call, body: NewMessages, query: BatchQuery) -> Ingested:
    """Book up to 5,000 messages in order, and keep those that fail as dead letters.

    Once this answers, the sender may forget them all. It may also send them again.
    """
    require_role(call.caller, "service", "sending events")
    writes.check_size(len(body.messages))
    await check_room_for_bulk(call.books)
    source = parse_text(body.source, "source")
    for message in body.messages:  # A refusal of the whole request must come before any booking.
        parse_text(message.position, "position")
    messages = (message.parsed(call.books, query.if_closed) for message in body.messages)
    done = await ingest.ingest(call.books, call.caller, source, messages)
    unbooked = [
        Unbooked(letter.id, letter.position, letter.code, letter.detail, letter.message)
        for letter in done.dead_letters
    ]
    return Ingested(done.booked, done.repeated, unbooked)


@routes.add("POST", "/v1/events/missing", role="reader", max_body_mib=2)
async def find_missing_events(call: Call, body: EventIds) -> Page[MissingEvent]:
    """Of up to 5,000 event ids, name those that have no entry. It stores nothing."""
    writes.check_size(len(body.ids))
    ids = list(filter(sound_id, body.ids))
    only_of = call.caller.principal if call.caller.prefixes else None
    refused = await templates.without_entries(call.books, ids, only_of)
    letters = await dead_letters.letters_of(call.books, call.caller, list(refused))
    refused |= {id: Code.INVALID_REQUEST for id in body.ids if not sound_id(id)}
    missing = [
        MissingEvent(id, letters[id].code, letters[id].id)
        if id in letters
        else MissingEvent(id, code, None)
        for id, code in refused.items()
    ]
    return Page(missing, None)


@routes.add("POST", "/v1/consumer-offsets", max_body_mib=2)
async def save_consumer_offsets(call: Call, body: NewOffsets) -> SavedOffsets:
    """Remember how far a consumer group has read each of up to 5,000 partitions."""
    writes.check_size(len(body.offsets))
    offsets = [
        ConsumerOffset(parse_text(given.topic, "topic"), given.partition, given.offset)
        for given in body.offsets
    ]
    await consumer_offsets.save(call.books, call.caller, parse_text(body.group, "group"), offsets)
    return SavedOffsets(len(offsets))


@routes.add("GET", "/v1/consumer-offsets")
async def list_consumer_offsets(call: Call, query: OffsetsQuery) -> Page[ConsumerOffset]:
    """List the offsets that this key's principal has saved for a consumer group."""
    group = parse_text(query.group, "group")
    return await consumer_offsets.list_offsets(call.books, call.caller, group, query.paging)
