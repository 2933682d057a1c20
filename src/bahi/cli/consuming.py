"""Reading events from Kafka. An offset is committed only after the ledger has its message."""

import sys
from collections.abc import Sequence

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from bahi.cli.event_files import message_of, unreadable
from bahi.cli.sending import Sender, in_batches
from bahi.cli.typed import UsageError
from bahi.client.events import Message

_DEFAULTS = {"group.id": "bahi", "auto.offset.reset": "earliest"}
# Whatever the file says. A producer's aborted transaction never happened.
_FIXED = {"enable.auto.commit": "false", "isolation.level": "read_committed"}
# After any other, the consumer may have passed over messages that it could not read.
_HARMLESS = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._MAX_POLL_EXCEEDED,
    KafkaError._PARTITION_EOF,
    KafkaError._TRANSPORT,
    KafkaError._ALL_BROKERS_DOWN,
)


def consume(properties: dict[str, str], topics: Sequence[str], sender: Sender, size: int) -> None:
    """Until it is interrupted."""
    if properties.get("group.id") == "":  # The library would abort the process.
        raise UsageError("Kafka's properties: give group.id a value, or leave its line out")
    try:
        consumer = Consumer({**_DEFAULTS, **properties, **_FIXED})
    except KafkaException as error:
        raise UsageError(f"Kafka's properties: {error.args[0].str()}") from None
    try:
        consumer.subscribe(list(topics))
        print(f"Reading {', '.join(topics)}.", file=sys.stderr)
        while True:
            records = _take(consumer, size)
            for batch in in_batches(map(_message_of, records), size, lambda it: it.text):
                sender.send(batch)
            _commit(consumer, records)
    except KafkaException as error:
        raise UsageError(f"Kafka: {error.args[0].str()}") from None
    finally:
        consumer.close()


def _take(consumer: Consumer, size: int) -> list[confluent_kafka.Message]:
    """Whatever is waiting, with no timer."""
    first = consumer.poll(0.5)
    taken = [] if first is None else [first, *consumer.consume(size - 1, timeout=0)]
    for error in filter(None, (record.error() for record in taken)):
        if error.fatal() or error.code() not in _HARMLESS:
            raise KafkaException(error)
        print(f"Kafka: {error.str()}", file=sys.stderr)
    return [record for record in taken if not record.error()]


def _message_of(record: confluent_kafka.Message) -> Message:
    position, value = f"{record.topic()}/{record.partition()}@{record.offset()}", record.value()
    position = position[-255:]
    if not value:
        return Message(position, "", "the message is empty")
    try:
        return message_of(position, value.decode())
    except UnicodeDecodeError:
        return unreadable(position, value, "the message is not UTF-8")


def _commit(consumer: Consumer, records: list[confluent_kafka.Message]) -> None:
    last = {(it.topic() or "", it.partition() or 0): it.offset() or 0 for it in records}
    offsets = [TopicPartition(*place, offset + 1) for place, offset in last.items()]
    try:
        if offsets:
            consumer.commit(offsets=offsets, asynchronous=False)
    except KafkaException as error:
        # Another worker has these partitions now. It will read the messages again, harmlessly.
        print(f"Kafka did not take the offsets: {error.args[0].str()}", file=sys.stderr)
