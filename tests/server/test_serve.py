"""Starting and stopping `bahi serve`, and what it says when it cannot start."""

import os
import shutil
import signal
import socket
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from bahi.client import errors
from tests.support.bookkeeper import Bookkeeper, unique
from tests.support.databases import SERVING, Database
from tests.support.servers import ADMIN_KEY, BAHI, Server, eventually, reason, run_bahi

pytestmark = [pytest.mark.own_shards, pytest.mark.empty_database, pytest.mark.long]

PASSWORD = "s3cret-w0rd"
WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = $1 AND wait_event_type = 'Lock'"


def embedded(server):
    return Database.at(run_bahi("db", "url", "--data", server.data).stdout)


def postmaster(server):
    pid = (server.data / "postgres/postmaster.pid").read_text().split()[0]
    return psutil.Process(int(pid))


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def listens(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(server.url.rpartition(":")[2]))) == 0


def takes_a_deposit(server, key=ADMIN_KEY):
    with Bookkeeper(server.url, key) as books:
        return books.posted(books.wallet(100)) == 100


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """A first start, with no settings at all."""
    with Server(tmp_path_factory.mktemp("first"), admin_key=None) as running:
        yield running


def test_the_first_start_saves_an_admin_key_for_the_owner_and_never_prints_it(first):
    file = first.data / "admin.key"
    key = file.read_text().strip()

    assert Bookkeeper(first.url, key).ledger().role == "admin"
    assert (mode(first.data), mode(file)) == (0o700, 0o600)
    assert str(file) in first.log
    assert key not in first.log


def test_the_embedded_database_is_durable_and_private(first):
    database = embedded(first)

    for setting in ("fsync", "full_page_writes", "synchronous_commit", "data_checksums"):
        assert database.value(f"SHOW {setting}") == "on"
    assert postmaster(first).net_connections("inet") == []
    assert mode(database.host) == 0o700
    assert "single_database_role" not in first.log


def test_db_url_gives_psql_a_superuser_on_the_ledger(first):
    url = run_bahi("db", "url", BAHI_DATA=str(first.data)).stdout.strip()
    psql = Path(postmaster(first).cmdline()[0]).with_name("psql")
    question = "SELECT current_setting('is_superuser'), timezone FROM bahi.ledger"

    assert subprocess.check_output([psql, "-XAtc", question, url], text=True) == "on|UTC\n"


def test_db_url_without_a_server(tmp_path):
    assert "no embedded database is running" in reason("db", "url", "--data", tmp_path)


def test_a_second_server_on_the_same_folder_is_refused_and_harms_nothing(first):
    assert "another `bahi serve`" in reason("serve", "--data", first.data)
    assert takes_a_deposit(first, (first.data / "admin.key").read_text().strip())


@pytest.mark.parametrize("name", ["it's my ledger", "very long, " * 15], ids=["spaces", "long"])
def test_an_awkward_data_path(tmp_path_factory, name):
    with Server(tmp_path_factory.mktemp("p", numbered=True) / name) as server:
        assert takes_a_deposit(server)
        sockets = Path(embedded(server).host)
        assert mode(sockets) == 0o700
    assert sockets.is_relative_to(server.data) or not sockets.exists()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGHUP], ids=["term", "hup"])
def test_a_signal_lets_a_request_finish_and_then_stops_postgresql(serve, how):
    if signal.getsignal(how) is signal.SIG_IGN:
        pytest.skip("under nohup")
    server = serve("--role", "api", admin_key=None)
    key = (server.data / "admin.key").read_text().strip()
    database, postgres = embedded(server), postmaster(server)
    books = Bookkeeper(server.url, key)
    wallet = books.wallet(1)

    with ThreadPoolExecutor() as threads, database.session() as blocker:
        blocker.execute("BEGIN; SELECT FROM head FOR UPDATE")
        deposit = threads.submit(books.deposit, wallet, 99)
        eventually(lambda: database.query(WAITING, database.name))
        server.process.send_signal(how)
        eventually(lambda: not listens(server))
        blocker.execute("ROLLBACK")
        assert deposit.result().status == "posted"

    assert server.process.wait(60) == 0
    assert not postgres.is_running()
    assert not (server.data / "server.json").exists()
    server.start()
    assert Bookkeeper(server.url, key).posted(wallet) == 100


def test_sigterm_stops_a_server_that_is_still_waiting_to_migrate(serve, new_database):
    server = serve(*new_database.flags)
    server.stop()
    with new_database.session() as blocker:
        blocker.execute("BEGIN; LOCK bahi_0.migrations")
        server.launch()
        eventually(lambda: "migration_waiting" in server.log)
        assert server.stop() == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has to run PostgreSQL as someone else")
