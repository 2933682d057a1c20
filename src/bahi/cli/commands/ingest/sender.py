"""Sending messages to the ledger, whether they come from a file or from Kafka."""

import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, TypeVar

from cyclopts import Parameter, validators

from bahi.cli import output
from bahi.cli.options import Defer
from bahi.cli.retries import FOR_EVER, with_retries
from bahi.client import Client
from bahi.client.events import Message, Unbooked

Item = TypeVar("Item")

_MOST_MESSAGES = 5000
_MOST_BYTES = 2**20  # Escaped as JSON, even the worst of texts then fits in a request.
_MOST_REPORTED = 20
_FIRST_MESSAGES = 500
_SECONDS_A_REQUEST = 10  # Well within the client's time-out.


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Pace:
    """The options that say how messages are sent."""

    rate: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None
    "The most events to send in a second."
    defer: Defer = False

    @property
    def batch_size(self) -> int:
        """How many messages to send at once, which is a quarter of a second's worth at most."""
        return min(max(self.rate // 4, 1), _MOST_MESSAGES) if self.rate else _MOST_MESSAGES


FULL_SPEED = Pace()


class Sender:
    """Sends messages at a given pace, retries for as long as it takes, and counts the outcomes."""

    def __init__(self, client: Client, source: str, pace: Pace) -> None:
        self.booked = self.repeated = self.unbooked = 0
        self._client = client
        self._source = source.encode(errors="replace")[:255].decode(errors="ignore")
        self._pace = pace
        self._next_at = 0.0
        self._at_once = _FIRST_MESSAGES

    def send(self, messages: Sequence[Message]) -> None:
        """Send messages in order. Once this returns, each is an entry or a dead letter."""
        if self._pace.rate:
            time.sleep(max(self._next_at - time.monotonic(), 0))
            self._next_at = time.monotonic() + len(messages) / self._pace.rate
        while messages:
            messages = with_retries(partial(self._send_some, messages), FOR_EVER)

    def _send_some(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Send as many messages as can be answered in time, and return the rest.

        A capture waits for its hold, so a full batch of them might never be answered.
        """
        some, started = messages[: self._at_once], time.monotonic()
        try:
            done = self._client.ingest(
                self._source, some, if_closed="defer" if self._pace.defer else "refuse"
            )
        finally:
            seconds = max(time.monotonic() - started, 0.001)
            self._at_once = math.ceil(len(some) * _SECONDS_A_REQUEST / seconds)
        self.booked += done.booked
        self.repeated += done.repeated
        self.unbooked += len(done.unbooked)
        _report_dead_letters(done.unbooked)
        return messages[len(some) :]

    def summary(self) -> str:
        """Return the counts so far, as a sentence."""
        return (
            f"{self.booked:,} booked, {self.repeated:,} booked before, "
            f"{self.unbooked:,} in the dead letters."
        )


def in_batches(
    items: Iterable[Item], size: int, text_of: Callable[[Item], str]
) -> Iterator[list[Item]]:
    """Yield the items in lists of at most `size`, and of about 1 MiB of text at most."""
    batch: list[Item] = []
    length = 0
    for item in items:
        batch.append(item)
        length += len(text_of(item))
        if len(batch) == size or length >= _MOST_BYTES:
            yield batch
            batch, length = [], 0
    if batch:
        yield batch


def _report_dead_letters(unbooked: list[Unbooked]) -> None:
    for letter in unbooked[:_MOST_REPORTED]:
        line = f"{letter.position}: {letter.code}: {letter.message} [{letter.dead_letter}]"
        output.note(line)
    if any(letter.code == "period_closed" for letter in unbooked):
        command = "bahi dead-letters redrive --all --code period_closed --defer --reason WHY"
        print(f"To book those on the first open day: `{command}`.", file=sys.stderr)
    if len(unbooked) > _MOST_REPORTED:
        more = len(unbooked) - _MOST_REPORTED
        print(f"...and {more:,} more: see `bahi dead-letters list`.", file=sys.stderr)
