import os
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Literal

import cyclopts

from bench import growth, ingest, nights, peak, reconciling, sealing, spread, textbook, verifying
from bench.market import Market
from bench.report import Result, draw_chart, table
from bench.rig import Rig, running_rig

Part = Literal[
    "posting",
    "reading",
    "ingest",
    "audit",
    "reconciliation",
    "banking",
    "standby",
    "shards",
    "growth",
]

_SELLERS = 100_000
_STARTED = time.monotonic()


def say(progress: str) -> None:
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {progress}", file=sys.stderr)


def main(
    *, only: Part | None = None, rounds: int = 3, chart: Path = Path("build/benchmark.svg")
) -> None:
    """Measure Bahi. It takes about 45 minutes and 15 GB of disk, on a machine that is idle."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    results: list[Result] = []
    for names, measure in (
        (("posting", "reading"), partial(_at_peak, only, rounds)),
        (("ingest",), partial(_from_files, rounds)),
        (("audit",), partial(_under_audit, rounds)),
        (("reconciliation",), _reconciled),
        (("banking",), _at_night),
        (("standby",), partial(_with_a_standby, rounds)),
        (("shards",), partial(_on_shards, rounds)),
        (("growth",), partial(_while_growing, rounds)),
    ):
        if only is None or only in names:
            for result in measure():
                say(f"{result.measure}: {result.shown(result.value)}; {result.detail}")
                results.append(result)

    say("the books hold exactly what was acknowledged")
    print(table(results))
    draw_chart(results, chart)
    say(f"the chart is in {chart}")


@contextmanager
def _market(
    *flags: str, host: Rig | None = None, shared: bool = False, sellers: int = _SELLERS
) -> Iterator[Market]:
    with running_rig(*flags, host=host) as rig:
        version = rig.value("SHOW server_version_num") // 10_000
        say(f"PostgreSQL {version}, {os.cpu_count()} cores; opening {sellers:,} accounts")
        market = Market(rig, shared=shared)
        market.open_sellers(sellers)
        yield market
        market.check()


def _at_peak(only: Part | None, rounds: int) -> Iterator[Result]:
    with _market() as market:
        textbook.install(market.rig)
        peak.batch_rate(market)  # To warm up, as the search for a client count does for SQL.
        if only != "reading":
            yield from peak.posting(market, rounds, say)
        if only != "posting":
            yield from peak.reading(market, rounds, say)
        memory, detail = market.rig.peak_memory_mb(), "through all of the above"
        yield Result("Server's peak memory", memory, "MB", 400, 200, detail, True)


def _from_files(rounds: int) -> Iterator[Result]:
    with _market() as market:
        textbook.install(market.rig)
        yield from ingest.ingesting(market, rounds, say)


def _under_audit(rounds: int) -> Iterator[Result]:
    """A ledger for each. The server must not seal by itself, or it would do the timed work."""
    for measure in (sealing.sealing, verifying.verifying):
        with _market("--seal-every-minutes", "1440") as market:
            yield from measure(market, rounds, say)


def _reconciled() -> Iterator[Result]:
    timings = []
    for lines in reconciling.SIZES:
        with _market("--seal-every-minutes", "1440") as market:
            timings.append(reconciling.reconcile(market, lines, say))
    yield from reconciling.results(*timings)


def _at_night() -> Iterator[Result]:
    timings = []
    for accounts in nights.SIZES:
        with _market("--seal-every-minutes", "1440", sellers=accounts) as market:
            timings.append(nights.end_a_month(market, say))
    yield from nights.results(*timings)


def _with_a_standby(rounds: int) -> Iterator[Result]:
    with (
        running_rig("--role", "api") as host,
        spread.synchronous_standby(host),
        _market("--require-standby", host=host) as market,
    ):
        textbook.install(market.rig)
        peak.batch_rate(market, batches=30)
        yield from spread.replicated(market, rounds, say)


def _on_shards(rounds: int) -> Iterator[Result]:
    with _market("--shards", "3", shared=True) as three, _market(shared=True) as one:
        yield from spread.sharded(three, one, rounds, say)


def _while_growing(rounds: int) -> Iterator[Result]:
    with _market() as market, _market() as tenth:
        yield from growth.growing(market, tenth, rounds, say)


cyclopts.run(main)
