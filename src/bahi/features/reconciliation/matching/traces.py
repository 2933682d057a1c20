"""Traces a payment's money from its entry, through the provider's batch, to the bank."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from bahi.domain.access.callers import Caller
from bahi.features.reconciliation import store
from bahi.features.reconciliation.matching import items
from bahi.features.reconciliation.matching.items import ReconItem
from bahi.features.reconciliation.sources import Source, by_id, check_reader, get_sources
from bahi.ledger import Books
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

_MAX_TRAILS = 100

Stage = Literal["captured", "reported", "paid_out", "arrived"]


class Trail(Struct, frozen=True):
    """One movement. A payment and its refund have one each, as has each batch that pays it."""

    stage: Annotated[Stage, Meta(description="The furthest that the money is known to have come")]
    postings: Annotated[list[ReconItem], Meta(description="Empty if the ledger lacks it")]
    provider_lines: list[ReconItem]
    payout: ReconItem | None
    bank_lines: list[ReconItem]
    settled_by: Annotated[str | None, Meta(description="The entry that booked its payout")]
    cases: list[str]


async def trace(books: Books, caller: Caller, reference: str) -> list[Trail]:
    """Return the trails of the ledger's reference, an entry's id, or any outside reference."""
    check_reader(caller)
    sources = await get_sources(books)
    wanted = {"sources": list(by_id(sources)), "reference": reference, "limit": _MAX_TRAILS}
    rows = await books.bulk.query(SQL["postings_named"], **wanted)
    rows += await books.bulk.query(SQL["open_lines_named" if rows else "lines_named"], **wanted)
    found = await items.get_items(books, [id for [id] in rows])
    # Oldest first. Their ids say only whether the file or the postings were loaded first.
    found.sort(key=lambda item: (item.day, item.type != "posting"))
    at_providers = [item for item in found if not sources[item.source].is_bank]
    trails: list[Trail] = []
    passed: set[str] = set()
    for item in at_providers or found:  # On the bank's account it would only be its settlement.
        if item.id not in passed:
            related = await _related(books, caller, item)
            passed.update(other.id for other in related)
            source = sources[item.source]
            for part in [related] if source.is_bank else _by_batch(related):
                trails.append(await _trail(books, caller, source, part))
    return trails


async def _related(books: Books, caller: Caller, item: ReconItem) -> list[ReconItem]:
    """Return the items that share a match or a case with this one, itself included."""
    if item.case and item.state == "amount_differs":
        rows = await books.bulk.query(SQL["beside"], id=store.number_in(item.case, "case"))
        return await items.get_items(books, [id for [id] in rows])
    return await items.in_match(books, caller, item.match) or [item]


def _by_batch(related: list[ReconItem]) -> list[list[ReconItem]]:
    """Split items by their lines' batches, since a payment may be paid out in parts."""
    batches = list(dict.fromkeys(item.batch for item in related if item.type == "line"))
    return [
        [item for item in related if item.type != "line" or item.batch == batch]
        for batch in batches or [None]
    ]


async def _trail(books: Books, caller: Caller, source: Source, related: list[ReconItem]) -> Trail:
    postings = [item for item in related if item.type == "posting"]
    lines = [item for item in related if item.type == "line"]
    if source.is_bank:
        return Trail(
            "arrived" if lines else "captured", postings, [], None, lines, None, _cases(related)
        )

    batch = next((line.batch for line in lines if line.batch), None)
    rows = await books.bulk.query(SQL["payout_of"], source=source.id, batch=batch)
    payouts = await items.get_items(books, [id for [id] in rows])
    payout = payouts[0] if payouts else None
    at_bank = await _related(books, caller, payout) if payout else []
    bank_lines = [item for item in at_bank if item.type == "line"]

    first = (postings or lines)[0]
    names = {"reference": first.reference, "batch": batch, "payout": payout and payout.reference}
    entries = await books.bulk.query(
        SQL["settlement_of"], source=source.id, amount=first.amount, **names
    )
    settled_by = entries[0]["entry_id"] if entries else None
    if bank_lines and not settled_by:
        booked = await items.in_match(books, caller, bank_lines[0].match)
        settled_by = next((item.entry_id for item in booked if item.entry_id), None)

    stage: Stage = "captured"
    if lines:
        stage = "arrived" if bank_lines else "paid_out" if payout else "reported"
    cases = _cases([*related, *payouts, *bank_lines])
    return Trail(stage, postings, lines, payout, bank_lines, settled_by, cases)


def _cases(found: list[ReconItem]) -> list[str]:
    return list(dict.fromkeys(item.case for item in found if item.case))
