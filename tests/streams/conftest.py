import os

import pytest
from confluent_kafka import Producer


@pytest.fixture(scope="session")
def brokers():
    """librdkafka's mock cluster on loopback, unless KAFKA_TEST_BROKERS names a real one."""
    if named := os.environ.get("KAFKA_TEST_BROKERS"):
        yield named
        return
    host = Producer({"test.mock.num.brokers": 3, "log_level": 3})  # The cluster lives as long.
    found = host.list_topics(timeout=30).brokers.values()
    yield ",".join(f"{broker.host}:{broker.port}" for broker in found)
