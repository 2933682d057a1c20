"""Sends, cancels and reads transfers for callers."""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct, field

from bahi.domain.access.callers import (
    LEDGER,
    Caller,
    require_accounts,
    require_role,
    require_template,
)
from bahi.domain.errors import Code, Refusal, invalid
from bahi.domain.money import Amount
from bahi.domain.times import LATEST
from bahi.features.banking import settings
from bahi.features.banking.transfers import orders, transfer_steps
from bahi.features.banking.transfers.fraud_check import FraudCheck
from bahi.features.banking.transfers.orders import SQL, Direction, Order
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.rows import LAST_ID, derived_id, fetch, found, write
from bahi.storage.postgres.connections import Row
from bahi.workflow import requests, steps
from bahi.workflow.requests import Answer, Asked, Claim

TransferState = Literal["created", "pending", "sent", "completed", "returned", "failed"]

_ENTRY_COLUMNS = (
    "entry_id",
    "refund_id",
    "settlement_id",
    "difference_id",
    "return_id",
    "difference_return_id",
)


class Transfer(Struct, frozen=True):
    """A payment from or to a customer's account, and how far it has come."""

    # It is stored as its key's first answer, so a new field needs a default.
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
    cancelled_at: datetime | None = None
    paid_amount: Amount | None = None


class Requested(Asked, frozen=True, tag="transfer.requested"):
    """A request to send a transfer."""

    order: Order


class Search(Struct, frozen=True):
    """The filters of a list. Each that is set adds the condition of its name in transfers.sql."""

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
    """Make a transfer once for this key, and take it as far as it will go now."""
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
            [row] = await fetch(books, SQL["transfer"], id=claim.id)
            raise requests.refusal_in(row, transfer.reason)
        return transfer

    return await requests.answer_once(
        books,
        caller,
        key,
        Requested(order),
        id=derived_id(books, "tr", "key", key or ""),
        account=order.payer,
        check=check,
        carry_out=carry_out,
        shape=Transfer,
    )


async def cancel(books: Books, fraud_check: FraudCheck, caller: Caller, id: str) -> Transfer:
    """Call off a transfer that no gateway has collected, and refund it with its charges."""
    require_role(caller, "service", "cancelling a transfer")
    require_template(caller, None)
    transfer = await get(books, caller, id)
    await requests.check_four_eyes(books, caller)
    if transfer.direction == "internal":
        detail = f"{id} is within the bank, so it is made at once: reverse or refund its entry"
        raise Refusal(Code.ALREADY_SENT, detail)
    if transfer.direction == "inward" or transfer.returns:
        raise invalid(f"{id} carries another bank's payment, so it cannot be cancelled here")

    await write(books, SQL["cancel"], id=id, note=f"{caller.principal} cancelled it")
    if not (await get(books, LEDGER, id)).cancelled_at:
        detail = f"{id} has been handed to the network, so only the network can give it back"
        raise Refusal(Code.ALREADY_SENT, detail)
    await requests.drive(books, transfer_steps.saga(fraud_check), id)
    return await get(books, LEDGER, id)


async def get(books: Books, caller: Caller, id: str) -> Transfer:
    """Return a transfer, if the caller may reach those of its parties that are in the ledger."""
    row = found(await fetch(books, SQL["transfer"], id=id), "transfer", id)
    ours = {"outward": ["payer"], "inward": ["payee"], "internal": ["payer", "payee"]}
    require_accounts(caller, [row[party] for party in ours[row["direction"]]])
    return _transfer_of(row)


async def find(books: Books, caller: Caller, search: Search, paging: Paging) -> Page[Transfer]:
    """Return a page of the transfers that the caller may reach, newest first."""
    pager = Pager(books.id, paging, tuple[datetime, str], "transfers", search)
    before, below = pager.place or (LATEST, LAST_ID)
    parameters = {**msgspec.structs.asdict(search), "reach": caller.prefixes}
    pieces = ["transfers", *(name for name, value in parameters.items() if value), "newest_first"]
    rows = await books.bulk.query(
        "".join(SQL[piece] for piece in pieces),
        before=before,
        below=below,
        limit=pager.rows_to_fetch,
        **parameters,
    )
    transfers = [_transfer_of(row) for row in rows]
    return pager.page(transfers, lambda transfer: (transfer.created_at, transfer.id))


def _transfer_of(row: Row) -> Transfer:
    entry_ids = [row[column] for column in _ENTRY_COLUMNS]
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
