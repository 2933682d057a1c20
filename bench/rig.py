"""The server under test: `bahi serve`, on its own embedded PostgreSQL."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from bahi.client import Client
from bahi.ledger.access.api_keys import new_secret
from bahi.storage.embedded.supervisor import SERVING, SUPERUSER, cluster_url

_LAG = """
SELECT coalesce(sum(head.seq - followers.seq), 0) FROM followers, head
WHERE name IN ('anchors', 'totals')
"""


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

    def processes(self) -> Iterator[tuple[str, psutil.Process]]:
        """Yield each process with its role: postgres, one of `--processes`, or else server."""
        yield "server", self.process
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                match process.name(), process.cmdline():
                    case "postgres", _:
                        yield "postgres", process
                    case _, [*_, "bahi.server.processes", role, _]:
                        yield role, process
                    case _:
                        yield "server", process

    def seconds_by_role(self) -> dict[str, float]:
        """The processor time that has been used so far. Ended processes count for their parents."""
        seconds: dict[str, float] = defaultdict(float)
        for role, process in self.processes():
            with suppress(psutil.NoSuchProcess):
                used = process.cpu_times()
                seconds[role] += used.user + used.system + used.children_user + used.children_system
        return seconds

    def processor_seconds(self) -> tuple[float, float]:
        """Used so far by all the server's processes, and by its PostgreSQL."""
        seconds = self.seconds_by_role()
        return sum(seconds.values()) - seconds["postgres"], seconds["postgres"]

    def peaks_mb(self) -> list[float]:
        """The peak memory of each of the server's processes."""
        own = [process for role, process in self.processes() if role != "postgres"]
        return [peak_memory_mb(process.pid) for process in own]

    def peak_memory_mb(self) -> float:
        return sum(self.peaks_mb())

    def settle(self, patience_s: float = 2) -> None:
        """Wait until the work that follows the writer is done or at rest, so it slows no other."""
        last_lag, moved_at = 0, time.monotonic()
        while (lag := self.sum_over_shards(_LAG)) and time.monotonic() - moved_at < patience_s:
            if lag != last_lag:
                last_lag, moved_at = lag, time.monotonic()
            time.sleep(0.3)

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
    with suppress(FileNotFoundError, ProcessLookupError):
        if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(peak[1]) * 1024 / 10**6
    return 0


def _environment(**settings: str) -> dict[str, str]:
    """Without the caller's own settings, which would name another ledger."""
    kept = {k: v for k, v in os.environ.items() if k == "BAHI_PG_BIN" or "BAHI_" not in k}
    return kept | settings


def _binaries_under(server: psutil.Process) -> Path:
    postgres = next(child for child in server.children() if child.name() == "postgres")
    return Path(postgres.exe()).parent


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
            binaries = host.binaries if host else _binaries_under(process)
            url = host.database_url if host else cluster_url(data, SUPERUSER)
            yield Rig(process, int(serving[1]), api_key, url, binaries, folder)
        finally:
            server.terminate()
            server.wait()
