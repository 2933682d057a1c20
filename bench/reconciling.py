"""A provider's report with planted differences, against the entries that it reports.

The source is added after the entries are posted, so that it does not slow them. The clock then runs
from the start of `bahi recon add` to its exit: the upload, the reading, the matching and the cases.
"""

import random
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import psutil

from bahi.domain.money import format_amount
from bench.market import RECEIVABLE, Market
from bench.peak import Say
from bench.report import Result
from bench.rig import Rig

SIZES = (100_000, 1_000_000)

_EACH = 2000  # Of this many payments, one has each kind of difference.
_HEADER = (
    "balance_transaction_id,created_utc,currency,gross,fee,net,reporting_category,"
    "source_id,automatic_payout_id,automatic_payout_effective_at_utc"
)


class Timing(NamedTuple):
    lines: int
    posting_seconds: float
    copying_seconds: float
    seconds: float
    peak_mb: float
    planted: int


class _Plan(NamedTuple):
    captures: list[tuple[str, int, str]]
    differences: set[tuple[str, str, int]]  # Each case's class, reference and amount.
    not_yet_due: int


def reconcile(market: Market, lines: int, say: Say) -> Timing:
    rig, report = market.rig, market.rig.folder / "report.csv"
    plan = _plant(report, lines)
    say(f"posting {lines:,} payments")
    work = market.payments(plan.captures, connections=3)
    posting_seconds = len(work.gross) / market.post(work).rate

    say("reconciling them")
    started = time.monotonic()
    rig.client.set_source("stripe", "provider", RECEIVABLE)
    while rig.client.standings()[0].not_yet_due < len(plan.captures):
        time.sleep(0.5)
    copying_seconds = time.monotonic() - started
    with ThreadPoolExecutor(1) as thread:
        adding, peak_mb = thread.submit(rig.run_bahi, "recon", "add", report, "--json"), 0.0
        while not adding.done():
            peak_mb = max(peak_mb, _memory_mb(rig))
            time.sleep(0.25)
    seconds, peak_mb = adding.result().seconds, peak_mb + adding.result().peak_mb

    found = [(case.kind, case.reference or "", case.amount) for case in rig.client.cases()]
    [standing] = rig.client.standings()
    if sorted(found) != sorted(plan.differences) or standing.not_yet_due != plan.not_yet_due:
        raise RuntimeError(f"planted or found, and not both: {plan.differences ^ set(found)}")
    return Timing(lines, posting_seconds, copying_seconds, seconds, peak_mb, len(found))


def results(small: Timing, large: Timing) -> Iterator[Result]:
    detail = (
        f"{large.lines:,} lines in {large.seconds:.0f} s, against {large.posting_seconds:.0f} s "
        f"to post; all {large.planted:,} planted differences, and no other"
    )
    yield Result("Reconciling", large.posting_seconds / large.seconds, "x", 1, detail=detail)
    share, detail = large.copying_seconds / large.posting_seconds, "of the time to post them"
    yield Result("Copying its postings beforehand", share, "x", detail=detail)
    growth = (large.seconds / large.lines) / (small.seconds / small.lines)
    detail = f"{small.seconds:.1f} s for {small.lines:,}"
    yield Result("Its time a line, at ten times the size", growth, "x", 1.25, None, detail, True)
    detail = f"and {small.peak_mb:.0f} MB at a tenth of the size"
    yield Result("Its peak memory", large.peak_mb, "MB", 1000, None, detail, True)


def _memory_mb(rig: Rig) -> float:
    """Of the server, its reader and PostgreSQL's processes, without the buffers that they share."""
    total = 0
    for process in [rig.process, *rig.process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total / 10**6


def _plant(report: Path, count: int) -> _Plan:
    dice, now = random.Random(3), datetime.now(UTC)
    long_ago, then, today = (f"{now - timedelta(days):%Y-%m-%dT%H:%M:%SZ}" for days in (50, 10, 0))
    captures, differences, not_yet_due = [], set(), 0
    with report.open("w") as file:
        print(_HEADER, file=file)
        for number in range(count):
            reference, gross = f"ch_{dice.getrandbits(96):024x}", dice.randint(1000, 500_000)
            booked, reported = [(reference, gross, then)], [gross]
            match number % _EACH:
                case 0:
                    booked = []
                    differences.add(("missing_in_ledger", reference, gross))
                case 1:
                    booked *= 2
                    differences.add(("duplicate", reference, -gross))
                case 2:
                    reported *= 2
                    differences.add(("duplicate", reference, gross))
                case 3:
                    reported = []
                    differences.add(("missing_outside", reference, -gross))
                case 4:
                    reported = [gross - 7]
                    differences.add(("amount_differs", reference, -7))
                case 5:
                    booked, reported = [(reference, gross, today)], []
                    not_yet_due += 1
                case 6:
                    booked = [(reference, gross, long_ago)]
                    differences.add(("ambiguous", reference, 0))
            captures += booked
            for amount in reported:
                figures = (
                    format_amount(figure, 2)
                    for figure in (amount, amount // 50, amount - amount // 50)
                )
                at, id = then[:-1].replace("T", " "), f"txn_{dice.getrandbits(96):024x}"
                row = [id, at, "inr", *figures, "charge", reference, f"po_{number // 50_000}", at]
                print(*row, sep=",", file=file)
    return _Plan(captures, differences, not_yet_due)
