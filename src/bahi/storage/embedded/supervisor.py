"""A private PostgreSQL in the data folder: created, supervised and stopped by `bahi serve`.

It listens only on a Unix socket in a folder that its owner alone can enter.
"""

import asyncio
import fcntl
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import structlog

from bahi.storage.embedded.as_root import hand_over, unprivileged
from bahi.storage.embedded.binaries import find_binaries
from bahi.storage.postgres.connections import StartupError, connect, describe

SUPERUSER, OWNER, SERVING = "postgres", "bahi_owner", "bahi"
DATABASE = "bahi"
FOLDER = "postgres"  # In the data folder.

_MAX_SOCKET_FOLDER_BYTES = 85  # A socket's whole path must fit in about 104.
_STOP_SECONDS = 60
_SOCKET_PREFIX = "bahi-socket-"

log = structlog.get_logger()


def has_cluster(data: Path) -> bool:
    """Return whether a data folder holds an embedded database."""
    return (data / FOLDER / "PG_VERSION").exists()


def cluster_url(data: Path, role: str, database: str = DATABASE) -> str:
    """Return a URL of the embedded database that is running in a data folder."""
    lines = _pid_file(data / FOLDER)
    if _postmaster(data / FOLDER) is None or len(lines) < 5:
        raise StartupError(f"no embedded database is running in {data}: `bahi serve` starts one")
    return f"postgresql://{role}@/{database}?host={quote(lines[4])}&port={lines[3]}"


@asynccontextmanager
async def embedded_postgres(data: Path) -> AsyncIterator[None]:
    """Run the folder's cluster, making it first if need be. Call it inside `only_server`."""
    folder = data / FOLDER
    version = folder / "PG_VERSION"
    binaries = await find_binaries(int(version.read_text()) if version.exists() else None)
    if not version.exists():
        await asyncio.to_thread(_create, binaries, folder)
    await _clear_remains(folder, sockets=folder)
    hand_over(folder)
    async with AsyncExitStack() as stack:
        server = _Supervised(binaries, folder, stack.enter_context(_socket_folder(folder)))
        stack.push_async_callback(server.stop)
        await server.start()
        await _create_roles(data)
        stack.callback(asyncio.create_task(server.keep_running()).cancel)
        yield


class _Supervised:
    def __init__(self, binaries: Path, folder: Path, sockets: Path) -> None:
        self._folder = folder
        self._sockets = sockets
        self._log_file = folder.parent / "postgres.log"
        self._command = [*unprivileged(folder.parent), str(binaries / "postgres")]
        self._command += ["-D", str(folder)]
        fixed = {
            "listen_addresses": "",
            "unix_socket_directories": f'"{sockets}"',
            "port": "5432",
            "fsync": "on",
            "full_page_writes": "on",
        }
        for name, value in fixed.items():
            self._command += ["-c", f"{name}={value}"]
        self._process: subprocess.Popen[bytes] | None = None

    async def start(self) -> None:
        with self._log_file.open("ab") as output:
            self._process = _spawn(self._command, output.fileno(), self._folder)
        for tick in itertools.count(1):
            if self._process.poll() is not None:
                cause = _last_complaint(self._log_file.read_text(errors="replace"))
                raise StartupError(f"PostgreSQL did not start: {cause} (see {self._log_file})")
            if _pid_file(self._folder)[7:8] == ["ready"]:
                return
            if tick % 250 == 0:
                log.info("waiting_for_postgresql", cause="it is replaying its log")
            await asyncio.sleep(0.02)

    async def keep_running(self) -> None:
        while True:
            await asyncio.sleep(0.2)
            if self._process and self._process.poll() is not None:
                log.error("postgresql_died", status=self._process.returncode)
                try:
                    await _clear_remains(self._folder, self._sockets)
                    await self.start()
                except Exception as error:  # Whatever it is, nothing else would try again.
                    log.error("postgresql_restart_failed", cause=describe(error))
                    await asyncio.sleep(2)

    async def stop(self) -> None:
        if self._process is None:
            return
        self._process.send_signal(signal.SIGINT)  # A fast shutdown, with a checkpoint.
        try:
            await asyncio.to_thread(self._process.wait, _STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.send_signal(signal.SIGQUIT)  # The next start recovers from the log.
            await asyncio.to_thread(self._process.wait)


def _spawn(command: list[str], output: int, folder: Path) -> subprocess.Popen[bytes]:
    # A session of its own, or Ctrl-C would stop it before the writer has drained.
    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        cwd=folder,
        env=_environment(),
        start_new_session=True,
    )


