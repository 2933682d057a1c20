"""Workers on a real consumer group. An offset follows the ledger's commit, and never leads it."""

import json
import signal
import subprocess
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.bookkeeper import Bookkeeper, unique
from tests.support.charts import event, example_chart, order
from tests.support.servers import ADMIN_KEY, BAHI, environment, eventually, reason


class Topic:
    def __init__(self, brokers):
        self.name = unique("orders")
        self.properties = {
            "bootstrap.servers": brokers,
            "group.id": self.name,
            "session.timeout.ms": "6000",
            "heartbeat.interval.ms": "500",
        }
        self._producer = Producer({"bootstrap.servers": brokers})

    def send(self, values, key=None):
        for value in values:
            encoded = json.dumps(value) if isinstance(value, dict) else value
            self._producer.produce(self.name, encoded, key or unique())
        assert self._producer.flush(60) == 0

    def committed(self):
        """How many messages the group is done with."""
        with closing(Consumer(self.properties)) as consumer:
            numbers = consumer.list_topics(self.name, timeout=30).topics[self.name].partitions
            found = consumer.committed([TopicPartition(self.name, it) for it in numbers], 30)
        return sum(max(partition.offset, 0) for partition in found)


@pytest.fixture(scope="module", autouse=True)
def _chart(server):
    Bookkeeper(server.url).apply_chart(example_chart("marketplace"))


@pytest.fixture
def topic(brokers):
    return Topic(brokers)


@pytest.fixture
def start_worker(server, topic, tmp_path):
    """Its output is in its `log`."""
    properties = tmp_path / "kafka.properties"
    properties.write_text("".join(f"{name}={it}\n" for name, it in topic.properties.items()))
    settings = environment(BAHI_URL=server.url, BAHI_API_KEY=ADMIN_KEY)
    with ExitStack() as stack:

        def start(*flags):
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


def test_a_bad_event_never_blocks_its_partition(books, topic, start_worker):
    seller = unique()
    first, last = orders(seller, 2)
    topic.send(
        [first, b"\xff\xfe", None, b"[]", event("payment.lost", {}), first, last], key=seller
    )
    worker = start_worker()

    eventually(lambda: topic.committed() == 7, seconds=60)
    assert books.posted(f"seller_payable:{seller}") == 1800
    letters = [it for it in books.dead_letters(source="kafka") if topic.name in it.position]
    assert [it.position.rpartition("@")[2] for it in letters] == ["1", "2", "3", "4"]
    assert [it.detail for it in letters[:2]] == ["the message is not UTF-8", "the message is empty"]
    worker.terminate()
    assert worker.wait(60) == 0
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
    assert books.missing_events([it["id"] for it in sent]) == []


def test_a_group_needs_a_name(server, brokers, tmp_path):
    path = tmp_path / "kafka.properties"
    path.write_text(f"bootstrap.servers={brokers}\ngroup.id=\n")
    settings = {"BAHI_URL": server.url, "BAHI_API_KEY": ADMIN_KEY}
    said = reason("ingest", "kafka", "orders", "--kafka-config", path, **settings)
    assert "give group.id a value" in said
