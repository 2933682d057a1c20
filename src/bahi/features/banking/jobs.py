"""Background work. Until a ledger has a bank, it only looks for one."""

from collections.abc import Awaitable, Callable
from datetime import date
from functools import partial

from bahi.features.banking import payables, settings
from bahi.features.banking.closures import closure_steps, closures
from bahi.features.banking.end_of_day import run_steps, runs
from bahi.features.banking.end_of_day.run_checks import LedgerChecks
from bahi.features.banking.transfers import transfer_steps
from bahi.features.banking.transfers.fraud_check import FraudCheck
from bahi.ledger import Books, Ledger, every, run_leased
from bahi.ledger.periods import DAY, end_of
from bahi.ledger.rows import fetch
from bahi.storage.postgres import queries
from bahi.telemetry.gauges import LeasedGauge
from bahi.workflow import steps

SQL = queries.load(__file__)

UNANSWERED_SECONDS = LeasedGauge(
    "bahi_unanswered_transfer_seconds",
    "For how long the oldest transfer has been at its network with no outcome",
    ["rail"],
)
UNCOLLECTED_SECONDS = LeasedGauge(
    "bahi_uncollected_transfer_seconds",
    "For how long the oldest payment or enquiry has been due at the gateway",
    ["rail"],
)


async def run_banking(
    ledger: Ledger,
    fraud_check: FraudCheck,
    ledger_checks: LedgerChecks,
    simulated_network: Callable[[Books], Awaitable[None]] | None,
) -> None:
    transfers, nights = transfer_steps.saga(fraud_check), run_steps.saga(ledger_checks)
    jobs: list[tuple[float, Callable[[Books], Awaitable[None]]]] = [
        (0.25, partial(steps.drive_due, steps=transfers)),
        (0.25, partial(runs.run_what_is_over, nights)),
        (1, runs.ask_for_the_next),
        (0.25, partial(steps.drive_due, steps=closure_steps.SAGA)),
        (1, closures.take_up_approved),
        (1, payables.mark),
        *((5, partial(steps.measure, steps=it)) for it in (transfers, nights, closure_steps.SAGA)),
        (5, _measure_rails),
    ]
    if simulated_network:
        jobs.append((0.25, simulated_network))

    async def run_once_needed() -> None:
        if await settings.find(books := await ledger.books()):
            await payables.mark(books)  # At once, since older books have no marks.
            await run_leased(ledger, "banking", jobs)

    await every(1, "banking", run_once_needed)


async def loose_ends(books: Books, day: date) -> list[str]:
    if not (bank := await settings.find(books)):
        return []
    statement = queries.bind(SQL["loose_ends"], end=end_of(day, books.zone))
    found = [f"{what}: {n}, such as {it}" for what, n, it in await books.bulk.fetch(*statement)]
    [[ended]] = await fetch(books, SQL["last_ended"])
    if (first := ended + DAY if ended else bank.since) <= day:
        found.append(f"the end of {first} has not been run, so its interest is not booked")
    return found


async def _measure_rails(books: Books) -> None:
    rails = (await settings.get(books)).rails
    waits = {rail: await fetch(books, SQL["waits"], rail=rail) for rail in rails}
    for gauge in (UNANSWERED_SECONDS, UNCOLLECTED_SECONDS):
        gauge.clear()  # A rail may have gone.
    for rail, [(unanswered, uncollected)] in waits.items():
        UNANSWERED_SECONDS.set(unanswered.total_seconds(), rail)
        UNCOLLECTED_SECONDS.set(uncollected.total_seconds(), rail)
