import os
import resource
import sys
import time
from pathlib import Path
from typing import Literal

import cyclopts

from bench import growth, peak, textbook
from bench.market import Market
from bench.report import Result, draw_chart, table
from bench.rig import running_rig

_SELLERS = 100_000
_STARTED = time.monotonic()


def say(progress: str) -> None:
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {progress}", file=sys.stderr)


def main(
    *,
    only: Literal["posting", "reading", "growth"] | None = None,
    rounds: int = 3,
    chart: Path = Path("build/benchmark.svg"),
) -> None:
    """Measure Bahi. It takes about 15 minutes and 15 GB of disk, on a machine that is idle."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    results: list[Result] = []
    if only != "growth":
        with running_rig() as rig:
            version = rig.value("SHOW server_version_num") // 10_000
            say(f"PostgreSQL {version}, {os.cpu_count()} cores; opening {_SELLERS:,} accounts")
            textbook.install(rig)
            market = Market(rig)
            market.open_sellers(_SELLERS)
            peak.batch_rate(market)  # To warm up, as the search for a client count does for SQL.
            if only != "reading":
                results += peak.posting(market, rounds, say)
            if only != "posting":
                results += peak.reading(market, rounds, say)
            memory, detail = rig.peak_memory_mb(), "through all of the above"
            results.append(Result("Server's peak memory", memory, "MB", 400, 200, detail, True))
            market.check()
    if only in (None, "growth"):
        with running_rig() as rig, running_rig() as other_rig:
            market, tenth = Market(rig), Market(other_rig)
            market.open_sellers(_SELLERS)
            tenth.open_sellers(_SELLERS)
            results += growth.growing(market, tenth, rounds, say)
            market.check()
            tenth.check()

    say("the books hold exactly what was acknowledged")
    print(table(results))
    draw_chart(results, chart)
    say(f"the chart is in {chart}")


cyclopts.run(main)
