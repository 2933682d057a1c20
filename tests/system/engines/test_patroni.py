"""Three nodes under Patroni, with etcd. The leader's machine is lost while clients post."""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from tests.support.bookkeeper import Bookkeeper
from tests.support.databases import SUPERUSER, Database
from tests.support.ledgers import nodes
from tests.support.parties.traffic import Traffic
from tests.support.servers import eventually

PATRONI = Path(sys.executable).with_name("patroni")

# As the manual gives them. 20 seconds is the shortest lease that Patroni allows.
SETTINGS = {
    "ttl": 20,
    "loop_wait": 2,
    "retry_timeout": 5,
    "synchronous_mode": True,
    "synchronous_mode_strict": True,
    "postgresql": {"use_pg_rewind": True},
}


class Member:
    def __init__(self, name, folder, etcd_port, daemon):
        self.port, self._api_port = nodes.free_port(), nodes.free_port()
        self._data = folder / name / "data"
        address, api = f"127.0.0.1:{self.port}", f"127.0.0.1:{self._api_port}"
        settings = {
            "scope": "bahi",
            "name": name,
            "restapi": {"listen": api, "connect_address": api},
            "etcd3": {"host": f"127.0.0.1:{etcd_port}"},
            "watchdog": {"mode": "off"},
            "bootstrap": {"dcs": SETTINGS, "initdb": [{"encoding": "UTF8"}, {"locale": "C"}]},
            "postgresql": {
                "listen": address,
                "connect_address": address,
                "data_dir": str(self._data),
                "bin_dir": str(nodes.binaries()),
                "pgpass": str(folder / name / "pgpass"),
                "authentication": {
                    "superuser": {"username": SUPERUSER},
                    "replication": {"username": "replicator"},
                },
                "basebackup": [{"checkpoint": "fast"}],
                "parameters": {"unix_socket_directories": "", "shared_buffers": "16MB"},
                "pg_hba": [
                    f"host {database} all 127.0.0.1/32 trust" for database in ("all", "replication")
                ],
            },
        }
        (folder / f"{name}.yml").write_text(json.dumps(settings))
        self._process = daemon(name, PATRONI, folder / f"{name}.yml")

    def has_role(self, role):
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{self._api_port}/{role}").is_success

    def lose_power(self):
        nodes.kill_tree(self._process.pid)
        # Patroni does not stay the parent of its PostgreSQL.
        with suppress(FileNotFoundError):
            pid_file = self._data / "postmaster.pid"
            pid = int(pid_file.read_text().split()[0])
            pid_file.unlink()
            nodes.kill_tree(pid)


@pytest.fixture
def members(daemon, tmp_path):
    etcd_port = nodes.free_port()
    clients, peers = (f"http://127.0.0.1:{port}" for port in (etcd_port, nodes.free_port()))
    daemon(
        *("etcd", "etcd", "--name=only", f"--initial-cluster=only={peers}"),
        *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
        *(f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"),
    )
    started = [Member(name, tmp_path, etcd_port, daemon) for name in ("a", "b", "c")]
    yield started
    for member in started:
        member.lose_power()


def having(role, members):
    return eventually(
        lambda: next((member for member in members if member.has_role(role)), None), seconds=120
    )


@pytest.mark.timeout(400)
def test_nothing_acknowledged_is_lost_when_the_leader_is(members, serve, capsys):
    leader = having("primary", members)
    having("synchronous", members)
    having("asynchronous", members)
    nodes.make_ledger_database(leader.port)
    flags = nodes.flags(*(member.port for member in members))
    server = serve(*flags, "--require-standby", "--shards", "2")
    traffic = Traffic(Bookkeeper(server.url))

    with traffic.running():
        traffic.wait_for_more()
        lost_at = time.monotonic()
        leader.lose_power()
        time.sleep(2)  # For answers that were on their way.
        traffic.wait_for_more(1, seconds=120)
        outage = time.monotonic() - lost_at
        traffic.wait_for_more()

    traffic.check_against_the_books()
    Database("127.0.0.1", having("primary", members).port, "bahi").audit()
    with capsys.disabled():
        print(f" Writes resumed after {outage:.1f} s.")
