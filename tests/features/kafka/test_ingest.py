"""Workers on a real consumer group. An offset follows the ledger's commit, and never leads it."""

import json
import signal
import subprocess
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.bookkeeper import Bookkeeper, unique
from tests.support.charts import event, example_chart, order
from tests.support.parties.kafka import mock_cluster
from tests.support.servers import ADMIN_KEY, BAHI, environment, eventually, reason

pytestmark = [pytest.mark.one_shard, pytest.mark.long]


class Topic:
    def __init__(self, brokers, name=None):
        self.name = name or unique("orders")
        self.properties = {
            "bootstrap.servers": brokers,
            "group.id": self.name,
            "session.timeout.ms": "6000",
            "heartbeat.interval.ms": "500",
        }
        self._producer = Producer({"bootstrap.servers": brokers})

    def send(self, values, key=None, partition=-1):
        for value in values:
            encoded = json.dumps(value) if isinstance(value, dict) else value
            self._producer.produce(self.name, encoded, key or unique(), partition)
        assert self._producer.flush(60) == 0

    def send_in_transaction(self, values):
        """Send to partition 0. The transaction's marker takes an offset too."""
        brokers = self.properties["bootstrap.servers"]
        producer = Producer({"bootstrap.servers": brokers, "transactional.id": unique()})
        producer.init_transactions(60)
        producer.begin_transaction()
        for value in values:
            producer.produce(self.name, json.dumps(value), partition=0)
        assert producer.flush(60) == 0
        producer.commit_transaction(60)

    def expire(self):
        """Have a mock cluster's retention delete partition 0's events, and one offset more."""
        for _ in range(6):
            self.send([None], key=bytes(900_000), partition=0)

    def commit(self, offset):
        """Set where the group is in partition 0."""
        with closing(Consumer(self.properties)) as consumer:
            consumer.commit(offsets=[TopicPartition(self.name, 0, offset)], asynchronous=False)

    def committed(self):
        """How many messages the group is done with."""
        with closing(Consumer(self.properties)) as consumer:
            numbers = consumer.list_topics(self.name, timeout=30).topics[self.name].partitions
            found = consumer.committed(
                [TopicPartition(self.name, number) for number in numbers], 30
            )
        return sum(max(partition.offset, 0) for partition in found)


@pytest.fixture(scope="module", autouse=True)
def _chart(server):
    Bookkeeper(server.url).apply_chart(example_chart("marketplace"))


@pytest.fixture
def topic(brokers):
    return Topic(brokers)


@pytest.fixture
def short_topic():
    """A topic with the mock cluster's retention, even when the other tests have real brokers."""
    with mock_cluster() as brokers:
        yield Topic(brokers)


@pytest.fixture
def start_worker(server, topic, tmp_path):
    """Its output is in its `log`."""
    settings = environment(BAHI_URL=server.url, BAHI_API_KEY=ADMIN_KEY)
    with ExitStack() as stack:

        def start(*flags, topic=topic):
            properties = tmp_path / unique("properties")
            lines = (f"{name}={value}\n" for name, value in topic.properties.items())
            properties.write_text("".join(lines))
            command = [*BAHI, "ingest", "kafka", topic.name, "--kafka-config", properties]
            log = tmp_path / unique("worker")
            with log.open("w") as output:
                worker = subprocess.Popen(
                    [*command, *flags], env=settings, stdout=output, stderr=output
                )
            stack.enter_context(worker)
            stack.callback(worker.kill)
            worker.log = log
            return worker

        yield start


def orders(seller, count):
    return [event("payment.captured", order(seller, 1000)) for _ in range(count)]


def last_words(worker):
    """Return what a worker said, once it has stopped by itself."""
    assert worker.wait(90) == 1, worker.log.read_text()
    return worker.log.read_text()


def stop(worker):
    worker.terminate()
    assert worker.wait(60) == 0, worker.log.read_text()


def test_a_bad_event_never_blocks_its_partition(books, topic, start_worker):
    seller = unique()
    first, last = orders(seller, 2)
    bad, tombstone = [b"\xff\xfe", b"", b"[]", event("payment.lost", {})], None
    topic.send([first, *bad, tombstone, first, last, tombstone], key=seller)
    worker = start_worker()

    eventually(lambda: topic.committed() == 9, seconds=60)
    assert books.posted(f"seller_payable:{seller}") == 1800
    letters = [
        letter for letter in books.dead_letters(source="kafka") if topic.name in letter.position
    ]
    assert [letter.position.rpartition("@")[2] for letter in letters] == ["1", "2", "3", "4"]
    assert [letter.detail for letter in letters[:2]] == [
        "the message is not UTF-8",
        "the message is empty",
    ]
    stop(worker)
    assert "2 booked, 1 booked before, 4 in the dead letters." in worker.log.read_text()


def test_a_worker_waits_for_the_ledger_and_then_catches_up(server, books, topic, start_worker):
    seller = unique()
    topic.send(orders(seller, 10))
    worker = start_worker()
    eventually(lambda: topic.committed() == 10, seconds=60)

    server.stop(signal.SIGKILL)
    topic.send(orders(seller, 500))
    eventually(lambda: "Waiting for the ledger" in worker.log.read_text())
    assert topic.committed() == 10

    server.start()
    eventually(lambda: topic.committed() == 510, seconds=60)
    assert books.posted(f"seller_payable:{seller}") == 510 * 900


