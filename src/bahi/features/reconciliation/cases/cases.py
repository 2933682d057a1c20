"""Reads, assigns and annotates cases. Matching opens and closes them."""

from datetime import date, datetime
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import asdict, replace

from bahi.domain.access.callers import Caller
from bahi.domain.errors import Code, Refusal
from bahi.domain.money import Amount
from bahi.features.reconciliation import store
from bahi.features.reconciliation.matching import items
from bahi.features.reconciliation.matching.items import ReconItem
from bahi.features.reconciliation.sources import (
    Source,
    by_id,
    check_operator,
    check_reader,
    get_sources,
    named,
)
from bahi.ledger import Books, Page, Pager, Paging
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)

MAX_SHOWN = 1000  # The most items, and the most events, that a case shows.

CaseClass = Literal[
    "missing_in_ledger",
    "missing_outside",
    "amount_differs",
    "duplicate",
    "ambiguous",
    "totals_differ",
    "missing_day",
    "balance_gap",
    "not_booked",
]
CaseStatus = Literal["open", "overdue", "closed", "all"]


class CaseEvent(Struct, frozen=True):
    created_at: datetime
    principal: str
    approver: str | None
    action: str
    text: str | None


class Case(Struct, frozen=True, kw_only=True):
    id: str
    source: str
    kind: CaseClass = msgspec.field(name="class")
    scope: Literal["ledger", "payout", "statements", "batches"]
    status: Literal["open", "closed"]
    day: date
    reference: str | None
    currency: str
    amount: Annotated[Amount, Meta(description="What is reported, less what is expected")]
    expected: Amount
    reported: Amount
    detail: str | None
    owner: str | None
    opened_at: datetime
    age_seconds: int
    due_at: datetime
    overdue: bool
    proposal_id: Annotated[str | None, Meta(description="Of its latest adjusting entry")]
    entry_id: str | None
    closed_at: datetime | None
    outcome: Literal["matched", "resolved", "dismissed", "cleared"] | None
    reason_code: str | None
    items: Annotated[list[ReconItem] | None, Meta(description="Not in lists")] = None
    history: Annotated[list[CaseEvent] | None, Meta(description="Not in lists")] = None


class Filter(Struct, frozen=True):
    """Which cases to list."""

    status: CaseStatus = "open"
    source: str | None = None
    kind: CaseClass | None = None
    owner: str | None = None
    reference: str | None = None


async def list_cases(books: Books, caller: Caller, wanted: Filter, paging: Paging) -> Page[Case]:
    """Return a page of cases, oldest first, without their items and history."""
    check_reader(caller)
    pager = Pager(books.id, paging, int, "cases", wanted)
    sources = await get_sources(books)
    chosen = by_id(sources)
    if wanted.source:
        chosen = by_id({wanted.source: named(sources, wanted.source)})
    rows = await books.bulk.query(
        SQL["cases"] + SQL["listed"],
        sources=list(chosen),
        after=pager.place or 0,
        limit=pager.rows_to_fetch,
        **asdict(wanted),
    )
    page = pager.page(rows, lambda row: row["id"])
    return Page([_case(row, chosen[row["source"]]) for row in page.data], page.next)


async def find_case(books: Books, id: str) -> tuple[Row, Source]:
    """Return a case's row and its source. It does not check the caller."""
    sources = by_id(await get_sources(books))
    rows = await books.bulk.query(SQL["cases"] + SQL["numbered"], id=store.number_in(id, "case"))
    if not rows or rows[0]["source"] not in sources:
        raise store.no_such("case", id)
    return rows[0], sources[rows[0]["source"]]


async def get_case(books: Books, caller: Caller, id: str) -> Case:
    """Return a case with its items and its history."""
    check_reader(caller)
    row, source = await find_case(books, id)
    events = await books.bulk.query(SQL["history"], id=row["id"], limit=MAX_SHOWN)
    history = [CaseEvent(row["opened_at"], "bahi", None, "opened", None)]
    history += [CaseEvent(*event) for event in reversed(events)]
    own = await items.get_items(books, row["items"][:MAX_SHOWN])
    return replace(_case(row, source), items=own, history=history)


async def assign(
    books: Books, caller: Caller, id: str, owner: str | UnsetType | None, due_at: datetime | None
) -> Case:
    """Change an open case's owner or due time."""
    check_operator(caller, "assigning a case")
    row, _ = await find_case(books, id)
    if row["closed_at"]:
        raise Refusal(Code.ALREADY_DECIDED, f"{id} is closed")
    case = {"id": row["id"], "principal": caller.principal}
    async with store.transaction(books) as connection:
        if owner is not UNSET:
            await store.fetch(connection, SQL["assign"], owner=owner, **case)
        if due_at:
            shown = due_at.astimezone(books.zone).isoformat(" ", "seconds")
            await store.fetch(connection, SQL["set_due"], due_at=due_at, text=shown, **case)
    return await get_case(books, caller, id)


async def add_note(books: Books, caller: Caller, id: str, text: str, key: str | None) -> Case:
    """Add a note to a case's history, once for each idempotency key."""
    check_operator(caller, "noting on a case")
    row, _ = await find_case(books, id)
    note = {"id": row["id"], "principal": caller.principal, "text": text, "key": key}
    [[kept]] = await store.write(books, SQL["note"], **note)
    if kept != text:
        raise Refusal(Code.IDEMPOTENCY_CONFLICT, "that key was used for another note")
    return await get_case(books, caller, id)


def _case(row: Row, source: Source) -> Case:
    shown = {"id": f"case_{row['id']}", "source": source.name, "items": None}
    return msgspec.convert({**row, **shown, "currency": source.settings.currency}, Case)
