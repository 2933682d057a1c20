"""Finds entries by which somebody booked by hand what a provider did, before the ledger heard.

Format version 1 read no events, so an operator made up for a lost webhook by resolving a case, and
for a wrong decision by reversing its entry. To book the provider's word beside such an entry would
move the money twice. So that waits, and names the entry, until the entry has been reversed.
"""

from collections.abc import Iterable

from bahi.domain.access.callers import LEDGER
from bahi.domain.journal import Entry, EntryState
from bahi.features.payments import records
from bahi.features.payments.providers.events import SQL
from bahi.features.payments.providers.interface import Charge, Chargeback, Repayment
from bahi.features.payments.records import Payment
from bahi.ledger import MAX_PAGE_ROWS, Books, Paging
from bahi.ledger.read import chart, entries
from bahi.ledger.read.entries import Search
from bahi.ledger.rows import fetch
from bahi.workflow.steps import Again

_RESOLUTION = "reconciliation.adjustment"  # The kind of the entry that resolves a case.


async def before_capture(
    books: Books, payment: Payment, charge: Charge | None = None
) -> Again | None:
    """Return why a capture must not be booked, corrected or undone yet, if it must not."""
    references = [charge.id, charge.reported_as] if charge else []
    return await _waiting(books, payment, await _concerning(books, payment, references))


async def before_refund_or_dispute(
    books: Books, payment: Payment, news: Repayment | Chargeback
) -> Again | None:
    """Return why a payment's refund or dispute must not be booked yet, if it must not."""
    references = [news.id, news.refund_id if isinstance(news, Repayment) else None]
    if await fetch(books, SQL["was_reading_at"], provider=payment.provider, time=news.made_at):
        # It was heard of in the ordinary way, so only its own case can have overtaken it.
        found = await _find(books, references, [])
        resolutions = [state for state in found if state.entry.kind == _RESOLUTION]
        return await _waiting(books, payment, resolutions)
    found = await _concerning(books, payment, [*references, news.reported_as])
    return await _waiting(books, payment, found)


async def _concerning(
    books: Books, payment: Payment, references: Iterable[str | None]
) -> list[EntryState]:
    """Return others' entries on a payment, by every id under which a case may have known it."""
    refunds = await records.refunds_of(books, payment.id)
    return await _find(
        books,
        [*references, payment.id, payment.provider_id, *(refund.reference for refund in refunds)],
        [payment.entry_id, *(refund.entry_id for refund in refunds)],
    )


async def _find(
    books: Books, references: Iterable[str | None], targets: Iterable[str | None]
) -> list[EntryState]:
    """Return others' entries that have these references or targets, and all that act on those."""
    searches = [Search(reference=reference) for reference in set(references) if reference]
    searches += [Search(linked_to=target) for target in targets if target]
    found: dict[str, EntryState] = {}
    while searches:
        page = await entries.find_entries(
            books, LEDGER, searches.pop(), Paging(MAX_PAGE_ROWS), newest_first=False
        )
        for state in page.data:
            # The ledger's own include those that book a provider's settlements.
            if state.entry.stamp.principal != LEDGER.principal and state.entry.id not in found:
                found[state.entry.id] = state
                searches.append(Search(linked_to=state.entry.id))
    return list(found.values())


async def _waiting(books: Books, payment: Payment, found: list[EntryState]) -> Again | None:
    def moved(state: EntryState) -> int:
        postings = state.entry.postings
        return sum(line.amount for line in postings if line.account == payment.receivable)

    corrections = [
        state
        for state in found
        if moved(state) and await _is_correction(books, payment, state.entry)
    ]
    if not (net := sum(map(moved, corrections))):
        return None
    standing = [state for state in corrections if moved(state) * net > 0 and not state.reversed_by]
    ids = ", ".join(sorted(state.entry.id for state in standing or corrections))
    return Again(f"it may have been booked by hand for {payment.id}: reverse {ids}, and it goes on")


async def _is_correction(books: Books, payment: Payment, entry: Entry) -> bool:
    """Return True unless it is a settlement into a bank, or a capture that `book` counts itself."""
    if entry.type == "capture" and entry.target_id == payment.hold_id:
        return False
    if entry.kind == _RESOLUTION:
        return True
    own = (payment.receivable, payment.payee, payment.pending, payment.fees, payment.suspense)
    others = [line for line in entry.postings if line.account not in own]
    for line in others:
        if (await chart.find_buckets(books, line.account))[0].account.terms.type == "asset":
            return False
    return True
