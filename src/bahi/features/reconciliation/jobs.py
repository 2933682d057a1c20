"""A run brings everything up to date. Any step can be cut short, or be done twice at once."""

import asyncio
import time

from bahi.domain.access.callers import Caller
from bahi.domain.commands import Command, Post, RecordSettings
from bahi.features.reconciliation import overview, store
from bahi.features.reconciliation.cases import cases, manual_decisions, resolutions
from bahi.features.reconciliation.matching import (
    booking_approvals,
    matcher,
    payout_bookings,
    postings,
)
from bahi.features.reconciliation.sources import SET, check_operator, get_sources
from bahi.features.reconciliation.uploads import load
from bahi.features.reconciliation.uploads.uploads import SQL as FILES
from bahi.ledger import Books, Ledger, run_leased
from bahi.workflow import settings_records

_ROUNDS = 4  # What one books, the next matches: a settlement, and then its variance.
_REST_FOR_WORK = 10  # Unless a file waits, so that a busy ledger spends a tenth of a core on it.
_LONGEST_REST_SECONDS = 600

_ONE_AT_A_TIME = asyncio.Lock()  # Others would only hold connections while they waited.


async def run(books: Books, *, with_failed: bool = False) -> None:
    """With `with_failed`, try the payouts that are not booked even if nothing has changed."""
    async with _ONE_AT_A_TIME:
        loaded = await _loaded_files(books)
        for round in range(_ROUNDS):
            sources = await get_sources(books)
            await postings.copy_postings(books, sources)
            await resolutions.follow_up(books)
            has_news = await matcher.examine(books)
            if has_news:  # At once, or a proposal whose case has just closed could be approved.
                await resolutions.follow_up(books)
            retry = (has_news or with_failed) and not round
            if not (
                await payout_bookings.book_payouts(books, sources, with_failed=retry)
                or await resolutions.book_variances(books, sources)
            ):
                break
        if loaded:
            await store.write(books, FILES["done"], ids=loaded)


async def resolve(
    books: Books, caller: Caller, id: str, wanted: resolutions.Adjustment, key: str
) -> bool:
    """Adjust a case, and close it. Whether that key had resolved it before."""
    check_operator(caller, "resolving a case")
    seen, _ = await cases.find_case(books, id)
    await run(books)  # Its counterpart may have come while matching rested.
    replayed = await resolutions.resolve(books, caller, id, seen["amount"], wanted, key)
    await run(books)
    return replayed


async def rule(
    books: Books,
    caller: Caller,
    action: str,
    id: str,
    ruling: manual_decisions.Ruling,
    key: str | None,
) -> bool:
    """Journal a ruling, and carry it out. Whether that key had given it before."""
    replayed = await manual_decisions.give(books, caller, action, id, ruling, key)
    await run(books)
    return replayed


async def run_if_concerned(books: Books, command: Command) -> None:
    """Run reconciliation now, if this approved command is one of its own."""
    if is_concerned_with(command):
        await run(books, with_failed=True)


def is_concerned_with(command: Command) -> bool:
    """Whether a run acts on a proposed command, or may find that it is no longer needed."""
    if isinstance(command, RecordSettings):
        return command.instruction.action in (booking_approvals.ACTION, *manual_decisions.ACTIONS)
    return isinstance(command, Post) and command.kind in (
        resolutions.ADJUSTMENT,
        resolutions.VARIANCE,
    )


async def _loaded_files(books: Books) -> list[int]:
    unfinished = await books.common.fetch(FILES["unfinished"])
    return [id for id, status, _ in unfinished if status == "matching"]


async def run_reconciliation(ledger: Ledger) -> None:
    rested_at = 0.0

    async def keep_up(books: Books) -> None:
        nonlocal rested_at
        began = time.monotonic()
        if began < rested_at and not await _loaded_files(books):
            return
        if await settings_records.stored_after(books, [SET], 0):
            await run(books)
        ended = time.monotonic()
        rested_at = ended + min(max((ended - began) * _REST_FOR_WORK, 1), _LONGEST_REST_SECONDS)

    jobs = [(0.25, load.load_files), (0.25, keep_up), (2, overview.watch)]
    await run_leased(ledger, "reconciliation", jobs)
