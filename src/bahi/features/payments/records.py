"""Reads payments, refunds and disputes as they are stored, for callers who may see them."""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller, require_accounts
from bahi.domain.errors import Code, Refusal
from bahi.domain.money import Amount
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.rows import Record, fetch, found, record_of
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)

PaymentState = Literal["created", "authorized", "captured", "failed", "cancelled", "unknown"]
PaymentStep = Literal[
    "hold",
    "authorize",
    "check",
    "capture",
    "cancel",
    "book",
    "void",
    "ripen",
    "release",
    "undo",
    "correct",
]
RefundState = Literal["created", "pending", "succeeded", "failed", "unknown"]
RefundStep = Literal["hold", "send", "check", "book", "void", "undo"]
DisputeState = Literal["open", "won", "lost", "closed"]


class Payment(Struct, frozen=True):
    """A row of `payments`. It is also stored as its key's first answer."""

    id: str
    provider: str
    provider_id: str | None
    state: PaymentState
    step: PaymentStep | None
    intent: Literal["capture", "cancel"] | None
    intent_request: str | None
    failure: str | None
    currency: str
    amount: int
    fee: int
    capture_amount: int
    capture_fee: int
    payment_method: str
    customer: str | None
    order_reference: str | None
    payee: str
    receivable: str
    fees: str
    suspense: str
    pending: str | None
    available_after: int
    available_at: datetime | None
    released: int | None
    in_suspense: bool
    hold_id: str | None
    entry_id: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    # Stored first answers may lack these.
    decline_code: str | None = None
    failure_message: str | None = None
    terms: str | None = None
    ask_at: datetime | None = None
    undo_entry_id: str | None = None

    @property
    def holder(self) -> str:
        """The account that has the payee's share now."""
        if self.in_suspense:
            return self.suspense
        return self.pending if self.pending and self.released is None else self.payee


class Refund(Struct, frozen=True):
    """A row of `refunds`. It is also stored as its key's first answer."""

    id: str
    payment_id: str
    provider_id: str | None
    state: RefundState
    step: RefundStep | None
    failure: str | None
    refusal: Code | None
    currency: str
    amount: int
    fee: int
    payer: str
    reference: str
    hold_id: str | None
    entry_id: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    # Stored first answers may lack these.
    decline_code: str | None = None
    failure_message: str | None = None
    terms: str | None = None
    ask_at: datetime | None = None


class Dispute(Struct, frozen=True):
    """A customer's challenge of a payment, and what the provider has withdrawn for it."""

    id: str
    state: DisputeState
    reason: str
    amount: Amount
    withdrawn: Amount


class Search(Struct, frozen=True):
    """The filters of a list. Each that is set adds the condition of its name in records.sql."""

    state: str | None = None
    payee: str | None = None
    reference: str | None = None
    stuck: bool = False


async def payment_row(books: Books, caller: Caller, id: str) -> Row:
    """Return a payment's row, if the caller may reach its payee."""
    row = found(await fetch(books, SQL["payment"], id=id), "payment", id)
    require_accounts(caller, [row["payee"]])
    return row


async def refund_row(books: Books, caller: Caller, id: str) -> Row:
    """Return a refund's row, if the caller may reach its payment's payee."""
    row = found(await fetch(books, SQL["refund"], id=id), "refund", id)
    require_accounts(caller, [row["payee"]])
    return row


async def get_payment(books: Books, caller: Caller, id: str) -> Payment:
    """Return a payment, if the caller may reach its payee."""
    return record_of(await payment_row(books, caller, id), Payment)


async def get_refund(books: Books, caller: Caller, id: str) -> Refund:
    """Return a refund, if the caller may reach its payment's payee."""
    return record_of(await refund_row(books, caller, id), Refund)


async def refunds_of(books: Books, payment_id: str) -> list[Refund]:
    """Return a payment's refunds, oldest first."""
    return [record_of(row, Refund) for row in await fetch(books, SQL["refunds_of"], id=payment_id)]


async def disputes_of(books: Books, payment_id: str) -> list[Dispute]:
    """Return a payment's disputes."""
    rows = await fetch(books, SQL["disputes_of"], id=payment_id)
    return [record_of(row, Dispute) for row in rows]


async def time_of_place(books: Books, table: str, id: str | None) -> datetime | None:
    """Return when the row that a cursor names was made, since lists go by creation."""
    if id is None:
        return None
    for [created_at] in await fetch(books, SQL["created_at"].replace("{table}", table), id=id):
        assert isinstance(created_at, datetime)
        return created_at
    raise Refusal(Code.CURSOR_LOST, f"a restore has lost {id}: start again from the first page")


async def find(
    books: Books, caller: Caller, shape: type[Record], search: Search, paging: Paging
) -> Page[Record]:
    """Return a page of the payments or the refunds that the caller may reach, newest first."""
    table = "payments" if shape is Payment else "refunds"
    pager = Pager(books.id, paging, str, table, search)
    parameters = {**msgspec.structs.asdict(search), "reach": caller.prefixes}
    parameters["below"] = pager.place
    pieces = [table, *(name for name, value in parameters.items() if value), "newest_first"]
    rows = await books.bulk.query(
        "".join(SQL[piece] for piece in pieces),
        below_time=await time_of_place(books, table, pager.place),
        limit=pager.rows_to_fetch,
        **parameters,
    )
    page = pager.page(rows, lambda row: row["id"])
    return Page([record_of(row, shape) for row in page.data], page.next)
