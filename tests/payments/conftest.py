import pytest

from tests.payments.shop import Shop
from tests.support.servers import Server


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


@pytest.fixture
def seller(shop):
    return shop.open("seller")