def test_root_moves_its_ledger_into_a_container_and_out_again(tmp_path):
    """A container forbids user namespaces, and looking into another user's processes."""
    (tmp_path / "unshare").symlink_to(shutil.which("false"))
    path = f"PATH={tmp_path}:{os.environ['PATH']}"
    contained = ["setpriv", "--bounding-set=-sys_ptrace", "env", path, *BAHI]
    with Server(tmp_path) as server:
        wallet = Bookkeeper(server.url).wallet(100)
    with Server(tmp_path, command=contained) as server:
        assert postmaster(server).uids().real != 0
        Bookkeeper(server.url).deposit(wallet, 20)
    with Server(tmp_path) as server:
        assert Bookkeeper(server.url).posted(wallet) == 120


def test_a_given_admin_key_is_the_only_one_and_is_written_nowhere(server):
    assert Bookkeeper(server.url).ledger().role == "admin"
    with pytest.raises(errors.Unauthenticated):
        Bookkeeper(server.url, "another-key").ledger()
    assert not (server.data / "admin.key").exists()
    assert ADMIN_KEY not in server.log


def test_flags_are_variables_too_and_a_flag_wins(serve, new_database):
    _, url, _, owner_url = new_database.flags
    variables = [f"BAHI_DATABASE={url}", f"BAHI_OWNER_DATABASE={owner_url}"]
    variables += ["BAHI_TIMEZONE=Asia/Kolkata", "BAHI_PORT=8470"]
    server = serve(command=["env", *variables, *BAHI])

    assert Bookkeeper(server.url).ledger().timezone == "Asia/Kolkata"
    assert new_database.value("SELECT timezone FROM ledger") == "Asia/Kolkata"
    assert not server.url.endswith(":8470")


def test_a_taken_port(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        line = reason("serve", "--data", tmp_path, "--port", port)
    assert f"port {port}: address already in use" in line


def test_a_port_that_another_bahi_has(server, tmp_path):
    port = server.url.rpartition(":")[2]
    assert "already in use" in reason("serve", "--data", tmp_path, "--port", port)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mysql://me:{password}@127.0.0.1:{port}/books", "must look like postgresql://"),
        ("postgresql://me:{password}@127.0.0.1:port/books", "not a valid URL"),
        ("postgresql://127.0.0.1:{password}/books", "not a valid URL"),
        ("postgresql://me:{password}@127.0.0.1:{port}/books", "cannot connect to --database"),
        ("postgresql://bahi:{password}@/absent?host={sockets}", '"absent" does not exist'),
        ("postgresql://stranger:{password}@/bahi?host={sockets}", '"stranger" does not exist'),
    ],
)
def test_a_wrong_url_is_explained_without_its_password(cluster, tmp_path, url, cause):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        url = url.format(password=PASSWORD, port=port, sockets=cluster.host)
        line = reason("serve", "--data", tmp_path, "--database", url)
    assert cause in line
    assert PASSWORD not in line


def test_an_unknown_timezone(tmp_path):
    assert "IANA zone" in reason("serve", "--data", tmp_path, "--timezone", "India")


def test_the_timezone_cannot_change(server, database, tmp_path):
    line = reason("serve", "--data", tmp_path, *database.flags, "--timezone", "Asia/Kolkata")
    assert "days are cut in UTC" in line


def test_an_unwritable_data_folder(tmp_path):
    if os.geteuid() == 0:  # No permission stops root.
        (tmp_path / "closed").touch()
    else:
        (tmp_path / "closed").mkdir(mode=0o500)
    data = tmp_path / "closed/data"
    assert f"cannot use {data}" in reason("serve", "--data", data)


def test_binaries_that_are_not_there(tmp_path):
    assert "BAHI_PG_BIN" in reason("serve", "--data", tmp_path, BAHI_PG_BIN=str(tmp_path))


def test_one_ordinary_role_is_enough_but_gets_a_warning(serve, cluster):
    role = unique("solo")
    cluster.execute(f"CREATE ROLE {role} LOGIN")
    server = serve("--database", cluster.sibling(f"OWNER {role}").url(role))

    assert takes_a_deposit(server)
    assert "guards stop accidents only" in server.log


def test_the_owner_is_needed_only_to_migrate(serve, new_database, tmp_path):
    alone = ["--database", new_database.url(SERVING)]
    assert "--owner-database" in reason("serve", "--data", tmp_path, *alone)

    both = serve(*new_database.flags)
    both.stop()
    server = serve(*alone)

    assert takes_a_deposit(server)
    assert "single_database_role" not in both.log + server.log


def test_both_roles_must_be_in_one_database(database, new_database, tmp_path):
    flags = [*database.flags[:2], *new_database.flags[2:]]
    assert "the same database" in reason("serve", "--data", tmp_path, *flags)
