"""The steps of a night, in order. Each takes one chunk, and any may be repeated."""

from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

import msgspec

from bahi.features.banking import settings
from bahi.features.banking.closures import closure_plans
from bahi.features.banking.end_of_day import (
    accruals,
    due_schedules,
    interest_and_fees,
    issued_statements,
    run_checks,
)
from bahi.features.banking.end_of_day.run_checks import LedgerChecks
from bahi.features.banking.end_of_day.state import Night, night_of, then
from bahi.ledger import Books, periods
from bahi.ledger.rows import fetch
from bahi.storage.postgres.connections import Row
from bahi.workflow.steps import Next, Steps

_LOOK_AGAIN = timedelta(seconds=0.25)


def saga(ledger_checks: LedgerChecks) -> Steps:
    after_the_cut: dict[str, Callable[[Books, Night], Awaitable[Next]]] = {
        "accrue": accruals.accrue,
        "summarise": accruals.summarise,
        "pay": interest_and_fees.pay,
        "charge": interest_and_fees.charge,
        "schedule": due_schedules.carry_out,
        "issue": issued_statements.issue,
        "check": partial(run_checks.check, ledger_checks),
        "announce": run_checks.announce,
    }

    async def step(books: Books, row: Row) -> Next:
        if account := await _closure_in_the_way(books, row["step"]):
            return Next(f"it waits for the closure of {account}", wait=_LOOK_AGAIN)
        if row["step"] == "cut":
            return await _cut(books)
        return await after_the_cut[row["step"]](books, await night_of(books, row))

    return Steps("nights", "end_of_day", step)


async def _closure_in_the_way(books: Books, step: str) -> str | None:
    """Return an account whose closure must go first, since both would pay its interest.

    No closure begins once the cut is stored. One that waited for the last night has its turn before
    the cut, or a bank that is catching up could close no account.
    """
    query = {"cut": "waited_for_the_last_night", "accrue": "at_work"}.get(step)
    closures = await fetch(books, closure_plans.SQL[query]) if query else []
    return closures[0]["account"] if closures else None


async def _cut(books: Books) -> Next:
    """Whatever is recorded after this, and dated before the cut-off, is the next night's."""
    bank = await settings.get(books)
    # Again, since they may have been approved long after they were asked for.
    await settings.check_against_its_nights(books, bank)
    now = await books.now()
    await periods.drain(books)
    changes = {
        "settings": msgspec.json.encode(bank).decode(),
        "cut": [end.seq for end in await periods.journal_ends(books)],
        "cut_at": now,
    }
    return then("accrue", "the cut is taken", changes)
