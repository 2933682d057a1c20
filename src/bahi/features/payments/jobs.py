"""Runs the background work of payments."""

from collections.abc import Awaitable, Callable
from datetime import date
from functools import partial

from bahi.domain.access.callers import LEDGER
from bahi.features.payments.charges import payment_steps
from bahi.features.payments.payouts import payout_plans, payout_steps
from bahi.features.payments.providers import events, messages, providers
from bahi.features.payments.providers.providers import Providers
from bahi.features.payments.recovery import manual_decisions, sightings
from bahi.features.payments.refunds import refund_steps
from bahi.ledger import MAX_PAGE_ROWS, Books, Ledger, Paging, every, run_leased
from bahi.ledger.periods import end_of
from bahi.ledger.rows import fetch
from bahi.workflow import steps

_LOOSE_ENDS = "UNION ALL\n".join(
    sql["loose_ends"] for sql in (payment_steps.SQL, refund_steps.SQL, events.SQL, payout_plans.SQL)
)


async def run_payments(ledger: Ledger, adapters: Providers) -> None:
    """Run every job, once the ledger has a provider or a payout run."""
    sagas = [
        payment_steps.saga(adapters),
        refund_steps.saga(adapters),
        messages.saga(adapters),
        payout_steps.saga(adapters),
    ]
    jobs: list[tuple[float, Callable[[Books], Awaitable[None]]]] = [
        *((0.25, partial(steps.drive_due, steps=saga)) for saga in sagas),
        *((5, partial(steps.measure, steps=saga)) for saga in sagas),
        (1, manual_decisions.DecisionFollower().catch_up),
        (2, partial(events.read_on_schedule, adapters)),
        (2, partial(manual_decisions.ask_again, adapters)),
        (60, messages.forget_old),
        (3600, sightings.forget_recorded),
    ]

    async def run_once_needed() -> None:
        books = await ledger.books()
        if await providers.settings(books) or await fetch(books, payout_plans.SQL["has_runs"]):
            await run_leased(ledger, "payments", jobs)

    await every(1, "payments", run_once_needed)


async def loose_ends(books: Books, day: date) -> list[str]:
    """Report what began by this day and is not finished, for the checklist of a close."""
    end = end_of(day, books.zone)
    rows = await books.bulk.query(_LOOSE_ENDS, end=end)
    found = [f"{what}: {count}, such as {example}" for what, count, example in rows if count]
    page = await sightings.list_unrecorded(books, LEDGER, Paging(MAX_PAGE_ROWS))
    if lost := [payment.id for payment in page.data if payment.created_at < end]:
        count = f"{len(lost)} or more" if len(lost) == MAX_PAGE_ROWS else len(lost)
        found.append(f"payments that only their provider has: {count}, such as {lost[0]}")
    return found
