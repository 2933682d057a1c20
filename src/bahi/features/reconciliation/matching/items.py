"""Lists lines, postings and payouts, with what became of each."""

from collections.abc import Sequence
from datetime import date
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from bahi.domain.access.callers import Caller
from bahi.domain.money import Amount
from bahi.features.reconciliation import store
from bahi.features.reconciliation.cases.manual_decisions import parse_match
from bahi.features.reconciliation.sources import by_id, check_reader, get_sources, named
from bahi.ledger import MAX_PAGE_ROWS, Books, Page, Pager, Paging
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)

ItemType = Literal["line", "posting", "payout"]
State = Literal[
    "matched",
    "missing_in_ledger",
    "missing_outside",
    "amount_differs",
    "duplicate",
    "ambiguous",
    "not_yet_due",
    "not_covered",
    "settlement",
    "dismissed",
    "new",
]
_NEVER_OPEN = ("matched", "not_covered", "settlement", "dismissed", "new")


class ReconItem(Struct, frozen=True):
    id: str
    type: ItemType
    source: str
    state: State
    day: date
    amount: Annotated[Amount, Meta(description="Money in is positive")]
    fee: Amount
    tax: Amount
    currency: str
    kind: str | None
    reference: str | None
    text: str
    batch: str | None
    entry_id: str | None
    file: str | None
    place: Annotated[int | None, Meta(description="The line or row of its file")]
    match: str | None
    rule: Annotated[str | None, Meta(description="What made the match")]
    payout_match: Annotated[str | None, Meta(description="Of a bank's line that is a payout")]
    case: str | None


class Filter(Struct, frozen=True):
    """Which items to list."""

    source: str | None = None
    type: ItemType | None = None
    state: State | Literal["open"] | None = None
    file: str | None = None
    batch: str | None = None
    match: str | None = None
    first_day: date | None = None
    last_day: date | None = None


async def list_items(
    books: Books, caller: Caller, wanted: Filter, paging: Paging
) -> Page[ReconItem]:
    """Return a page of the items that pass a filter."""
    check_reader(caller)
    pager = Pager(books.id, paging, int, "recon items", wanted)
    sources = await get_sources(books)
    pairing, match = parse_match(wanted.match) if wanted.match else (None, None)
    pieces = {
        "listed": True,
        "that_are_open": wanted.state and wanted.state not in _NEVER_OPEN,
        "in_match": match,
        "in_file": wanted.file,
        "in_order": True,
    }
    parameters = msgspec.structs.asdict(wanted) | {
        "sources": [named(sources, wanted.source).id] if wanted.source else list(by_id(sources)),
        "file": wanted.file and store.number_in(wanted.file, "file"),
        "pairing": pairing,
        "match": match,
    }
    sql = "".join(SQL[name] for name, is_needed in pieces.items() if is_needed)
    rows = await books.bulk.query(
        sql, after=pager.place or 0, limit=pager.rows_to_fetch, **parameters
    )
    page = pager.page(rows, lambda row: row["id"])
    return Page(await _items(books, page.data), page.next)


async def get_items(books: Books, ids: Sequence[int]) -> list[ReconItem]:
    """Return the items with these numbers. It does not check the caller."""
    return await _items(books, await books.bulk.query(SQL["numbered"], ids=ids))


async def in_match(books: Books, caller: Caller, match: str | None) -> list[ReconItem]:
    """Return the first thousand items of a match, or none if there is no match."""
    if match is None:
        return []
    return (await list_items(books, caller, Filter(match=match), Paging(MAX_PAGE_ROWS))).data


async def _items(books: Books, rows: Sequence[Row]) -> list[ReconItem]:
    sources = by_id(await get_sources(books))
    return [
        msgspec.convert(
            {
                **row,
                "id": f"item_{row['id']}",
                "source": source.name,
                "currency": source.settings.currency,
                "file": store.id_of("file", row["file"]),
                "match": store.id_of(row["pairing"], row["match"]),
                "payout_match": store.id_of("payout", row["payout_match"]),
                "case": store.id_of("case", row["case_id"]),
            },
            ReconItem,
        )
        for row in rows
        if (source := sources.get(row["source"]))
    ]
