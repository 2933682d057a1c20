"""Copies the feed to a Kafka topic at least once. Its place moves when the brokers have a page.

A message's key is its shard's name. An entry has several accounts, so no finer key could keep each
account's events in one partition, and only there does Kafka keep an order.
"""

import asyncio
import re
import time
from collections.abc import Callable, Mapping
from functools import partial

import structlog
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from bahi.domain.errors import Refusal
from bahi.ledger import Ledger, every
from bahi.ledger.feed import feed
from bahi.ledger.feed.events import Event, Selection
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres import queries
from bahi.storage.postgres.leases import Lease
from bahi.telemetry import metrics

SQL = queries.load(__file__)

_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_EVENTS_AT_ONCE = 1000
_WAIT_SECONDS = 5
_FLUSH_SECONDS = 0.2
_RETRY_SECONDS = 10

# No file can weaken these. With them, a message never overtakes one that is late or has failed.
_PINNED = {
    "acks": "all",
    "enable.idempotence": "true",
    "enable.gapless.guarantee": "true",
    "message.timeout.ms": "0",
}
_ALIASES = ("request.required.acks", "delivery.timeout.ms")

log = structlog.get_logger()


class Publisher:
    """Publishes the feed to one topic."""

    def __init__(
        self, topic: str, properties: Mapping[str, str], render: Callable[[Event], bytes]
    ) -> None:
        """Raise ValueError, with a reason in one line, for settings that cannot work."""
        if not _TOPIC.fullmatch(topic):
            raise ValueError("a topic's name has up to 249 letters, digits and . _ -")
        own = {name: value for name, value in properties.items() if name not in _ALIASES}
        self._settings = {"log_level": "0", **own, **_PINNED, "error_cb": _log_error}
        self._topic = topic
        self._render = render
        self._unsent_since: float | None = None
        # How far it has sent past the stored place, so that no page is sent over and over while
        # the database takes no writes.
        self._sent_beyond: dict[str, feed.Place] = {}
        try:
            self._producer = Producer(self._settings)
        except KafkaException as error:
            raise ValueError(error.args[0].str()) from None

    async def run(self, ledger: Ledger) -> None:
        """Publish until cancelled, whenever this server holds the topic's lease."""
        lease = Lease(ledger.last_known.shards[0].lookups, f"kafka:{self._topic}")
        metrics.KAFKA_LAG.labels(self._topic).set_function(lambda: lease.is_held and self._lag())
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(lease.keep())
                publish_page = partial(self._publish_page, ledger, lease)
                await every(0.01, "kafka", partial(lease.run, publish_page))
        finally:
            self._producer.purge()

    def _lag(self) -> float:
        return max(time.time() - self._unsent_since, 0) if self._unsent_since else 0

    async def _publish_page(self, ledger: Ledger, lease: Lease) -> None:
        books = await ledger.books()
        rows = await fetch(books, SQL["place"], topic=self._topic)
        stored = rows[0]["place"] if rows else "{}"
        place = self._sent_beyond.get(stored) or feed.decode_place(stored)
        try:
            reading = await feed.wait(books, place, Selection(), _EVENTS_AT_ONCE, _WAIT_SECONDS)
            await self._send(reading.events, lease)
        except (Refusal, KafkaException, BufferError) as error:
            self._unsent_since = self._unsent_since or time.time()
            cause = error.detail if isinstance(error, Refusal) else str(error)
            log.warning("kafka_error", cause=cause)
            # It may have stopped for good, and what it still holds must not be sent later.
            self._producer.purge()
            self._producer = Producer(self._settings)
            await asyncio.sleep(_RETRY_SECONDS)
            return
        if not reading.has_more:
            self._unsent_since = None
        self._sent_beyond = {stored: reading.place}
        if (reached := feed.encode_place(reading.place)) != stored:
            await write(books, SQL["advance"], topic=self._topic, old_place=stored, place=reached)

    async def _send(self, events: list[Event], lease: Lease) -> None:
        """Send events, and return once the brokers have them all."""
        errors: list[KafkaError] = []

        def report(error: KafkaError | None, _: Message) -> None:
            if error:
                errors.append(error)

        if events:
            self._unsent_since = events[0].record.stamp.created_at.timestamp()
        for event in events:
            self._producer.produce(
                self._topic,
                self._render(event),
                key=event.shard,
                headers={"id": event.id, "type": event.type},
                on_delivery=report,
            )
        while await asyncio.to_thread(self._producer.flush, _FLUSH_SECONDS):
            if not lease.is_held:
                raise KafkaException("this server has lost the lease")
        if errors:
            raise KafkaException(errors[0])


def _log_error(error: KafkaError) -> None:
    log.warning("kafka_error", cause=error.str())
