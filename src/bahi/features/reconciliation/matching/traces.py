"""Where is this payment's money? From its entry, through the provider's batch, to the bank."""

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
    """By the ledger's reference, an entry's id, or any of the outsider's references."""
    check_reader(caller)
    sources = await get_sources(books)
    wanted = {"sources": list(by_id(sources)), "reference": reference, "limit": _MAX_TRAILS}
    rows = await store.read(books, SQL["postings_named"], **wanted)
    rows += await store.read(books, SQL["open_lines_named" if rows else "lines_named"], **wanted)
    found = await items.get_items(books, [id for [id] in rows])
    # Oldest first. Their ids say only whether the file or the postings were loaded first.
    found.sort(key=lambda it: (it.day, it.type != "posting"))
    at_providers = [it for it in found if not sources[it.source].is_bank]
    trails: list[Trail] = []
    passed: set[str] = set()
    for item in at_providers or found:  # On the bank's account it would only be its settlement.
        if item.id not in passed:
            fellows = await _fellows(books, caller, item)
            passed.update(it.id for it in fellows)
            source = sources[item.source]
            for part in [fellows] if source.is_bank else _by_batch(fellows):
                trails.append(await _trail(books, caller, source, part))
    return trails


async def _fellows(books: Books, caller: Caller, item: ReconItem) -> list[ReconItem]:
    """Those of its match or its case."""
    if item.case and item.state == "amount_differs":
        rows = await store.read(books, SQL["beside"], id=store.number_in(item.case, "case"))
        return await items.get_items(books, [id for [id] in rows])
    return await items.in_match(books, caller, item.match) or [item]


def _by_batch(fellows: list[ReconItem]) -> list[list[ReconItem]]:
    """A payment that the provider reported in parts may be paid out in parts."""
    batches = list(dict.fromkeys(it.batch for it in fellows if it.type == "line"))
    return [
        [it for it in fellows if it.type != "line" or it.batch == batch]
        for batch in batches or [None]
    ]


async def _trail(books: Books, caller: Caller, source: Source, fellows: list[ReconItem]) -> Trail:
    postings = [it for it in fellows if it.type == "posting"]
    lines = [it for it in fellows if it.type == "line"]
    if source.is_bank:
        return Trail(
            "arrived" if lines else "captured", postings, [], None, lines, None, _cases(fellows)
        )

    batch = next((it.batch for it in lines if it.batch), None)
    rows = await store.read(books, SQL["payout_of"], source=source.id, batch=batch)
    payouts = await items.get_items(books, [id for [id] in rows])
    payout = payouts[0] if payouts else None
    at_bank = await _fellows(books, caller, payout) if payout else []
    bank_lines = [it for it in at_bank if it.type == "line"]

    first = (postings or lines)[0]
    names = {"reference": first.reference, "batch": batch, "payout": payout and payout.reference}
    entries = await store.read(
        books, SQL["settlement_of"], source=source.id, amount=first.amount, **names
    )
    settled_by = entries[0]["entry_id"] if entries else None
    if bank_lines and not settled_by:
        booked = await items.in_match(books, caller, bank_lines[0].match)
        settled_by = next((it.entry_id for it in booked if it.entry_id), None)

    stage: Stage = "captured"
    if lines:
        stage = "arrived" if bank_lines else "paid_out" if payout else "reported"
    cases = _cases([*fellows, *payouts, *bank_lines])
    return Trail(stage, postings, lines, payout, bank_lines, settled_by, cases)


def _cases(found: list[ReconItem]) -> list[str]:
    return list(dict.fromkeys(it.case for it in found if it.case))
