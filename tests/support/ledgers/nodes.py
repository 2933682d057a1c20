"""PostgreSQL servers of a test's own, on loopback, to be replicated, killed and promoted."""

import asyncio
import secrets
import shutil
import signal
import socket
import subprocess
from contextlib import suppress
from functools import cache

import asyncpg
import psutil

from bahi.storage.embedded.as_root import hand_over, unprivileged
from bahi.storage.embedded.binaries import find_binaries
from tests.support.databases import OWNER, SERVING, SUPERUSER, Database
from tests.support.servers import environment, eventually

NOT_UP = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError)


@cache
def binaries():
    return asyncio.run(find_binaries())


def free_port():
    """Below those that the system gives to clients, so that it stays free through a restart."""
    while True:
        port = 10_000 + secrets.randbelow(20_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def url(role, *ports):
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return f"postgresql://{role}@{hosts}/bahi?sslmode=disable"


def flags(*ports):
    return ["--database", url(SERVING, *ports), "--owner-database", url(OWNER, *ports)]


def site(name, *ports):
    return {"name": name, "database": url(SERVING, *ports), "owner_database": url(OWNER, *ports)}


def make_ledger_database(port):
    Database("127.0.0.1", port, "postgres").with_roles().execute(
        f"CREATE DATABASE bahi OWNER {OWNER}"
    )


def kill_tree(pid):
    """As a power cut would."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        parent.suspend()  # Or it might start a child that is not on the list.
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Node:
    def __init__(self, folder, settings=None, **variables):
        self.folder = folder
        self._settings = settings or {}
        self._variables = variables
        self.port = free_port()
        self.database = Database("127.0.0.1", self.port, "bahi")
        self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._process:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait(60)

    def found(self):
        """Start as a new primary, with an empty database for a ledger."""
        self._empty()
        options = ["--encoding=UTF8", "--locale=C", "--auth=trust", "--no-sync"]
        self.run("initdb", "-D", self.folder, "-U", SUPERUSER, *options)
        self.start()
        make_ledger_database(self.port)
        return self

    def follow(self, primary, *, through_port=None):
        """Start afresh as a standby."""
        self.copy(primary, "--write-recovery-conf", through_port=through_port)
        self.start()
        streaming = "SELECT FROM pg_stat_wal_receiver WHERE status = 'streaming'"
        eventually(lambda: self.database.query(streaming))
        return self

    def copy(self, primary, *options, through_port=None):
        self._empty()
        source = url(SUPERUSER, through_port or primary.port)
        options = [*options, "--checkpoint=fast", "--no-sync"]
        self.run("pg_basebackup", "-d", source, "-D", self.folder, *options)

    def start(self):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "max_connections": 200,
            "shared_buffers": "16MB",
            "dynamic_shared_memory_type": "mmap",
            **self._settings,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        with self.folder.with_suffix(".log").open("a") as log:
            self._process = subprocess.Popen(
                self._command("postgres", "-D", self.folder, *options),
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=environment(**self._variables),
            )
        eventually(self._answers, seconds=90)

    def start_if_it_has_died(self):
        """As a service manager would. It may be recovering by itself, and may yet give up."""
        eventually(lambda: self._process.poll() is not None or self._is_up(), seconds=90)
        if self._process.poll() is not None:
            self.start()

    def kill(self):
        kill_tree(self._process.pid)
        self._process.wait()

    def promote(self):
        assert self.database.value("SELECT pg_promote()")

    def set(self, name, value):
        self.database.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        self.database.execute("SELECT pg_reload_conf()")
        eventually(lambda: self.database.value(f"SHOW {name}") == value)

    def replicate_synchronously(self):
        self.set("synchronous_standby_names", "*")
        synchronous = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync'"
        eventually(lambda: self.database.query(synchronous))

    def run(self, program, *arguments):
        command = self._command(program, *arguments)
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=self.folder, env=environment()
        )
        assert done.returncode == 0, done.stderr

    def _command(self, program, *arguments):
        return [*unprivileged(self.folder.parent), binaries() / program, *map(str, arguments)]

    def _empty(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(mode=0o700, parents=True)
        hand_over(self.folder)

    def _answers(self):
        assert self._process.poll() is None, self.folder.with_suffix(".log").read_text()
        return self._is_up()

    def _is_up(self):
        with suppress(*NOT_UP):
            return Database("127.0.0.1", self.port, "postgres").value("SELECT true")
