import pytest

from tests.features.payments.shop import Shop
from tests.support.servers import Server
from tests.system.release.releases import RELEASES, install


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *database.flags, "--sandbox") as running:
        yield running


@pytest.fixture
def shop(books, database):
    with Shop(books.url, database) as shop:
        yield shop
        if next(shop.payments(), None):
            shop.agrees_with_provider()


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The code of format version 1, which gave random ids and read no events."""
    return install(RELEASES["format-1"], tmp_path_factory.mktemp("release"))


@pytest.fixture
def seller(shop):
    return shop.open("seller")
