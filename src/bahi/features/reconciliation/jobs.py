"""Runs reconciliation. Any step of a run can be cut short, or be done twice at once."""

import time

from bahi.domain.access.callers import Caller
from bahi.domain.commands import Command, Post, RecordSettings
from bahi.features.reconciliation import overview, store
from bahi.features.reconciliation.cases import cases, manual_decisions, resolutions
from bahi.features.reconciliation.cases.manual_decisions import ManualDecision
from bahi.features.reconciliation.cases.resolutions import ADJUSTMENT, VARIANCE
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
from bahi.storage.locks import ServerLock
from bahi.workflow import settings_records

_ROUNDS = 4  # One round matches what the last booked: a settlement, and then its variance.
# Seconds of rest for each second of work, unless a file waits. So it takes a tenth of a core.
_REST_FOR_WORK = 10
_LONGEST_REST_SECONDS = 600

# Others would only hold connections while they waited.
_ONE_AT_A_TIME = ServerLock("reconciling")


async def run(books: Books, *, with_failed: bool = False) -> None:
    """Copy new postings, match them, and book what follows, until nothing more changes.

    With `with_failed`, try the payouts that are not booked even if nothing has changed.
    """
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
    """Post a case's adjusting entry, and close the case. Return True if this was a replay."""
    check_operator(caller, "resolving a case")
    seen, _ = await cases.find_case(books, id)
    await run(books)  # Its counterpart may have come while matching rested.
    replayed = await resolutions.resolve(books, caller, id, seen["amount"], wanted, key)
    await run(books)
    return replayed


async def decide(
    books: Books, caller: Caller, action: str, id: str, decision: ManualDecision, key: str | None
) -> bool:
    """Journal a manual decision, and carry it out. Return True if this was a replay."""
    replayed = await manual_decisions.journal(books, caller, action, id, decision, key)
    await run(books)
    return replayed


async def run_if_concerned(books: Books, command: Command) -> None:
    """Run reconciliation now, if this approved command is one of its own."""
    if _is_concerned_with(command):
        await run(books, with_failed=True)


def _is_concerned_with(command: Command) -> bool:
    """Return whether a run acts on a proposed command, or may find it no longer needed."""
    if isinstance(command, RecordSettings):
        return command.instruction.action in (booking_approvals.ACTION, *manual_decisions.ACTIONS)
    return isinstance(command, Post) and command.kind in (ADJUSTMENT, VARIANCE)


async def _loaded_files(books: Books) -> list[int]:
    unfinished = await books.common.fetch(FILES["unfinished"])
    return [id for id, status, _ in unfinished if status == "matching"]


async def run_reconciliation(ledger: Ledger) -> None:
    """Load files, match, and watch cases in the background, on one server at a time."""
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
