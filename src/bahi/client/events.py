"""Booking events through templates, and the dead letters of those that could not be booked."""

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
    """An event to book. Its `id` is its idempotency key, and its `type` names a template."""

    id: str
    type: str
    data: NotRequired[Mapping[str, Any]]
    effective_at: NotRequired[Instant | None]
    metadata: NotRequired[Mapping[str, Any] | None]


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Message(Struct, frozen=True, omit_defaults=True, gc=False):
    """A message from a file or a topic, which should hold one event."""

    position: str  # Where it is in its source, such as line 7.
    text: str  # An event with its id, as JSON of at most 64 KiB.
    # Why the sender could not read it. It goes straight to the dead letters.
    problem: str | None = None
    event_id: str | None = None  # With `problem`, if it is known.


class Unbooked(Struct, frozen=True):
    """A message that became a dead letter, and why."""

    dead_letter: str
    position: str
    code: str
    detail: str
    message: str | None = None


class Ingested(Struct, frozen=True):
    """What became of a batch of messages."""

    booked: int
    repeated: int  # Booked before.
    unbooked: list[Unbooked]


class MissingEvent(Struct, frozen=True):
    """An event that has no entry.

    With no `code`, the ledger has no trace of it.
    """

    id: str
    code: str | None
    dead_letter: str | None


class ConsumerOffset(Struct, frozen=True):
    """How far a consumer group has read one partition of a topic."""

    topic: str
    partition: int
    offset: int  # The next one to read.


class DeadLetter(Struct, frozen=True):
    """A message that could not be booked, and what has been done about it."""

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
    message: str | None = None


# End of the generated section.


class EventCalls(Session):
    """Events and dead letters."""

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
        """Book one event through the template that `type` names, and return its entry.

        `data` has the template's parameters. `id` is the idempotency key, and is a new one by
        default. With `if_closed="defer"`, an event of a closed period is booked on the first open
        day. Raises `UnknownTemplate` if the chart has no such template, or any refusal that `post`
        may.
        """
        event = {"type": type, "data": data, "effective_at": effective_at, "metadata": metadata}
        return self._move("/v1/events", {**event, "idempotency_key": id}, {"if_closed": if_closed})

    def book_events(
        self, events: Sequence[Event], *, atomic: bool = False, if_closed: IfClosed = "refuse"
    ) -> list[models.Booked | errors.BahiError]:
        """Book up to 5,000 events in order, and return a result or an error for each.

        With `atomic`, one refused event refuses them all, and its error is raised with its `index`.
        """
        body = {"events": events, "atomic": atomic}
        answer = self._write("/v1/events/batch", body, query={"if_closed": if_closed})
        return [
            outcome_of(result, models.Booked, event.get("id"))
            for event, result in zip(events, answer["results"], strict=True)
        ]

    def ingest(
        self, source: str, messages: Sequence[Message], *, if_closed: IfClosed = "refuse"
    ) -> Ingested:
        """Book up to 5,000 messages in order, and keep those that fail as dead letters.

        `source` says where they came from, such as a topic or a file. Once this returns, each
        message is an entry or a dead letter. It is safe to send the same messages again.
        """
        body = {"source": source, "messages": messages}
        answer = self._write("/v1/events/ingest", body, query={"if_closed": if_closed})
        return convert(answer, Ingested)

    def missing_events(self, ids: Sequence[str]) -> list[MissingEvent]:
        """Return those of up to 5,000 event ids that have no entry. It stores nothing."""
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
        """List the messages that could not be booked, oldest first."""
        query = {"status": status, "source": source, "code": code, "event_id": event_id}
        return self._list(DeadLetter, "/v1/dead-letters", query)

    def dead_letter(self, letter_id: str) -> DeadLetter:
        """Return a dead letter with its message, or raise `NotFound`."""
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
        """Try to book a dead letter again, by today's chart and balances.

        `event` is booked in place of the letter's own text. At most one attempt posts. If it is
        refused again, the refusal is raised.
        """
        body = {"reason": reason, "event": event, "if_closed": if_closed, "force": force}
        return convert(self._write(f"{_letter(letter_id)}/redrive", body), DeadLetter)

    def dismiss_dead_letter(self, letter_id: str, reason: str) -> DeadLetter:
        """Take a dead letter off the open list, and book nothing."""
        return convert(self._write(f"{_letter(letter_id)}/dismiss", {"reason": reason}), DeadLetter)


def _letter(letter_id: str) -> str:
    return f"/v1/dead-letters/{segment(letter_id)}"
