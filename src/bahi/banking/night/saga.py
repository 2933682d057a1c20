"""The steps of a night, in order. Each takes one chunk, and any may be repeated."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec

from bahi.banking import settings
from bahi.banking.night import accruing, checking, issuing, paying, scheduling
from bahi.banking.night.checking import LedgerChecks
from bahi.banking.night.state import Night, night_of, then
from bahi.books import periods
from bahi.books.ledger import Books
from bahi.books.steps import Next, Steps
from bahi.storage.connections import Row


def saga(ledger_checks: LedgerChecks) -> Steps:
    after_the_cut: dict[str, Callable[[Books, Night], Awaitable[Next]]] = {
        "accrue": accruing.accrue,
        "summarise": accruing.summarise,
        "pay": paying.pay,
        "charge": paying.charge,
        "schedule": scheduling.carry_out,
        "issue": issuing.issue,
        "check": partial(checking.check, ledger_checks),
        "announce": checking.announce,
    }

    async def step(books: Books, row: Row) -> Next:
        if row["step"] == "cut":
            return await _cut(books)
        return await after_the_cut[row["step"]](books, await night_of(books, row))

    return Steps("nights", "end_of_day", step)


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