@contextmanager
def only_server(data: Path) -> Iterator[None]:
    """Lock a data folder, so that no second server can use it."""
    with (data / "serve.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StartupError(f"another `bahi serve` is using {data}") from None
        yield


@contextmanager
def _socket_folder(folder: Path) -> Iterator[Path]:
    if len(bytes(folder)) <= _MAX_SOCKET_FOLDER_BYTES and not set(str(folder)) & set(',":'):
        yield folder
    else:
        with tempfile.TemporaryDirectory(prefix=_SOCKET_PREFIX, dir="/tmp") as short:
            yield Path(short)


def _create(binaries: Path, folder: Path) -> None:
    # Made aside and renamed, so that a start that is killed half-way leaves no half cluster.
    unfinished = folder.with_suffix(".new")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(mode=0o700)
    hand_over(unfinished)
    initdb: list[str | Path] = [*unprivileged(folder.parent), binaries / "initdb"]
    options = [
        "--encoding=UTF8",
        "--locale=C",
        "--auth=trust",
        "--wal-segsize=4",  # In MB. A commit that needs a new file waits while it is filled.
        "--data-checksums",
    ]
    done = subprocess.run(
        [*initdb, "-D", unfinished, "-U", SUPERUSER, *options],
        capture_output=True,
        text=True,
        cwd=unfinished,
        env=_environment(),
    )
    if done.returncode:
        raise StartupError(f"initdb failed: {_last_complaint(done.stderr)}")
    with (unfinished / "postgresql.conf").open("a") as settings:
        settings.write(_tuning())
    unfinished.rename(folder)


def _tuning() -> str:
    memory_mb = psutil.virtual_memory().total // 2**20
    return (
        "\n# Set by Bahi when it made this cluster. Change them as you like.\n"
        f"shared_buffers = {min(max(memory_mb // 8, 128), 4096)}MB\n"
        f"effective_cache_size = {memory_mb // 2}MB\n"
        "max_connections = 500\n"
        "work_mem = 32MB\n"
        "max_wal_size = 8GB\n"
        "checkpoint_timeout = 10min\n"
        "random_page_cost = 1.1\n"
        "dynamic_shared_memory_type = sysv\n"
        "log_checkpoints = off\n"
        "log_min_error_statement = panic\n"
    )


async def _create_roles(data: Path) -> None:
    connection = await connect(cluster_url(data, SUPERUSER, "postgres"), "the embedded database")
    try:
        for role in (OWNER, SERVING):
            if not await connection.fetchval("SELECT to_regrole($1)", role):
                await connection.execute(f"CREATE ROLE {role} LOGIN")
        if not await connection.fetch("SELECT FROM pg_database WHERE datname = $1", DATABASE):
            await connection.execute(f"CREATE DATABASE {DATABASE} OWNER {OWNER}")
    finally:
        await connection.close()


async def _clear_remains(folder: Path, sockets: Path) -> None:
    """Stop what a killed server left running on this cluster, and remove its locks."""
    if orphan := _postmaster(folder):
        log.info("stopping_orphaned_postgresql", pid=orphan.pid)
        with suppress(psutil.NoSuchProcess):
            orphan.send_signal(signal.SIGINT)
            orphan.resume()
    for _ in range(_STOP_SECONDS * 20):
        if not any(_works_in(process, folder) for process in psutil.process_iter()):
            break
        await asyncio.sleep(0.05)
    else:
        raise StartupError(f"an earlier PostgreSQL still runs in {folder}, and will not stop")

    # PostgreSQL would trust these if their process id now belonged to a zombie or a stranger.
    # The sockets that the pid file names are left alone: in a copy, they are the original's.
    (folder / "postmaster.pid").unlink(missing_ok=True)
    for lock in sockets.glob(".s.PGSQL.*.lock"):
        lock.unlink()


def _pid_file(folder: Path) -> list[str]:
    try:
        return [line.strip() for line in (folder / "postmaster.pid").read_text().splitlines()]
    except FileNotFoundError:
        return []


def _postmaster(folder: Path) -> psutil.Process | None:
    with suppress(IndexError, ValueError, psutil.Error):
        process = psutil.Process(int(_pid_file(folder)[0]))
        if _works_in(process, folder):
            return process
    return None


def _works_in(process: psutil.Process, folder: Path) -> bool:
    try:
        if process.name() != "postgres":
            return False
        with suppress(psutil.AccessDenied):  # Even for root, in a container.
            return folder.samefile(process.cwd())
        return process.cmdline()[1:3] == ["-D", str(folder)]
    except (psutil.Error, OSError):
        return False


def _environment() -> dict[str, str]:
    """Return the environment without libpq's settings, such as PGPORT, or Bahi's secrets."""
    kept = {name: text for name, text in os.environ.items() if not name.startswith(("PG", "BAHI_"))}
    return {**kept, "LC_ALL": "C"}


def _last_complaint(output: str) -> str:
    lines = output.strip().splitlines() or ["it gave no reason"]
    serious = [line for line in lines if any(word in line for word in ("FATAL", "PANIC", "error"))]
    return (serious or lines)[-1].strip()
