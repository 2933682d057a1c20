"""Rates and latencies with 100,000 sellers. Bahi and its yardstick take turns, round by round."""

from collections.abc import Callable, Iterator
from statistics import median

from bahi.client import Leg
from bench import textbook
from bench.market import BATCH_ITEMS, RECEIVABLE, Market, Work
from bench.report import Result
from bench.scale import scaled

CONNECTIONS = 128
BATCH_CONNECTIONS = 4
_OPEN_CONNECTIONS = 512
_FLOOD_CONNECTIONS = 3500

Say = Callable[[str], None]


def medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    taken = [[measure() for measure in measures] for _ in range(rounds)]
    return [median(column) for column in zip(*taken, strict=True)]


def batch_rate(market: Market, batches: int = 100) -> float:
    return BATCH_ITEMS * market.post(market.batches(scaled(batches), BATCH_CONNECTIONS)).rate


def single_rate(market: Market, payer: str = RECEIVABLE) -> float:
    return market.post(market.singles(scaled(25_000), CONNECTIONS, payer=payer)).rate


def read_rate(market: Market) -> float:
    return market.balance_reads(scaled(80_000), CONNECTIONS).rate


def p99_at(market: Market, rate: float, seconds: float, beside: Work | None = None) -> float:
    singles = market.singles(int(seconds * rate), _OPEN_CONNECTIONS, rate)
    return market.post(singles, beside).percentile_ms(99)


def against(rate: float, yardstick: float) -> str:
    return f"{rate:,.0f}/s against {yardstick:,.0f}"


