"""The server under test: `bahi serve`, on its own embedded PostgreSQL."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from bahi.client import Client
from bahi.ledger.access.api_keys import new_secret
from bahi.storage.embedded.supervisor import SERVING, SUPERUSER, cluster_url


@dataclass(frozen=True)
class Rig:
    process: psutil.Process
    port: int
    api_key: str
    database_url: str
    binaries: Path
    folder: Path

    @property
    def client(self) -> Client:
        return Client(f"http://127.0.0.1:{self.port}", self.api_key)

    def request(self, path: str, body: str | None = None, key: str | None = None) -> bytes:
        lines = [f"{'POST' if body else 'GET'} {path} HTTP/1.1", "Host: 127.0.0.1"]
        lines.append(f"Authorization: Bearer {self.api_key}")
        if body:
            lines += ["Content-Type: application/json", f"Content-Length: {len(body)}"]
        if key:
            lines.append(f"Idempotency-Key: {key}")
        return "\r\n".join([*lines, "", body or ""]).encode()

    def program(self, name: str, *arguments: object) -> str:
        command = [str(self.binaries / name), *map(str, arguments), self.database_url]
        done = subprocess.run(command, capture_output=True, text=True, cwd=self.folder)
        if done.returncode:
            raise RuntimeError(f"{name} failed: {done.stderr}")
        return done.stdout

    def value(self, sql: str) -> int:
        return int(json.loads(self.program("psql", "-XAtq", "-c", sql)))

    def sum_over_shards(self, sql: str) -> int:
        shards = range(self.value("SELECT count(*) FROM bahi.shards"))
        return sum(self.value(f"SET search_path = bahi_{number}; {sql}") for number in shards)

    def table_bytes(self, table: str) -> int:
        return self.sum_over_shards(f"SELECT pg_total_relation_size('{table}')")

    def processor_seconds(self) -> tuple[float, float]:
        """Used so far by the server, and by its PostgreSQL, whose ended backends count too."""
        own = self.process.cpu_times()
        database = 0.0
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                used = process.cpu_times()
                database += used.user + used.system + used.children_user + used.children_system
        return own.user + own.system, database

    def peak_memory_mb(self) -> float:
        return peak_memory_mb(self.process.pid)

    def run_bahi(self, *arguments: object) -> "Run":
        """A command, on this server and its data folder. It must succeed."""
        command = [sys.executable, "-m", "bahi", *map(str, arguments)]
        settings = {
            "BAHI_URL": f"http://127.0.0.1:{self.port}",
            "BAHI_API_KEY": self.api_key,
            "BAHI_DATA": str(self.folder / "data"),
        }
        started, peak_mb = time.monotonic(), 0.0
        with tempfile.TemporaryFile("w+") as output:
            with subprocess.Popen(command, env=_environment(**settings), stdout=output) as process:
                while process.poll() is None:
                    peak_mb = max(peak_mb, peak_memory_mb(process.pid))
                    time.sleep(0.05)
            output.seek(0)
            run = Run(time.monotonic() - started, peak_mb, output.read())
        if process.returncode:
            raise RuntimeError(f"bahi {arguments[0]} failed: {run.output[-2000:]}")
        return run


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def peak_memory_mb(pid: int) -> float:
    """0 once the process has ended."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) * 1024 / 10**6 if peak else 0


def _environment(**settings: str) -> dict[str, str]:
    """Without the caller's own settings, which would name another ledger."""
    kept = {k: v for k, v in os.environ.items() if k == "BAHI_PG_BIN" or "BAHI_" not in k}
    return kept | settings


@contextmanager
def running_rig(*flags: str, host: Rig | None = None) -> Iterator[Rig]:
    """With a `host`, a second server on that one's database."""
    if host:
        flags += ("--database", cluster_url(host.folder / "data", SERVING))
        flags += ("--vault", str(host.folder / "data/vault"))
    # Beside the checkout, since the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=".") as name:
        folder = Path(name).resolve()
        data, log, api_key = folder / "data", folder / "serve.log", new_secret()
        if host:
            shutil.copytree(host.folder / "data/keys", data / "keys")
        with log.open("w") as output:
            server = subprocess.Popen(
                [sys.executable, "-m", "bahi", "serve", "--data", data, "--port", "0", *flags],
                stdout=output,
                stderr=output,
                env=_environment(BAHI_ADMIN_KEY=api_key),
            )
        try:
            while not (serving := re.search(r"serving at \S+:(\d+)\n", log.read_text())):
                if server.poll() is not None:
                    raise RuntimeError(log.read_text())
                time.sleep(0.1)
            process = psutil.Process(server.pid)
            binaries = host.binaries if host else Path(process.children()[0].exe()).parent
            url = host.database_url if host else cluster_url(data, SUPERUSER)
            yield Rig(process, int(serving[1]), api_key, url, binaries, folder)
        finally:
            server.terminate()
            server.wait()
