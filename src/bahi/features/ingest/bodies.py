"""Defines events and messages as producers send them."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from bahi.api.decoding import (
    Instant,
    Json,
    Label,
    Strict,
    optional_document,
    optional_instant,
    parse_json,
    shaped,
)
from bahi.domain.errors import Refusal, invalid
from bahi.domain.templating.events import Event
from bahi.domain.text import parse_key, parse_text
from bahi.features.ingest.dead_letters import MAX_MESSAGE_BYTES
from bahi.features.ingest.ingest import Message
from bahi.ledger import Books
from bahi.ledger.templating import templates
from bahi.ledger.templating.templates import Planned

IfClosed = Annotated[
    Literal["refuse", "defer"],
    Meta(description="defer: book an event of a closed period on the first open day"),
]


class NewEvent(Strict, kw_only=True):
    type: Annotated[Label, Meta(description="The name of its template")]
    data: Annotated[dict[str, Any], Meta(description="The template's parameters")] = {}
    effective_at: Instant | None = None
    metadata: Json | None = None

    def planned(self, books: Books, key: str | None, if_closed: IfClosed) -> Planned:
        """Validate the event, and return the command that its template makes of it."""
        event = Event(
            parse_text(self.type, "type"),
            {name: value for name, value in self.data.items() if value is not None},
            optional_instant(self.effective_at, "effective_at"),
            optional_document(self.metadata, "metadata"),
            defer=if_closed == "defer",
        )
        return templates.plan(books, event, key)


class SingleEvent(NewEvent, kw_only=True):
    id: Annotated[Label | int | None, Meta(description="Or send it as Idempotency-Key")] = None


class EventItem(NewEvent, kw_only=True):
    id: Annotated[Label | int, Meta(description="Its idempotency key")]


def plan_item(books: Books, item: object, if_closed: IfClosed) -> Planned:
    """Validate one event of a batch, and return its command."""
    event = shaped(item, EventItem)
    return event.planned(books, parse_key(str(event.id), "id"), if_closed)


class NewMessage(Strict, kw_only=True):
    position: Annotated[Label, Meta(description="Where it is in its source, such as line 7")]
    text: Annotated[str, Meta(description="An event with its id, as JSON of at most 64 KiB")]
    problem: Annotated[
        Annotated[str, Meta(max_length=1000, pattern="^[^\\x00]+$")] | None,
        Meta(description="Why the sender could not read it. It goes straight to the dead letters"),
    ] = None
    event_id: Annotated[Label | None, Meta(description="With `problem`, if it is known")] = None

    def parsed(self, books: Books, if_closed: IfClosed) -> Message:
        """Return the message with its planned event, or with the reason why it cannot be booked."""
        encoded = self.text.encode()
        item = None
        try:
            if self.problem:
                raise invalid(self.problem)
            if len(encoded) > MAX_MESSAGE_BYTES:
                raise invalid(f"the message is longer than {MAX_MESSAGE_BYTES} bytes")
            item = parse_json(encoded, "the message")
            event = plan_item(books, item, if_closed)
        except Refusal as refusal:
            id = item.get("id") if isinstance(item, dict) else self.event_id
            return Message(self.position, self.text, sound_id(id), refusal.with_traceback(None))
        return Message(self.position, self.text, event.key, event)


def sound_id(id: object) -> str | None:
    """Return an id as an idempotency key, or None if no event can have it."""
    try:
        return parse_key(str(id), "id") if type(id) in (str, int) else None
    except Refusal:
        return None
