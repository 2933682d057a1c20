"""Reports that sum the whole ledger, and the server's memory, at a million accounts."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from bench.market import Market
from bench.peak import Say, medians
from bench.report import Result

ACCOUNTS = 1_000_000

_REPORTS = {
    "The trial balance": "/v1/reports/trial-balance",
    "The trial balance as of a past time": "/v1/reports/trial-balance?as_of={past}",
    "The trial balance as it was known then": "/v1/reports/trial-balance?known_at={past}",
    "The top of the tree": "/v1/reports/tree",
}
_READS = 5
_CHUNKS = 10
_CHUNKS_IN_THE_PAST = 4


def totalling(large: Market, tenth: Market, rounds: int, say: Say) -> Iterator[Result]:
    say(f"paying each of {large.sellers:,} sellers, and of {tenth.sellers:,}")
    ledgers = [(market, _fill(market)) for market in (large, tenth)]
    for market in (large, tenth):
        market.rig.settle(patience_s=15)

    say("reading reports")
    for name, path in _REPORTS.items():
        reads = [partial(_seconds, market, path.format(past=past)) for market, past in ledgers]
        at_large, at_tenth = medians(rounds, *reads)
        detail = f"{at_large * 1000:,.1f} ms against {at_tenth * 1000:,.1f}"
        measure = f"{name}, at ten times the accounts"
        yield Result(measure, at_large / at_tenth, "x", 1.5, None, detail, True)
        yield Result(f"{name}, at a million accounts", at_large, "s", 0.5, 0.1, "", True)

    memory, detail = max(large.rig.peaks_mb()), f"{max(tenth.rig.peaks_mb()):.0f} MB at a tenth"
    yield Result("Memory of a process, at a million accounts", memory, "MB", 400, 250, detail, True)


def _fill(market: Market) -> str:
    """Pay every seller. Return an instant of today since which most of them have moved."""
    instants = []
    for chunk in range(_CHUNKS):
        instants.append(f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}")
        market.warm_up(range(chunk, market.sellers, _CHUNKS))
    return instants[_CHUNKS_IN_THE_PAST]


def _seconds(market: Market, path: str) -> float:
    return market.read([path] * _READS, connections=1).percentile_ms(50) / 1000
