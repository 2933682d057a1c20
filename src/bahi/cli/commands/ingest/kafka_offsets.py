"""Where a consumer group reads on from, and the gaps that must stop it.

Offsets need not be consecutive: compaction and transaction markers leave holes that are no loss.
So a gap is never inferred from a hole. There is one only when the group's next offset is outside
the partition's log.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, NoReturn, TypeVar

import tenacity
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.ingest.sender import Sender, in_batches
from bahi.cli.retries import FOR_EVER, with_retries
from bahi.client import Client
from bahi.client.events import ConsumerOffset, Message

Answer = TypeVar("Answer")
NewGroupStart = Literal["earliest", "latest", "error"]

_GAP_NAME = re.compile(r"[\w.-]+/\d+@\d+-(back-to-)?\d+")
# This is committed as an offset's metadata. A log that was replaced may soon grow past the old
# offset, and a restarted worker would then skip its start with no error from the broker.
_REPLACED = "bahi: the log was replaced"
_OFFSETS_AT_ONCE = 5000
_KAFKA_SECONDS = 10
_BROKER_IS_AWAY = (
    KafkaError._TIMED_OUT,
    KafkaError._TRANSPORT,
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._WAIT_COORD,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
)


class Partition(NamedTuple):
    """One partition of a topic."""

    topic: str
    number: int

    def __str__(self) -> str:
        return f"topic {self.topic}, partition {self.number}"


@dataclass(frozen=True)
class Gap:
    """Events that a group had not read, and that Kafka no longer has."""

    partition: Partition
    next_offset: int  # Where the group had got to.
    oldest: int  # The first offset that Kafka still has.
    is_replaced: bool  # The log is not the one that the group was reading.

    @property
    def name(self) -> str:
        """The name that `--accept-gap` takes. It has both ends, so it can accept no other gap."""
        end = f"back-to-{self.oldest}" if self.is_replaced else self.oldest - 1
        return f"{self.partition.topic}/{self.partition.number}@{self.next_offset}-{end}"

    def __str__(self) -> str:
        if self.is_replaced:
            return (
                f"{self.partition}: the group had read up to offset {self.next_offset}, but the "
                f"topic has been made again or cut short, so an unknown number of events may be "
                f"lost. To go on is to read it again from offset {self.oldest}"
            )
        return (
            f"{self.partition}: Kafka deleted offsets {self.next_offset} to {self.oldest - 1} "
            f"before they were read, so up to {self.oldest - self.next_offset:,} events are lost"
        )


def check_gap_name(name: str) -> None:
    """Refuse a value of `--accept-gap` that is not a gap's name."""
    if not _GAP_NAME.fullmatch(name):
        raise UsageError(f"--accept-gap takes a gap's name, such as orders/0@104-199, not {name!r}")


