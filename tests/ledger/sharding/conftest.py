"""Three shards, each in a database of its own."""

import pytest

from tests.support.bookkeeper import Bookkeeper
from tests.support.ledgers.regions import Regions
from tests.support.servers import Server


@pytest.fixture(scope="module")
def regions(cluster, tmp_path_factory):
    return Regions(cluster, tmp_path_factory.mktemp("regions"))


@pytest.fixture(scope="module")
def server(regions, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *regions.flags) as running:
        yield running


@pytest.fixture
def books(server, regions):
    with Bookkeeper(server.url) as bookkeeper:
        yield bookkeeper
    regions.audit()
