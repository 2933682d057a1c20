import os

import pytest

from tests.support.parties.kafka import mock_cluster


@pytest.fixture(scope="session")
def brokers():
    """librdkafka's mock cluster on loopback, unless KAFKA_TEST_BROKERS names a real one."""
    if named := os.environ.get("KAFKA_TEST_BROKERS"):
        yield named
        return
    with mock_cluster() as addresses:
        yield addresses
