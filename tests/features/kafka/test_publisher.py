"""The feed in a Kafka topic: every event at least once, and each shard's in order."""

import json
import signal
import socket
import sys
from contextlib import closing

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from bahi.features.kafka import properties
from tests.support.bookkeeper import Bookkeeper, transfer, unique
from tests.support.servers import eventually, reason


@pytest.fixture
def topic(brokers):
    """A new one. A real cluster must make topics on demand."""
    name, client = unique("ledger"), Producer({"bootstrap.servers": brokers})
    eventually(lambda: client.list_topics(name, timeout=30).topics[name].partitions)
    return name


@pytest.fixture
def publishing(brokers, topic, tmp_path):
    """The flags of a server that publishes, with more lines for its file."""

    def flags(*lines):
        path = tmp_path / unique("kafka")
        path.write_text("\n".join(["# Our cluster", f"bootstrap.servers = {brokers}", *lines]))
        return ["--kafka-topic", topic, "--kafka-config", str(path)]

    return flags


def consume(brokers, topic, events):
    """The topic's messages from its start, until they include all those events."""
    missing, messages = {event.id for event in events}, []
    with closing(Consumer({"bootstrap.servers": brokers, "group.id": unique()})) as consumer:
        partitions = consumer.list_topics(topic, timeout=30).topics[topic].partitions
        consumer.assign(
            [TopicPartition(topic, partition, OFFSET_BEGINNING) for partition in partitions]
        )

        def has_all():
            for message in consumer.consume(1000, 0.1):
                assert not message.error()
                messages.append(message)
                missing.discard(json.loads(message.value())["id"])
            return not missing

        eventually(has_all, seconds=60)
    return messages


def assert_each_shard_is_in_order(messages, events):
    for shard in {event.shard for event in events}:
        own = [message for message in messages if message.key() == shard.encode()]
        firsts = dict.fromkeys(json.loads(message.value())["id"] for message in own)
        assert list(firsts) == [event.id for event in events if event.shard == shard]
        assert len({message.partition() for message in own}) == 1


def trade(books, count):
    wallets = [books.wallet() for _ in range(4)]
    books.post_batch(
        [{"postings": transfer(books.bank, wallet, 1)} for wallet in wallets] * (count // 4)
    )


def test_the_topic_has_the_feed_from_its_beginning(serve, new_database, brokers, topic, publishing):
    books = Bookkeeper(serve(*new_database.flags, "--role", "api").url)
    trade(books, 20)
    for _ in range(2):
        serve(*new_database.flags, *publishing(), "--role", "worker")
    trade(books, 20)
    events = list(books.events())

    messages = consume(brokers, topic, events)

    assert_each_shard_is_in_order(messages, events)
    bodies = {
        event["id"]: event for event in books.http.get("/v1/events?limit=1000").json()["data"]
    }
    for message in messages:
        headers = {name: value.decode() for name, value in message.headers()}
        assert json.loads(message.value()) == bodies[headers["id"]]
        assert headers["type"] == bodies[headers["id"]]["type"]


def test_a_server_that_is_killed_before_it_notes_a_page_sends_it_again(
    serve, new_database, brokers, topic, publishing
):
    server = serve(*new_database.flags, *publishing())
    books = Bookkeeper(server.url)
    new_database.execute("ALTER TABLE kafka_topics ADD CONSTRAINT stuck CHECK (false) NOT VALID")
    books.wallet()
    [first] = books.events()
    consume(brokers, topic, [first])

    server.stop(signal.SIGKILL)
    new_database.execute("ALTER TABLE kafka_topics DROP CONSTRAINT stuck")
    server.start()
    trade(books, 1200)

    events = list(books.events())
    messages = consume(brokers, topic, events)
    assert_each_shard_is_in_order(messages, events)
    copies = [message.value() for message in messages if first.id.encode() in message.value()]
    assert len(copies) > len(set(copies)) == 1


def test_while_kafka_is_away_the_ledger_goes_on_says_so_and_keeps_its_place(
    serve, new_database, brokers, topic, publishing
):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        away = publishing(f"bootstrap.servers=127.0.0.1:{closed_port.getsockname()[1]}")
        server = serve(*new_database.flags, *away)
        books = Bookkeeper(server.url)
        trade(books, 20)
        eventually(lambda: books.metric("bahi_kafka_lag_seconds", topic=topic) > 1)
        eventually(lambda: '"event":"kafka_error"' in server.log)
        assert server.stop() == 0

    books = Bookkeeper(serve(*new_database.flags, *publishing()).url)

    events = list(books.events())
    assert_each_shard_is_in_order(consume(brokers, topic, events), events)
    eventually(lambda: new_database.query("SELECT FROM kafka_topics"))
    eventually(lambda: books.metric("bahi_kafka_lag_seconds") == 0)


def test_an_event_that_kafka_refuses_is_not_skipped(
    serve, new_database, brokers, topic, publishing
):
    server = serve(*new_database.flags, *publishing("message.max.bytes=3000"))
    books = Bookkeeper(server.url)
    books.deposit(books.wallet(), 1, metadata={"essay": "x" * 4000})
    trade(books, 8)
    eventually(lambda: "MSG_SIZE_TOO_LARGE" in server.log)
    server.stop()

    books = Bookkeeper(serve(*new_database.flags, *publishing()).url)

    events = list(books.events())
    assert_each_shard_is_in_order(consume(brokers, topic, events), events)


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("sasl.password hunter2", "line 3 of"),
        ("sasl.pasword=hunter2", 'No such configuration property: "sasl.pasword"'),
        ("bootstrap.servers=", "needs a line such as bootstrap.servers="),
    ],
)
def test_a_bad_file_stops_the_start_and_shows_no_password(publishing, tmp_path, line, why):
    said = reason("serve", "--data", tmp_path, *publishing(line))
    assert why in said
    assert "hunter2" not in said


def test_a_missing_file_or_extra_is_named(tmp_path, monkeypatch):
    assert "needs --kafka-config" in reason("serve", "--data", tmp_path, "--kafka-topic", "ledger")
    with pytest.raises(ValueError, match=r"cannot read .*absent"):
        properties.read_properties(tmp_path / "absent")
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(ValueError, match=r'pip install "\.\[kafka\]"'):
        properties.read_properties(tmp_path / "absent")
