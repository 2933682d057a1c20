"""SIGKILL under load. Afterwards every acknowledged entry is there once, and no refused one is."""

import signal
from contextlib import suppress

import psutil
import pytest

from tests.support.bookkeeper import Bookkeeper
from tests.support.databases import Database
from tests.support.parties.traffic import Traffic
from tests.support.servers import run_bahi

pytestmark = [pytest.mark.own_shards, pytest.mark.long]


def postgres_processes(server):
    pid = int((server.data / "postgres" / "postmaster.pid").read_text().split()[0])
    return [psutil.Process(pid), *psutil.Process(pid).children()]


def kill_all(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def kill_the_postmaster(server):
    kill_all(postgres_processes(server)[:1])


def kill_postgresql(server):
    kill_all(postgres_processes(server))


def kill_everything(server):
    database = postgres_processes(server)
    server.stop(signal.SIGKILL)
    kill_all(database)
    server.start()


@pytest.mark.parametrize(
    "crash",
    [
        pytest.param(kill_the_postmaster, marks=pytest.mark.long),
        pytest.param(kill_postgresql, marks=pytest.mark.long),
        kill_everything,
    ],
)
def test_the_books_hold_exactly_what_was_acknowledged(serve, crash):
    server = serve()
    traffic = Traffic(Bookkeeper(server.url))
    with traffic.running():
        for _ in range(2):
            traffic.wait_for_more()
            crash(server)
        traffic.wait_for_more()
    check(server, traffic)


def test_they_do_so_whichever_of_a_servers_processes_is_killed(serve):
    server = serve("--processes", 2)
    traffic = Traffic(Bookkeeper(server.url))
    with traffic.running():
        for name in ("front-0", "background-0", "writer-0"):
            traffic.wait_for_more()
            server.kill_child(name)
        traffic.wait_for_more()
        server.stop(signal.SIGKILL)  # It waits for the children, which must die with their parent.
        server.start()
        traffic.wait_for_more()
    check(server, traffic)


def check(server, traffic):
    traffic.check_against_the_books()
    Database.at(run_bahi("db", "url", "--data", server.data).stdout).audit()
