from contextlib import ExitStack

import pytest

from tests.features.banking.branch import IN_MUMBAI, Branch, example_bank
from tests.support.servers import Server


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), *database.flags, *IN_MUMBAI) as running:
        settings = example_bank()
        settings["rails"]["neft"]["batch_every"] = 2
        with Branch(running.url, database) as branch:
            branch.open_bank(settings)
        yield running


@pytest.fixture
def branch(books, database):
    with Branch(books.url, database) as branch:
        yield branch
        branch.suspense_is_what_is_in_flight()


@pytest.fixture
def new_branch(serve, new_database):
    """Opens a bank that no other test has touched."""
    with ExitStack() as stack:

        def opened(settings=None, *flags, deadline_s=0, **variables):
            server = serve(*new_database.flags, *IN_MUMBAI, *flags, **variables)
            branch = stack.enter_context(Branch(server.url, new_database, deadline_s=deadline_s))
            branch.server = server
            stack.callback(lambda: check_log(server))
            return branch.open_bank(settings or example_bank())

        yield opened
    new_database.audit()


def check_log(server):
    assert '"level":"error"' not in server.log
