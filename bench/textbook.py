"""The yardsticks, in bare SQL through pgbench with prepared statements."""

import re
import statistics
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from bench.rig import Rig
from bench.scale import scaled

FOLDER = Path(__file__).parent / "textbook"

CAPTURES = ("--protocol=prepared", f"--file={FOLDER / 'capture.sql'}")
SELECTS = ("--protocol=prepared", "--select-only")

_CLIENT_COUNTS = (1, 2, 4, 8, 16, 32)


def install(rig: Rig) -> None:
    rig.program("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", FOLDER / "schema.sql")
    rig.program("pgbench", "--initialize", "--quiet")  # 100,000 rows, as there are sellers.


def rate(rig: Rig, work: Sequence[str], clients: int, seconds: int, *more: str) -> float:
    options = ["--no-vacuum", f"--client={clients}", f"--jobs={min(clients, 2)}"]
    output = rig.program("pgbench", *work, *options, f"--time={scaled(seconds)}", *more)
    return float(re.findall(r"tps = ([0-9.]+)", output)[0])


@cache
def best_client_count(rig: Rig, work: tuple[str, ...]) -> int:
    rig.settle()
    return max(_CLIENT_COUNTS, key=lambda clients: rate(rig, work, clients, seconds=2))


def best_rate(rig: Rig, work: tuple[str, ...] = CAPTURES) -> float:
    """The rate with the best number of clients, once Bahi has come to rest."""
    clients = best_client_count(rig, work)
    rig.settle()
    return rate(rig, work, clients, seconds=3)


def lone_median_ms(rig: Rig, seconds: int) -> float:
    rig.settle()
    rate(rig, CAPTURES, 1, seconds, "--log", "--log-prefix=lone")
    [log] = rig.folder.glob("lone.*")
    microseconds = [int(line.split()[2]) for line in log.read_text().splitlines()]
    log.unlink()
    return statistics.median(microseconds) / 1000
