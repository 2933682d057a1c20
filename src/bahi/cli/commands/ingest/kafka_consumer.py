"""Reading events from Kafka. An offset is committed only after the ledger has its message."""

import sys
from collections.abc import Collection, Mapping, Sequence

import confluent_kafka
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.ingest.event_files import message_of, unreadable
from bahi.cli.commands.ingest.kafka_offsets import (
    GroupOffsets,
    NewGroupStart,
    Partition,
    check_gap_name,
)
from bahi.cli.commands.ingest.sender import Sender, in_batches
from bahi.client import Client
from bahi.client.events import Message

Record = confluent_kafka.Message

# These hold whatever the file says.
_FIXED = {
    "enable.auto.commit": "false",
    "isolation.level": "read_committed",  # A producer's aborted transaction never happened.
    "auto.offset.reset": "error",  # Any other value jumps over a gap, and only logs it.
    # The end of a partition gives the offset past a last transaction marker. A group that stayed
    # before the marker would find a gap there once retention had deleted it.
    "enable.partition.eof": "true",
}
_RESET_PROPERTIES = ("auto.offset.reset", "topic.auto.offset.reset")  # librdkafka takes either.
_NEW_GROUP_STARTS: dict[str, NewGroupStart] = {
    **dict.fromkeys(("earliest", "smallest", "beginning"), "earliest"),
    **dict.fromkeys(("latest", "largest", "end"), "latest"),
    "error": "error",
}
# These are about a place in a partition, and are handled in order with its messages.
_PLACES = (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET)
# After any other error, the consumer may have passed over messages that it could not read.
_HARMLESS = (
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._MAX_POLL_EXCEEDED,
    KafkaError._TRANSPORT,
    KafkaError._ALL_BROKERS_DOWN,
)


def consume(
    properties: Mapping[str, str],
    topics: Sequence[str],
    accepted_gaps: Collection[str],
    client: Client,
    sender: Sender,
    size: int,
) -> None:
    """Book the topics' events until it is interrupted, or meets a gap that is not accepted."""
    for name in accepted_gaps:
        check_gap_name(name)
    group, new_group_start = properties.get("group.id", "bahi"), _new_group_start(properties)
    consumer = _consumer(group, properties)
    offsets = GroupOffsets(consumer, client, sender, group, new_group_start, accepted_gaps)
    reached: dict[Partition, int] = {}

    def on_assign(_: Consumer, assigned: list[TopicPartition]) -> None:
        partitions = [Partition(given.topic, given.partition) for given in assigned]
        starts = offsets.starts_of(partitions) if partitions else {}
        offsets.save(starts)
        reached.update(starts)
        assign = consumer.incremental_assign if _is_cooperative(properties) else consumer.assign
        assign([TopicPartition(*partition, offset) for partition, offset in starts.items()])

    try:
        consumer.subscribe(list(topics), on_assign=on_assign)
        print(f"Reading {', '.join(topics)}.", file=sys.stderr)
        while True:
            records = _take(consumer, size)
            messages = (_message_of(record) for record in records if _is_event(record))
            for batch in in_batches(messages, size, lambda message: message.text):
                sender.send(batch)
            moved = dict(_next_offsets(records).items() - reached.items())
            offsets.save(moved)
            reached.update(moved)
            for record in filter(_is_out_of_range, records):
                offsets.stop_out_of_range(_partition_of(record), reached[_partition_of(record)])
    except KafkaException as error:
        raise UsageError(f"Kafka: {error.args[0].str()}") from None
    finally:
        consumer.close()


def _consumer(group: str, properties: Mapping[str, str]) -> Consumer:
    if not group:  # The library would abort the process.
        raise UsageError("Kafka's properties: give group.id a value, or leave its line out")
    own = {name: value for name, value in properties.items() if name not in _RESET_PROPERTIES}
    try:
        return Consumer({**own, "group.id": group, **_FIXED})
    except KafkaException as error:
        raise UsageError(f"Kafka's properties: {error.args[0].str()}") from None


def _new_group_start(properties: Mapping[str, str]) -> NewGroupStart:
    """Return where a new group begins, by `auto.offset.reset`. That never excuses a gap."""
    given = [properties[name] for name in _RESET_PROPERTIES if name in properties]
    start = _NEW_GROUP_STARTS.get(given[-1].lower() if given else "earliest")
    if not start:
        raise UsageError("Kafka's properties: auto.offset.reset must be earliest, latest or error")
    return start


def _is_cooperative(properties: Mapping[str, str]) -> bool:
    """Whether an assignment adds to the partitions that a worker has, or replaces them."""
    strategy = properties.get("partition.assignment.strategy", "")
    return "cooperative" in strategy or properties.get("group.protocol", "").lower() == "consumer"


def _take(consumer: Consumer, size: int) -> list[Record]:
    """Take whatever is waiting, with no timer."""
    first = consumer.poll(0.5)
    taken = [] if first is None else [first, *consumer.consume(size - 1, timeout=0)]
    records = []
    for record in taken:
        error = record.error()
        if not error or error.code() in _PLACES:
            records.append(record)
        elif error.fatal() or error.code() not in _HARMLESS:
            raise KafkaException(error)
        else:
            output.note(f"Kafka: {error.str()}")
    return records


def _is_event(record: Record) -> bool:
    """Return whether a record is an event, and not an error or a tombstone for compaction."""
    return not record.error() and record.value() is not None


def _is_out_of_range(record: Record) -> bool:
    error = record.error()
    return error is not None and error.code() == KafkaError._AUTO_OFFSET_RESET


def _partition_of(record: Record) -> Partition:
    return Partition(record.topic() or "", record.partition() or 0)


def _next_offsets(records: Sequence[Record]) -> dict[Partition, int]:
    """Return the offset to read next in each partition. An error names one that is not yet read."""
    return {
        _partition_of(record): offset if record.error() else offset + 1
        for record in records
        if (offset := record.offset()) is not None and offset >= 0
    }


def _message_of(record: Record) -> Message:
    position, value = f"{record.topic()}/{record.partition()}@{record.offset()}", record.value()
    position = position[-255:]
    if not value:
        return Message(position, "", "the message is empty")
    try:
        return message_of(position, value.decode())
    except UnicodeDecodeError:
        return unreadable(position, value, "the message is not UTF-8")
