"""A month's last night: each account accrues, is paid and gets a statement, and all is checked."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from statistics import mean
from typing import NamedTuple

from bench.market import Market
from bench.peak import Say, batch_rate
from bench.report import Result

SIZES = (10_000, 100_000)

_DAY = timedelta(days=1)


class Timing(NamedTuple):
    accounts: int
    batch_rate: float
    ordinary_seconds: float
    paying_seconds: float  # From the start of the month's last night until all interest is paid.
    seconds: float
    peak_mb: float


def end_a_month(market: Market, say: Say) -> Timing:
    client = market.rig.client
    last_day = datetime.now(UTC).date().replace(day=1) - _DAY
    client.open_account("interest_expense", "expense", "INR")
    client.open_account("interest_payable", "liability", "INR")
    client.set_bank(savings_bank("seller", since=last_day - _DAY))

    say("ending two days, on each of which every account moved")
    seconds, rates = [], []
    for day in (last_day - _DAY, last_day):
        rates.append(batch_rate(market))
        market.post(market.one_for_each_seller(f"{day}T12:00:00Z", connections=3))
        started = datetime.now(UTC)
        client.end_days(day)
        night = client.wait_for_end_of_day(day)
        seconds.append((datetime.now(UTC) - started).total_seconds())

    totals = night.products["savings"]
    if night.findings or {totals.accounts_paid, totals.statements} != {market.sellers}:
        raise RuntimeError(f"the night ended with {totals} and {night.findings}")
    market.funded += totals.interest_paid
    [paid_at] = [note.at for note in night.history if note.note == "interest that was due is paid"]
    paying_seconds = (paid_at - started).total_seconds()
    memory = market.rig.peak_memory_mb()
    return Timing(market.sellers, mean(rates), seconds[0], paying_seconds, seconds[1], memory)


def results(small: Timing, large: Timing) -> Iterator[Result]:
    rate = large.accounts / large.paying_seconds
    detail = f"{rate:,.0f} accounts/s, against {large.batch_rate:,.0f} entries posted in batches"
    yield Result("Accruing and paying interest", rate / large.batch_rate, "x", 0.5, detail=detail)
    detail = f"{large.accounts:,} accounts; {large.ordinary_seconds:.0f} s on an ordinary night"
    yield Result("That whole night, with statements and checks", large.seconds, "s", detail=detail)
    detail = f"and {small.peak_mb:.0f} MB with a tenth of the accounts"
    yield Result("The server's peak memory in them", large.peak_mb, "MB", 400, None, detail, True)


def savings_bank(prefix: str, since: date) -> dict[str, object]:
    """Return the settings of a bank that pays monthly interest on the accounts under a prefix."""
    interest = {
        "rates": [{"since": since, "rate": "3.65%"}],
        "day_count": "actual/365",
        "paid_every": "month",
        "expense": "interest_expense",
        "payable": "interest_payable",
    }
    savings = {"prefix": prefix, "currency": "INR", "interest": interest}
    return {"since": since, "automatic": False, "products": {"savings": savings}}
