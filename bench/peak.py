"""Rates and latencies with 100,000 sellers. Bahi and its yardstick take turns, round by round."""

from collections.abc import Callable, Iterator
from statistics import median

from bahi.client import Leg
from bench import textbook
from bench.market import BATCH_ITEMS, RECEIVABLE, Market, Work
from bench.report import Result

CONNECTIONS = 128
_BATCH_CONNECTIONS = 4
_OPEN_CONNECTIONS = 512
_FLOOD_CONNECTIONS = 3500

Say = Callable[[str], None]


def medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    taken = [[measure() for measure in measures] for _ in range(rounds)]
    return [median(column) for column in zip(*taken, strict=True)]


def batch_rate(market: Market, batches: int = 100) -> float:
    return BATCH_ITEMS * market.post(market.batches(batches, _BATCH_CONNECTIONS)).rate


def posting(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    rig = market.rig
    say("finding the textbook ledger's best client count")
    clients = textbook.best_client_count(rig, textbook.CAPTURES)
    wallet = rig.client.open_account("wallet:hot", "liability", "INR", no_overdraft=True).name
    rig.client.post([Leg(RECEIVABLE, 10**15, "INR"), Leg(wallet, -(10**15), "INR")], kind="funding")

    say("captures a second")
    yardstick, batched, single, guarded = medians(
        rounds,
        lambda: textbook.rate(rig, textbook.CAPTURES, clients, seconds=4),
        lambda: batch_rate(market),
        lambda: market.post(market.singles(40_000, CONNECTIONS)).rate,
        lambda: market.post(market.singles(40_000, CONNECTIONS, payer=wallet)).rate,
    )
    against = f"against {yardstick:,.0f} with {clients} clients"
    yield Result(
        "Captures in batches of 1,000",
        batched / yardstick,
        "x",
        10,
        20,
        f"{batched:,.0f}/s {against}",
    )
    yield Result(
        "One capture a request, 128 connections",
        single / yardstick,
        "x",
        target=4,
        aim=7,
        detail=f"{single:,.0f}/s {against}",
    )
    yield Result(
        "One guarded wallet paying every capture",
        guarded / single,
        "x",
        target=0.9,
        aim=1,
        detail=f"{guarded:,.0f}/s against {single:,.0f}",
    )
    yield _processor_time(market, "in batches", market.batches(100, _BATCH_CONNECTIONS))
    yield _processor_time(market, "one a request", market.singles(40_000, CONNECTIONS))
    say("latency")
    yield from _latencies(market, rounds, yardstick, batched)
    say("overload")
    offered = 3 * batched / BATCH_ITEMS
    yield _overload(market, "in batches", batched, market.batches(int(6 * offered), 256, offered))
    flood = market.singles(int(12 * single), _FLOOD_CONNECTIONS, 3 * single)
    yield _overload(market, "one a request", single, flood)


def _processor_time(market: Market, name: str, work: Work) -> Result:
    before = market.rig.processor_seconds()
    captures = work.items * len(market.post(work).statuses)
    after = market.rig.processor_seconds()
    server, database = (10**6 * (b - a) / captures for a, b in zip(before, after, strict=True))
    detail = f"{server:.0f} in the server, {database:.0f} in PostgreSQL"
    return Result(f"Processor time for a capture, {name}", server + database, "µs", detail=detail)


def _latencies(market: Market, rounds: int, yardstick: float, batched: float) -> Iterator[Result]:
    bulk_rates = []

    def p99_at(rate: float) -> float:
        return market.post(market.singles(int(5 * rate), _OPEN_CONNECTIONS, rate)).percentile_ms(99)

    def p99_beside_bulk() -> float:
        bulk = market.batches(int(6 * batched / BATCH_ITEMS), _BATCH_CONNECTIONS)
        singles = market.singles(int(5 * yardstick), _OPEN_CONNECTIONS, yardstick)
        p99 = market.post(singles, beside=bulk).percentile_ms(99)
        bulk_rates.append(BATCH_ITEMS * bulk.stream.outcome.rate)
        return p99

    busy, beside_bulk, textbook_lone, lone = medians(
        rounds,
        lambda: p99_at(2 * yardstick),
        p99_beside_bulk,
        lambda: textbook.lone_median_ms(market.rig, seconds=2),
        lambda: market.post(market.singles(2000, connections=1)).percentile_ms(50),
    )
    detail = f"{2 * yardstick:,.0f} arrivals/s"
    yield Result("Posting p99 at twice the textbook's rate", busy, "ms", 50, 20, detail, True)
    detail = f"{yardstick:,.0f} arrivals/s, and {median(bulk_rates):,.0f}/s in batches"
    yield Result("Posting p99 beside a bulk load", beside_bulk, "ms", 100, 50, detail, True)
    detail = f"{lone:.2f} ms against {textbook_lone:.2f}"
    yield Result("A lone client's median latency", lone / textbook_lone, "x", 3, 1.5, detail, True)


def _overload(market: Market, name: str, capacity: float, work: Work) -> Result:
    outcome = market.post(work, may_shed=True)
    kept, shed = work.items * outcome.rate, outcome.statuses.count(429) / len(outcome.statuses)
    detail = f"{kept:,.0f}/s posted, and {shed:.0%} of requests got 429"
    return Result(f"Rate kept at three times the load, {name}", kept / capacity, "x", detail=detail)


def reading(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    rig = market.rig
    say("balance reads")
    clients = textbook.best_client_count(rig, textbook.SELECTS)
    yardstick, unprepared, reads = medians(
        rounds,
        lambda: textbook.rate(rig, textbook.SELECTS, clients, seconds=3),
        lambda: textbook.rate(rig, ["--select-only"], clients, seconds=3),
        lambda: market.balance_reads(100_000, CONNECTIONS).rate,
    )
    detail = f"{reads:,.0f}/s against {yardstick:,.0f} prepared ({unprepared:,.0f} unprepared)"
    yield Result("Balance reads, against pgbench -S", reads / yardstick, "x", 0.5, 1, detail)

    half = reads / 2
    [p99] = medians(
        rounds, lambda: market.balance_reads(int(4 * half), CONNECTIONS, half).percentile_ms(99)
    )
    detail = f"{half:,.0f} arrivals/s"
    yield Result("Balance read p99 at half that rate", p99, "ms", 10, None, detail, True)