def posting(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    rig = market.rig
    say("finding the textbook ledger's best client count")
    clients = textbook.best_client_count(rig, textbook.CAPTURES)
    wallet = rig.client.open_account("wallet:hot", "liability", "INR", no_overdraft=True).name
    rig.client.post([Leg(RECEIVABLE, 10**15, "INR"), Leg(wallet, -(10**15), "INR")], kind="funding")

    say("captures a second")
    in_batches, one_a_request = _Meter(market, batch_rate), _Meter(market, single_rate)
    yardstick, single, guarded, batched = medians(
        rounds,
        lambda: textbook.best_rate(rig),
        one_a_request.rate,
        lambda: single_rate(market, wallet),
        in_batches.rate,
    )
    detail = f"{against(batched, yardstick)} with {clients} clients"
    yield Result("Captures in batches of 1,000", batched / yardstick, "x", 9, 12, detail)
    detail = f"{against(single, yardstick)}, on {CONNECTIONS} connections"
    yield Result("One capture a request", single / yardstick, "x", 3, 5, detail)
    detail = against(guarded, single)
    yield Result("One guarded wallet paying every capture", guarded / single, "x", 0.9, 1, detail)
    yield in_batches.processor_time("in batches")
    yield one_a_request.processor_time("one a request")
    say("latency")
    yield from _latencies(market, rounds, yardstick, batched)


class _Meter:
    """Takes a rate of captures, and keeps the processor time that each cost."""

    def __init__(self, market: Market, measure: Callable[[Market], float]) -> None:
        self._market = market
        self._measure = measure
        self._microseconds: list[list[float]] = []

    def rate(self) -> float:
        market, rig = self._market, self._market.rig
        rig.settle()
        entries, before = market.entries, rig.processor_seconds()
        rate = self._measure(market)
        rig.settle()  # What follows the writer is part of the cost.
        used = zip(before, rig.processor_seconds(), strict=True)
        captures = market.entries - entries
        self._microseconds.append([10**6 * (end - start) / captures for start, end in used])
        return rate

    def processor_time(self, name: str) -> Result:
        server, database = map(median, zip(*self._microseconds, strict=True))
        measure = f"Processor time for a capture, {name}"
        detail = f"{server:.0f} in the server, {database:.0f} in PostgreSQL"
        return Result(measure, server + database, "µs", detail=detail)


def _latencies(market: Market, rounds: int, yardstick: float, batched: float) -> Iterator[Result]:
    bulk_rates = []

    def p99_beside_bulk() -> float:
        # More than can be posted meanwhile, so that the load lasts to the end.
        bulk = market.batches(scaled(6 * batched / BATCH_ITEMS), BATCH_CONNECTIONS)
        p99 = p99_at(market, yardstick, scaled(5), bulk)
        bulk_rates.append(BATCH_ITEMS * bulk.stream.outcome.rate)
        return p99

    busy, beside_bulk, textbook_lone, lone = medians(
        rounds,
        lambda: p99_at(market, 2 * yardstick, scaled(4)),
        p99_beside_bulk,
        lambda: textbook.lone_median_ms(market.rig, seconds=2),
        lambda: market.post(market.singles(scaled(2000), connections=1)).percentile_ms(50),
    )
    detail = f"{yardstick:,.0f} arrivals/s, and {median(bulk_rates):,.0f}/s in batches"
    yield Result("Posting p99 beside a bulk load", beside_bulk, "ms", 75, 30, detail, True)
    detail, ratio = f"{lone:.2f} ms against {textbook_lone:.2f}", lone / textbook_lone
    yield Result("A lone client's median latency", ratio, "x", 2.5, 1.5, detail, True)
    detail = f"{2 * yardstick:,.0f} arrivals/s"
    yield Result("Posting p99 at twice the textbook's rate", busy, "ms", 50, 20, detail, True)


def reading(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    say("balance reads")
    yardstick, reads = medians(
        rounds, lambda: textbook.best_rate(market.rig, textbook.SELECTS), lambda: read_rate(market)
    )
    detail = f"{against(reads, yardstick)} prepared"
    yield Result("Balance reads, against pgbench -S", reads / yardstick, "x", 0.35, 0.6, detail)

    half = reads / 2
    [p99] = medians(
        rounds, lambda: market.balance_reads(scaled(4 * half), CONNECTIONS, half).percentile_ms(99)
    )
    detail = f"{half:,.0f} arrivals/s"
    yield Result("Balance read p99 at half that rate", p99, "ms", 10, None, detail, True)


def in_processes(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    """More cores can take over all but the writer's work, so its share shows their worth."""
    say("captures and reads with --processes 2")
    before, entries = market.rig.seconds_by_role(), market.entries
    [single] = medians(rounds, lambda: single_rate(market))
    after, captures = market.rig.seconds_by_role(), market.entries - entries
    used = {role: 10**6 * (after[role] - before[role]) / captures for role in after}
    database = used.pop("postgres")
    each = ", ".join(f"{role} {microseconds:.0f} µs" for role, microseconds in sorted(used.items()))
    yield Result(
        "The writing process's share of the server's processor time",
        used["writer"] / sum(used.values()),
        "x",
        target=0.4,
        aim=0.25,
        detail=f"{each}, and {database:.0f} in PostgreSQL, at {single:,.0f} single captures/s",
        lower_is_better=True,
    )
    [reads] = medians(rounds, lambda: read_rate(market))
    yield Result("Balance reads with --processes 2", reads, "/s")
    peaks = market.rig.peaks_mb()
    detail = f"the largest of {len(peaks)} has {max(peaks):.0f} MB"
    yield Result("Peak memory of all its processes", sum(peaks), "MB", detail=detail)


def overloaded(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    say("overload")
    batched, single = batch_rate(market), single_rate(market)
    offered = 3 * batched / BATCH_ITEMS
    bulk = market.batches(scaled(6 * offered), 256, offered)
    yield _overload(market, "in batches", batched, bulk)
    flood = market.singles(scaled(12 * single), scaled(_FLOOD_CONNECTIONS), 3 * single)
    yield _overload(market, "one a request", single, flood)
    memory = market.rig.peak_memory_mb()
    yield Result("Server's peak memory under overload", memory, "MB", 400, 250, "", True)


def _overload(market: Market, name: str, capacity: float, work: Work) -> Result:
    outcome = market.post(work, may_shed=True)
    kept, shed = work.items * outcome.rate, outcome.statuses.count(429) / len(outcome.statuses)
    detail = f"{kept:,.0f}/s posted, and {shed:.0%} of requests got 429"
    return Result(f"Rate kept at three times the load, {name}", kept / capacity, "x", detail=detail)
