import os
import resource
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, get_args

import cyclopts

from bench import (
    audit,
    growth,
    ingest,
    large,
    limit,
    mixes,
    nights,
    payments,
    peak,
    reconciling,
    scale,
    spread,
    standby,
    textbook,
    totals,
)
from bench.market import Market
from bench.report import Result, draw_chart, line, table
from bench.rig import Rig, running_rig
from bench.scale import scaled

Part = Literal[
    "posting",
    "reading",
    "ingest",
    "processes",
    "standby",
    "shards",
    "totals",
    "limit",
    "overload",
    "mixes",
    "payments",
    "audit",
    "banking",
    "reconciliation",
    "growth",
    "large",
]
Measure = Callable[[Market, int, peak.Say], Iterator[Result]]
Run = tuple[list[str], Callable[[], Iterator[Result]]]  # With the names of its parts.

_SELLERS = 100_000
_UNSEALED = ("--seal-every-minutes", "1440")  # Or the server would do the work that is timed.
_STARTED = time.monotonic()


def say(progress: str) -> None:
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {progress}", file=sys.stderr)


def main(
    *,
    only: Annotated[list[Part] | None, cyclopts.Parameter(consume_multiple=True)] = None,
    rounds: int = 3,
    chart: Path = Path("build/benchmark.svg"),
    trial: bool = False,
    accounts: int = large.ACCOUNTS,
) -> None:
    """Measure Bahi. It needs 15 GB of disk, and a machine that is idle.

    Parameters
    ----------
    only
        The parts to run. Default: all but `large`.
    trial
        Use toy sizes, to see that the parts run. The figures then mean nothing.
    accounts
        The size of the part `large`.
    """
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    if trial:
        scale.shrink_for_a_trial()
    parts = only or [part for part in get_args(Part) if part != "large"]

    results: list[Result] = []
    failed: list[str] = []
    for names, measure in _runs(parts, rounds, accounts):
        try:
            results += _printed(measure())
        except Exception:  # The other parts have ledgers of their own, so they can go on.
            traceback.print_exc()
            say(f"FAILED, so its results are void: {', '.join(names)}")
            failed += names

    print(table(results))
    draw_chart(results, chart)
    say(f"the chart is in {chart}")
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}")
    say("the books hold exactly what was acknowledged")


def _printed(results: Iterator[Result]) -> list[Result]:
    taken = []
    for result in results:
        print(line(result), flush=True)
        taken.append(result)
    return taken


def _runs(parts: Sequence[str], rounds: int, accounts: int) -> list[Run]:
    """The runs that these parts need, those with the main targets first."""

    def on_one_ledger(*flags: str, **measures: Measure) -> Run:
        wanted = {name: measure for name, measure in measures.items() if name in parts}
        return list(wanted), partial(_in_turn, flags, list(wanted.values()), rounds)

    runs: list[Run] = [
        # Events come last on each ledger, since they give it a chart.
        on_one_ledger(posting=peak.posting, reading=peak.reading, ingest=ingest.ingesting),
        on_one_ledger("--processes", "2", processes=peak.in_processes),
        (["standby"], partial(_with_a_standby, rounds)),
        (["shards"], partial(_on_shards, rounds)),
        (["totals"], partial(_at_a_million, rounds)),
        on_one_ledger("--role", "api", limit=limit.of_postgresql),
        on_one_ledger(overload=peak.overloaded, mixes=mixes.mixed),
        on_one_ledger("--sandbox", payments=payments.paying),
        (["audit"], partial(_under_audit, rounds)),
        (["banking"], _at_night),
        (["reconciliation"], _reconciled),
        (["growth"], partial(_while_growing, rounds)),
        (["large"], partial(large.on_every_account, scaled(accounts), say)),
    ]
    return [(names, measure) for names, measure in runs if set(names) & set(parts)]


@contextmanager
def _market(
    *flags: str, host: Rig | None = None, shared: bool = False, sellers: int = _SELLERS
) -> Iterator[Market]:
    with running_rig(*flags, host=host) as rig:
        version = rig.value("SHOW server_version_num") // 10_000
        say(f"PostgreSQL {version}, {os.cpu_count()} cores; opening {scaled(sellers):,} accounts")
        market = Market(rig, shared=shared)
        market.open_sellers(scaled(sellers))
        yield market
        market.check()


def _in_turn(flags: Sequence[str], measures: Sequence[Measure], rounds: int) -> Iterator[Result]:
    with _market(*flags) as market:
        textbook.install(market.rig)
        market.warm_up()
        for measure in measures:
            yield from measure(market, rounds, say)


def _with_a_standby(rounds: int) -> Iterator[Result]:
    with (
        running_rig("--role", "api") as host,
        standby.synchronous_standby(host),
        _market(*standby.FLAGS, host=host) as market,
    ):
        textbook.install(market.rig)
        market.warm_up()
        yield from standby.replicated(market, host, rounds, say)


def _on_shards(rounds: int) -> Iterator[Result]:
    with _market("--shards", "3", shared=True) as three, _market(shared=True) as one:
        three.warm_up()
        one.warm_up()
        yield from spread.sharded(three, one, rounds, say)


def _at_a_million(rounds: int) -> Iterator[Result]:
    with (
        _market(sellers=totals.ACCOUNTS) as market,
        _market(sellers=totals.ACCOUNTS // 10) as tenth,
    ):
        yield from totals.totalling(market, tenth, rounds, say)


def _under_audit(rounds: int) -> Iterator[Result]:
    with _market(*_UNSEALED) as market:
        yield from audit.sealing_and_verifying(market, rounds, say)


def _at_night() -> Iterator[Result]:
    timings = []
    for accounts in nights.SIZES:
        with _market(*_UNSEALED, sellers=accounts) as market:
            timings.append(nights.end_a_month(market, say))
    yield from nights.results(*timings)


def _reconciled() -> Iterator[Result]:
    timings = []
    for lines in reconciling.SIZES:
        with _market(*_UNSEALED) as market:
            timings.append(reconciling.reconcile(market, scaled(lines), say))
    yield from reconciling.results(*timings)


def _while_growing(rounds: int) -> Iterator[Result]:
    with _market() as market, _market() as tenth:
        yield from growth.growing(market, tenth, rounds, say)


cyclopts.run(main)
