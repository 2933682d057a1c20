"""Every test talks to real servers on real PostgreSQL, and ends with an audit of the raw rows."""

import os
from contextlib import ExitStack

import pytest
from hypothesis.internal.conjecture import providers

pytest.register_assert_rewrite("tests.support")

from tests.support import warm_up  # noqa: E402, F401
from tests.support.bookkeeper import Bookkeeper, unique  # noqa: E402
from tests.support.checkout import ROOT  # noqa: E402
from tests.support.databases import Database  # noqa: E402
from tests.support.servers import ADMIN_KEY, PROCESSES, Server, run_bahi  # noqa: E402

_ALWAYS_LONG = ("tests/system", "tests/console/browser")


def pytest_configure(config):
    os.environ[PROCESSES] = str(config.getoption("processes"))
    # Hypothesis borrows literals from whatever modules earlier tests loaded, which defeats a seed.
    providers._get_local_constants = lambda: providers._local_constants


def pytest_addoption(parser):
    parser.addoption("--shards", type=int, default=1, help="How many each test's ledger has.")
    parser.addoption("--processes", type=int, default=1, help="Of each test's server.")
    parser.addoption(
        "--database",
        help="A superuser's URL of a PostgreSQL for tests, which trusts every role. "
        "The tests make a database for each ledger, and leave it behind.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if any(item.path.is_relative_to(ROOT / folder) for folder in _ALWAYS_LONG):
            item.add_marker(pytest.mark.long)
    if config.getoption("shards") > 1:
        left_out = ("own_shards", "one_shard")
        items[:] = [item for item in items if not any(map(item.get_closest_marker, left_out))]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, pytestconfig):
    """Where the tests make their databases: by default, Bahi's own embedded PostgreSQL."""
    shards = pytestconfig.getoption("shards")
    if url := pytestconfig.getoption("database"):
        yield Database.at(url, shards).with_roles()
        return
    with Server(tmp_path_factory.mktemp("cluster"), "--role", "api", "--processes", 1) as host:
        embedded = Database.at(run_bahi("db", "url", "--data", host.data).stdout, shards)
        # It would go round hundreds of databases that no test needs any more.
        embedded.execute("ALTER SYSTEM SET autovacuum = off")
        embedded.execute("SELECT pg_reload_conf()")
        yield embedded


@pytest.fixture(scope="session")
def template(cluster):
    """A database with the tables and no ledger. Copying it is far quicker than migrating."""
    return cluster.sibling().migrated()


@pytest.fixture(scope="module")
def database(template):
    return template.copy()


@pytest.fixture(scope="module")
def server(database, tmp_path_factory):
    """One ledger for the tests of a file, each of which opens accounts of its own."""
    with Server(tmp_path_factory.mktemp("server"), *database.flags) as running:
        yield running


@pytest.fixture
def books(server, database):
    with Bookkeeper(server.url) as bookkeeper:
        yield bookkeeper
    database.audit()
    assert '"level":"error"' not in server.log


@pytest.fixture
def access(books):
    return {"BAHI_URL": books.url, "BAHI_API_KEY": ADMIN_KEY}


@pytest.fixture
def bahi(access):
    """What a command prints. It must succeed."""

    def printed(*arguments):
        done = run_bahi(*arguments, **access)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return printed


@pytest.fixture
def one_owner(books):
    """The test's accounts are on one shard, as an atomic batch needs."""
    books.owner = unique("owner")


@pytest.fixture
def new_database(request, cluster, template):
    """A database with no ledger. It has today's tables, unless the test must see them made."""
    is_empty = "release" in request.fixturenames or request.node.get_closest_marker(
        "empty_database"
    )
    return cluster.sibling() if is_empty else template.copy()


@pytest.fixture
def serve(tmp_path_factory):
    """Start servers with flags of the test's own. They stop when it ends."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            Server(tmp_path_factory.mktemp("server"), *flags, **options)
        )


@pytest.fixture
def new_books(serve, new_database):
    """A ledger that no other test has touched."""
    with Bookkeeper(serve(*new_database.flags).url) as bookkeeper:
        yield bookkeeper
    new_database.audit()
