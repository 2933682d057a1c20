"""Sending events, and tending those that could not be booked."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NotRequired, TypedDict

from msgspec import Struct

from bahi.client import errors, models
from bahi.client.requests import Instant
from bahi.client.session import Session, convert, outcome_of, segment

MAX_MESSAGE_BYTES = 65_536

IfClosed = Literal["refuse", "defer"]
LetterStatus = Literal["open", "booked", "dismissed"]


class Event(TypedDict):
    id: str
    type: str
    data: NotRequired[Mapping[str, Any]]
    effective_at: NotRequired[Instant | None]
    metadata: NotRequired[Mapping[str, Any] | None]


class Message(Struct, frozen=True, omit_defaults=True, gc=False):
    position: str
    text: str  # An event, as JSON.
    problem: str | None = None  # Why the sender could not read it.
    event_id: str | None = None  # With a problem, if it is known.


class Unbooked(Struct, frozen=True):
    dead_letter: str
    position: str
    code: str
    detail: str


class Ingested(Struct, frozen=True):
    booked: int
    repeated: int
    unbooked: list[Unbooked]


class MissingEvent(Struct, frozen=True):
    id: str
    code: str | None
    dead_letter: str | None


class ConsumerOffset(Struct, frozen=True):
    topic: str
    partition: int
    offset: int  # The next one to read.


class DeadLetter(Struct, frozen=True):
    id: str
    status: str
    created_at: datetime
    principal: str
    source: str
    position: str
    text: str
    event_id: str | None
    new_id: str | None
    code: str
    detail: str
    entry_id: str | None
    closed_at: datetime | None
    closed_by: str | None
    reason: str | None


class EventCalls(Session):
    def book_event(
        self,
        type: str,
        data: Mapping[str, Any],
        *,
        id: str | None = None,
        effective_at: Instant | None = None,
        metadata: Mapping[str, Any] | None = None,
        if_closed: IfClosed = "refuse",
    ) -> models.Entry:
        """`id` is the idempotency key. Default: a new one."""
        event = {"type": type, "data": data, "effective_at": effective_at, "metadata": metadata}
        return self._move("/v1/events", {**event, "idempotency_key": id}, {"if_closed": if_closed})

    def book_events(
        self, events: Sequence[Event], *, atomic: bool = False, if_closed: IfClosed = "refuse"
    ) -> list[models.Booked | errors.BahiError]:
        body = {"events": events, "atomic": atomic}
        answer = self._write("/v1/events/batch", body, query={"if_closed": if_closed})
        return [
            outcome_of(result, models.Booked, event.get("id"))
            for event, result in zip(events, answer["results"], strict=True)
        ]

    def ingest(
        self, source: str, messages: Sequence[Message], *, if_closed: IfClosed = "refuse"
    ) -> Ingested:
        """Once it returns, each message is an entry or a dead letter."""
        body = {"source": source, "messages": messages}
        answer = self._write("/v1/events/ingest", body, query={"if_closed": if_closed})
        return convert(answer, Ingested)

    def missing_events(self, ids: Sequence[str]) -> list[MissingEvent]:
        return convert(self._write("/v1/events/missing", {"ids": ids})["data"], list[MissingEvent])

    def save_consumer_offsets(self, group: str, offsets: Sequence[ConsumerOffset]) -> None:
        """Have the ledger remember how far a consumer group has read these partitions."""
        self._write("/v1/consumer-offsets", {"group": group, "offsets": offsets})

    def consumer_offsets(self, group: str) -> Iterator[ConsumerOffset]:
        """List the offsets that this key's principal has saved for a consumer group."""
        return self._list(ConsumerOffset, "/v1/consumer-offsets", {"group": group})

    def dead_letters(
        self,
        status: LetterStatus = "open",
        *,
        source: str | None = None,
        code: str | None = None,
        event_id: str | None = None,
    ) -> Iterator[DeadLetter]:
        query = {"status": status, "source": source, "code": code, "event_id": event_id}
        return self._list(DeadLetter, "/v1/dead-letters", query)

    def dead_letter(self, letter_id: str) -> DeadLetter:
        return self._get(DeadLetter, _letter(letter_id))

    def redrive_dead_letter(
        self,
        letter_id: str,
        reason: str,
        *,
        event: Mapping[str, Any] | None = None,
        if_closed: IfClosed = "refuse",
        force: bool = False,
    ) -> DeadLetter:
        body = {"reason": reason, "event": event, "if_closed": if_closed, "force": force}
        return convert(self._write(f"{_letter(letter_id)}/redrive", body), DeadLetter)

    def dismiss_dead_letter(self, letter_id: str, reason: str) -> DeadLetter:
        return convert(self._write(f"{_letter(letter_id)}/dismiss", {"reason": reason}), DeadLetter)


def _letter(letter_id: str) -> str:
    return f"/v1/dead-letters/{segment(letter_id)}"