def test_a_worker_that_is_killed_in_a_batch_loses_and_doubles_nothing(
    database, books, topic, start_worker
):
    seller = unique()
    sent = orders(seller, 3000)
    payable = books.open_account(f"seller_payable:{seller}")
    topic.send(sent[:1])
    victim = start_worker()
    eventually(lambda: topic.committed() == 1, seconds=60)

    # The head is locked, so the batch is in the ledger's hands and has no answer.
    with database.session(schema=f"bahi_{payable.shard}") as session:
        session.execute("BEGIN; SELECT FROM head FOR NO KEY UPDATE")
        topic.send(sent[1:])
        waiting = "SELECT FROM pg_stat_activity WHERE datname = $1 AND wait_event_type = 'Lock'"
        eventually(lambda: database.query(waiting, database.name))
        victim.kill()
    eventually(lambda: books.posted(payable.name) > 900)
    assert topic.committed() == 1

    start_worker(), start_worker()
    eventually(lambda: topic.committed() == 3000, seconds=120)
    assert books.posted(payable.name) == 3000 * 900
    assert books.missing_events([file["id"] for file in sent]) == []


def test_ingest_stops_at_each_gap_and_goes_on_only_past_the_one_it_is_told(
    books, short_topic, start_worker
):
    topic, seller = short_topic, unique()
    books.open_account(payable := f"seller_payable:{seller}")
    # librdkafka has two names for the property that would jump to the end.
    topic.properties |= {"auto.offset.reset": "latest", "topic.auto.offset.reset": "latest"}
    topic.send(orders(seller, 10), partition=0)
    topic.commit(4)
    topic.expire()
    topic.send(orders(seller, 3), partition=0)

    said = last_words(start_worker("--accept-gap", f"{topic.name}/0@4-9", topic=topic))
    assert f"topic {topic.name}, partition 0: Kafka deleted offsets 4 to 10 " in said
    assert "up to 7 events are lost" in said
    assert said.endswith(f"run again with --accept-gap {topic.name}/0@4-10\n")
    assert (topic.committed(), books.posted(payable)) == (4, 0)

    worker = start_worker("--accept-gap", f"{topic.name}/0@4-10", topic=topic)
    eventually(lambda: topic.committed() == 19, seconds=90)
    assert books.posted(payable) == 3 * 900
    [letter] = [letter for letter in books.dead_letters() if topic.name in letter.position]
    assert "offsets 4 to 10" in letter.detail

    # Retention overtakes the same worker while it is paused. It may have fetched the first order.
    worker.send_signal(signal.SIGSTOP)
    for sale in orders(seller, 2):
        topic.send([sale], partition=0)
    topic.expire()
    worker.send_signal(signal.SIGCONT)
    said = last_words(worker)
    first_lost = 19 + books.posted(payable) // 900 - 3
    assert said.endswith(f"run again with --accept-gap {topic.name}/0@{first_lost}-21\n")
    assert topic.committed() == first_lost


def test_a_gap_is_found_after_kafka_has_forgotten_the_group(books, bahi, short_topic, start_worker):
    topic, seller = short_topic, unique()
    topic.send(orders(seller, 2), partition=0)
    topic.expire()
    topic.send_in_transaction(orders(seller, 2))
    topic.send_in_transaction(orders(seller, 1))

    # A new group has missed nothing, and the holes that markers leave are no gap.
    worker = start_worker(topic=topic)
    eventually(lambda: topic.committed() == 13, seconds=90)
    stop(worker)
    assert "3 booked, 0 booked before, 0 in the dead letters." in worker.log.read_text()
    saved = json.loads(bahi("ingest", "offsets", topic.properties["group.id"], "--json"))
    assert saved[0] == {"topic": topic.name, "partition": 0, "offset": 13}

    # This cluster stands for the same one a week later: it has later offsets, and no group.
    with mock_cluster() as brokers:
        later = Topic(brokers, topic.name)
        later.send(orders(seller, 20), partition=0)
        later.expire()
        said = last_words(start_worker(topic=later))
    assert said.endswith(f"run again with --accept-gap {topic.name}/0@13-20\n")


def test_a_topic_that_was_made_again_stops_ingest_even_once_it_has_grown(
    books, topic, start_worker
):
    seller, gap = unique(), f"{topic.name}/0@5-back-to-0"
    topic.properties["partition.assignment.strategy"] = "cooperative-sticky"
    topic.send(orders(seller, 2), partition=0)
    topic.commit(5)
    assert "the topic has been made again or cut short" in last_words(start_worker())

    topic.send(orders(seller, 6), partition=0)
    assert last_words(start_worker()).endswith(f"run again with --accept-gap {gap}\n")

    start_worker("--accept-gap", gap)
    eventually(lambda: topic.committed() == 8, seconds=90)
    assert books.posted(f"seller_payable:{seller}") == 8 * 900


def test_a_new_group_may_begin_at_the_end(books, topic, start_worker):
    seller = unique()
    topic.properties["auto.offset.reset"] = "latest"
    topic.send(orders(seller, 5))
    start_worker()
    eventually(lambda: topic.committed() == 5, seconds=90)

    topic.send(orders(seller, 1))
    eventually(lambda: topic.committed() == 6, seconds=90)
    assert books.posted(f"seller_payable:{seller}") == 900


def test_a_group_needs_a_name(server, brokers, tmp_path):
    path = tmp_path / "kafka.properties"
    path.write_text(f"bootstrap.servers={brokers}\ngroup.id=\n")
    settings = {"BAHI_URL": server.url, "BAHI_API_KEY": ADMIN_KEY}
    said = reason("ingest", "kafka", "orders", "--kafka-config", path, **settings)
    assert "give group.id a value" in said
