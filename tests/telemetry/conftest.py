import pytest

from tests.support.bookkeeper import Bookkeeper
from tests.support.servers import Server


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    flags = [*database.flags, "--sandbox", "--role", "api"]
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        yield running


@pytest.fixture(scope="module")
def worker(server, database, tmp_path_factory):
    """For its metrics. The background work is all here, and the requests are all on `server`."""
    flags = [*database.flags, "--sandbox", "--role", "worker"]
    with (
        Server(tmp_path_factory.mktemp("worker"), *flags) as running,
        Bookkeeper(running.url) as bookkeeper,
    ):
        yield bookkeeper
