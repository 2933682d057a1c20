"""Runs the background work of banking."""

from collections.abc import Awaitable, Callable
from datetime import date
from functools import partial

from bahi.features.banking import account_rules, settings
from bahi.features.banking.closures import closure_plans, closure_steps, closures
from bahi.features.banking.end_of_day import run_steps, runs, state
from bahi.features.banking.transfers import gateway, orders, transfer_steps
from bahi.features.banking.transfers.fraud_check import FraudCheck
from bahi.ledger import Books, Ledger, every, run_leased
from bahi.ledger.periods import DAY, end_of
from bahi.ledger.rows import fetch
from bahi.workflow import steps

_LOOSE_ENDS = f"{orders.SQL['loose_ends']} UNION ALL {closure_plans.SQL['loose_ends']}"


async def run_banking(
    ledger: Ledger,
    fraud_check: FraudCheck,
    ledger_checks: run_steps.LedgerChecks,
    simulated_network: Callable[[Books], Awaitable[None]] | None,
) -> None:
    """Run every job, once the ledger has a bank."""
    transfers, days = transfer_steps.saga(fraud_check), run_steps.saga(ledger_checks)
    sagas = [transfers, days, closure_steps.SAGA]
    jobs: list[tuple[float, Callable[[Books], Awaitable[None]]]] = [
        (0.25, partial(steps.drive_due, steps=transfers)),
        (0.25, partial(runs.drive_in_order, days)),
        (1, runs.request_next),
        (0.25, partial(steps.drive_due, steps=closure_steps.SAGA)),
        (1, closures.start_approved),
        (1, account_rules.mark_payables),
        *((5, partial(steps.measure, steps=saga)) for saga in sagas),
        (5, gateway.measure_rails),
    ]
    if simulated_network:
        jobs.append((0.25, simulated_network))

    async def run_once_needed() -> None:
        if await settings.find(books := await ledger.books()):
            await account_rules.mark_payables(books)  # At once, since older books have no marks.
            await run_leased(ledger, "banking", jobs)

    await every(1, "banking", run_once_needed)


async def loose_ends(books: Books, day: date) -> list[str]:
    """Report what began by this day and is not finished, for the checklist of a close."""
    if not (bank := await settings.find(books)):
        return []
    rows = await books.bulk.query(_LOOSE_ENDS, end=end_of(day, books.zone))
    found = [f"{what}: {count}, such as {example}" for what, count, example in rows if count]
    [[ended]] = await fetch(books, state.SQL["last_ended"])
    if (first := ended + DAY if ended else bank.since) <= day:
        found.append(f"the end of {first} has not been run, so its interest is not booked")
    return found
