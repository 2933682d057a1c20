"""Chooses how many fronts a server has, from its cores, its memory and its databases."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import structlog

from bahi.domain.errors import Fault
from bahi.ledger import Books, Shard, Sites
from bahi.server.settings import Settings
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import StartupError

SQL = queries.load(__file__)

_MOST_BY_DEFAULT = 8  # One shard's writer cannot keep up with more.
_PROCESS_BYTES = 400 * 2**20  # What one may grow to.
# The most connections that processes open, as (for each shard, more to the first shard's database).
_FRONT_CONNECTIONS = (13, 11)
_OTHER_CONNECTIONS = (26, 25)  # Of the supervisor, the writers and background work together.

log = structlog.get_logger()


async def count_fronts(settings: Settings, sites: Sites, books: Books) -> int:
    """Return the number of fronts. 1 means that one process does everything."""
    if settings.processes:
        if settings.processes > 1:
            room = await _fronts_with_connections(sites, books, part=1)
            if room < settings.processes:
                log.warning(
                    "too_few_connections", processes=settings.processes, room_for=max(room, 1)
                )
        return settings.processes
    if sys.platform != "linux" or settings.role == "worker":
        return 1
    wanted = fronts_for(usable_cores(), usable_memory(), len(books.shards))
    if wanted == 1:
        return 1
    # Other servers may share a database that is not this one's own.
    part = 0.9 if settings.databases.is_embedded() else 0.5
    count = max(min(wanted, await _fronts_with_connections(sites, books, part)), 1)
    if count < wanted:
        log.info("fewer_processes", processes=count, wanted=wanted, cause="max_connections")
    return count


def fronts_for(cores: float, memory: float, shards: int) -> int:
    """Return the fronts for a machine. Half of it is left for the others, and for PostgreSQL."""
    count = min(int(cores / 2), _MOST_BY_DEFAULT)
    while count > 1 and (count + min(count, shards) + 2) * _PROCESS_BYTES > memory / 2:
        count -= 1
    return max(count, 1)


def usable_cores(root: Path = Path("/")) -> float:
    """Return how many cores this process may use, by its affinity and its control groups."""
    limits: list[float] = [len(os.sched_getaffinity(0))]
    for group in _control_groups(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # It is missing, or says "max".
                quota, period = " ".join((group / name).read_text() for name in names).split()
                if int(quota) > 0:
                    limits.append(int(quota) / int(period))
    return min(limits)


def usable_memory(root: Path = Path("/")) -> int:
    """Return how many bytes this process and its children may use."""
    limits: list[int] = [psutil.virtual_memory().total]
    for group in _control_groups(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((group / name).read_text()))
    return min(limits)


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folder of this process's control group, in either version, and those above."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                for group in (own, *own.parents):
                    yield root / "sys/fs/cgroup" / (controllers and controller) / group


async def _fronts_with_connections(sites: Sites, books: Books, part: float) -> int:
    """Return how many fronts fit, at their busiest, in a part of every limit on connections."""
    shards_under: dict[tuple[str, int], list[Shard]] = defaultdict(list)
    try:
        for shard in books.shards:
            if shard.name not in sites.gate.unchecked:
                for scope, allowed in await shard.lookups.fetch(SQL["connection_limits"]):
                    shards_under[scope, allowed].append(shard)
    except Fault as fault:
        raise StartupError(f"cannot open the ledger: {fault.detail}") from None

    def fronts_within(allowed: int, shards: list[Shard]) -> int:
        has_first = shards[0] is books.shards[0]
        of_front, of_others = (
            for_each * len(shards) + (more if has_first else 0)
            for for_each, more in (_FRONT_CONNECTIONS, _OTHER_CONNECTIONS)
        )
        return int((allowed * part - of_others) // of_front)

    return min(fronts_within(allowed, shards) for (_, allowed), shards in shards_under.items())
