"""Transfers, as callers order and read them."""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct, field

from bahi.banking import orders, settings, transfer_steps
from bahi.banking.orders import SQL, Direction, Order
from bahi.banking.screening import FraudCheck
from bahi.books import requests, steps
from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging
from bahi.books.requests import Answer, Asked, Claim
from bahi.books.rows import LAST_ID, fetch, found, new_id
from bahi.domain.access import LEDGER, Caller, require_accounts
from bahi.domain.errors import Code, Refusal
from bahi.domain.money import Amount
from bahi.storage import queries
from bahi.storage.connections import Row

TransferState = Literal["created", "pending", "sent", "completed", "returned", "failed"]


class Transfer(Struct, frozen=True):
    id: str
    direction: Direction
    state: TransferState
    in_flight: bool
    unapplied: bool
    payer: str = field(name="from")
    payee: str = field(name="to")
    amount: Amount
    currency: str
    charges: dict[str, Amount]
    rail: str | None
    bank: str | None
    name: str | None
    reference: str | None
    network_id: str | None
    returns: str | None
    schedule_id: str | None
    refusal: Code | None
    reason: str | None
    batch: str | None
    sent_at: datetime | None
    cycle: str | None
    entry_ids: list[str]
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    history: list[steps.Note]


class Requested(Asked, frozen=True, tag="transfer.requested"):
    order: Order


class Search(Struct, frozen=True):
    """Each field that is set adds the condition of its name in transfers.sql."""

    account: str | None = None
    state: TransferState | None = None
    rail: str | None = None
    reference: str | None = None
    in_flight: bool = False
    unapplied: bool = False
    stuck: bool = False


async def send(
    books: Books, fraud_check: FraudCheck, caller: Caller, key: str | None, order: Order
) -> Answer[Transfer]:
    require_accounts(caller, order.accounts)

    async def check() -> None:
        await orders.check(books, await settings.get(books), order)

    async def carry_out(claim: Claim) -> Transfer:
        if not await fetch(books, SQL["transfer"], id=claim.id):
            bank = await settings.get(books)
            await orders.add(books, [orders.row_of(bank, order, claim.id, caller.principal)])
        await requests.drive(books, transfer_steps.saga(fraud_check), claim.id)
        transfer = await get(books, LEDGER, claim.id)
        if transfer.refusal:
            raise Refusal(transfer.refusal, transfer.reason or "")
        return transfer

    return await requests.answer_once(
        books,
        caller,
        key,
        Requested(order),
        id=new_id("tr"),
        account=order.payer,
        check=check,
        carry_out=carry_out,
        shape=Transfer,
    )


async def get(books: Books, caller: Caller, id: str) -> Transfer:
    row = found(await fetch(books, SQL["transfer"], id=id), "transfer", id)
    ours = {"outward": ["payer"], "inward": ["payee"], "internal": ["payer", "payee"]}
    require_accounts(caller, [row[party] for party in ours[row["direction"]]])
    return _transfer_of(row)


async def find(books: Books, caller: Caller, search: Search, paging: Paging) -> Page[Transfer]:
    """Newest first."""
    pager = Pager(books.id, paging, str, "transfers", search)
    parameters = {**msgspec.structs.asdict(search), "reach": caller.prefixes}
    pieces = ["transfers", *(name for name, value in parameters.items() if value), "newest_first"]
    statement = queries.bind(
        "".join(SQL[piece] for piece in pieces),
        below=pager.place or LAST_ID,
        limit=pager.rows_to_fetch,
        **parameters,
    )
    transfers = [_transfer_of(row) for row in await books.bulk.fetch(*statement)]
    return pager.page(transfers, lambda transfer: transfer.id)


def _transfer_of(row: Row) -> Transfer:
    entry_ids = [row[it] for it in ("entry_id", "refund_id", "settlement_id", "return_id")]
    derived = {
        "from": row["payer"],
        "to": row["payee"],
        "in_flight": bool(row["departed_at"] and not row["cleared_at"]),
        "unapplied": row["is_unapplied"],
        "charges": msgspec.json.decode(row["charges"]),
        "entry_ids": list(filter(None, entry_ids)),
        "history": steps.history_of(row),
    }
    return msgspec.convert({**row, **derived}, Transfer)
