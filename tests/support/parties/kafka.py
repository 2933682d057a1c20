"""librdkafka's mock cluster."""

from contextlib import contextmanager

from confluent_kafka import Producer


@contextmanager
def mock_cluster():
    """Yield the addresses of three brokers on loopback. A partition keeps its newest 5 MiB."""
    host = Producer({"test.mock.num.brokers": 3, "log_level": 3})  # The cluster lives as long.
    found = host.list_topics(timeout=30).brokers.values()
    yield ",".join(f"{broker.host}:{broker.port}" for broker in found)