@dataclass(frozen=True)
class GroupOffsets:
    """A group's offsets in Kafka, and the ledger's copy, which is used when Kafka has none."""

    consumer: Consumer
    client: Client
    sender: Sender
    group: str
    new_group_start: NewGroupStart
    accepted_gaps: Collection[str]

    def starts_of(self, partitions: Sequence[Partition]) -> dict[Partition, int]:
        """Return where to read each partition from, or stop if one has a gap to accept."""
        copies = self._copies({partition.topic for partition in partitions})
        starts, gaps = {}, []
        for partition, committed in self._committed(partitions).items():
            oldest, end = self._bounds(partition)
            is_committed = committed.offset >= 0
            # A partition with neither offset was added to the topic after the group had begun.
            next_offset = committed.offset if is_committed else copies.get(partition, 0)
            is_replaced = next_offset > end or committed.metadata == _REPLACED
            if is_replaced or next_offset < oldest:
                gaps.append(Gap(partition, next_offset, oldest, is_replaced))
                starts[partition] = oldest
            elif is_committed or self.new_group_start == "latest":
                starts[partition] = next_offset
            else:
                # Kafka also forgets offsets with their topic, so the copy may be of another log.
                starts[partition] = oldest
        if any(gap.name not in self.accepted_gaps for gap in gaps):
            self._stop_at(gaps)
        # The dead letter keeps the loss in front of an operator, until the events are found.
        self.sender.send([Message(gap.name[-255:], gap.name, str(gap)) for gap in gaps])
        return starts

    def stop_out_of_range(self, partition: Partition, next_offset: int) -> NoReturn:
        """Stop because the broker has refused an offset of a partition that was being read."""
        oldest, _ = self._bounds(partition)
        self._stop_at([Gap(partition, next_offset, oldest, is_replaced=next_offset >= oldest)])

    def save(self, offsets: Mapping[Partition, int]) -> None:
        """Record that the ledger has every message before these offsets."""
        self._copy(offsets)
        self._commit([TopicPartition(*partition, offset) for partition, offset in offsets.items()])

    def _stop_at(self, gaps: Sequence[Gap]) -> NoReturn:
        replaced = [gap for gap in gaps if gap.is_replaced]
        self._commit(
            [TopicPartition(*gap.partition, gap.next_offset, _REPLACED) for gap in replaced]
        )
        for gap in gaps:
            output.note(f"A gap in {gap}.")
        flags = " ".join(f"--accept-gap {gap.name}" for gap in gaps)
        raise UsageError(f"stopped at a gap. To go on without its events, run again with {flags}")

    def _copies(self, topics: set[str]) -> dict[Partition, int]:
        """Return the ledger's copy of the offsets, after giving it any topic that it lacks."""
        saved = with_retries(lambda: list(self.client.consumer_offsets(self.group)), FOR_EVER)
        copies = {Partition(copy.topic, copy.partition): copy.offset for copy in saved}
        for topic in topics - {partition.topic for partition in copies}:
            first_offsets = self._first_offsets(topic)
            self._copy(first_offsets)
            copies |= first_offsets
        return copies

    def _first_offsets(self, topic: str) -> dict[Partition, int]:
        """Choose where the group begins in all of a topic, other workers' partitions included."""
        cluster = _ask_kafka(partial(self.consumer.list_topics, topic, _KAFKA_SECONDS))
        partitions = [Partition(topic, number) for number in cluster.topics[topic].partitions]
        offsets = {}
        for partition, committed in self._committed(partitions).items():
            oldest, end = self._bounds(partition)
            if_new = {"earliest": oldest, "latest": end, "error": 0}[self.new_group_start]
            offsets[partition] = committed.offset if committed.offset >= 0 else if_new
        return offsets

    def _committed(self, partitions: Sequence[Partition]) -> dict[Partition, TopicPartition]:
        def fetch() -> list[TopicPartition]:
            asked = [TopicPartition(*partition) for partition in partitions]
            answers = self.consumer.committed(asked, _KAFKA_SECONDS)
            for answer in answers:
                if answer.error:  # Otherwise it would pass for a partition that has no offset.
                    raise KafkaException(answer.error)
            return answers

        return {Partition(found.topic, found.partition): found for found in _ask_kafka(fetch)}

    def _bounds(self, partition: Partition) -> tuple[int, int]:
        """Return a partition's oldest offset, and the one after its newest."""
        asked = TopicPartition(*partition)
        return _ask_kafka(partial(self.consumer.get_watermark_offsets, asked, _KAFKA_SECONDS))

    def _copy(self, offsets: Mapping[Partition, int]) -> None:
        copies = [ConsumerOffset(*partition, offset) for partition, offset in offsets.items()]
        for batch in in_batches(copies, _OFFSETS_AT_ONCE, lambda copy: copy.topic):
            with_retries(partial(self.client.save_consumer_offsets, self.group, batch), FOR_EVER)

    def _commit(self, offsets: list[TopicPartition]) -> None:
        try:
            if offsets:
                self.consumer.commit(offsets=offsets, asynchronous=False)
        except KafkaException as error:
            # Another worker has these partitions now. It will read the messages again, harmlessly.
            output.note(f"Kafka did not take the offsets: {error.args[0].str()}")


def _ask_kafka(question: Callable[[], Answer]) -> Answer:
    """Ask until the brokers answer, as the consumer itself waits for them."""

    def is_away(error: BaseException) -> bool:
        return isinstance(error, KafkaException) and error.args[0].code() in _BROKER_IS_AWAY

    def announce(attempt: tenacity.RetryCallState) -> None:
        if attempt.attempt_number == 1:
            output.note("Waiting for Kafka to give the group's offsets.")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(is_away),
        wait=tenacity.wait_fixed(1),
        before_sleep=announce,
    )
    return retrying(question)
