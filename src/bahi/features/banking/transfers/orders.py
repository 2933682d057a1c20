"""Checks what a customer orders, and stores the row with which any transfer begins."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct, field

from bahi.domain.errors import Code, Refusal, invalid, with_amounts
from bahi.domain.money import Amount
from bahi.features.banking.settings import Bank, Rail
from bahi.ledger import Books
from bahi.ledger.read import chart
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres import queries
from bahi.workflow import bookings

SQL = queries.load(__file__, "transfers")

RETURN_SUFFIX = "_return"  # After an inward payment's id, for the transfer that sends it back.

Direction = Literal["internal", "outward", "inward"]


class Order(Struct, frozen=True):
    """A customer's order to pay an account in the bank, or a number at another bank."""

    payer: str = field(name="from")
    payee: str = field(name="to")
    amount: Amount
    currency: str
    rail: str | None = None
    bank: str | None = None
    name: str | None = None
    reference: str | None = None

    @property
    def accounts(self) -> list[str]:
        """Those of its parties that are in the ledger."""
        return [self.payer] if self.rail else [self.payer, self.payee]


class NewRow(Struct, frozen=True, kw_only=True):
    """The columns of `transfers` that are known when a transfer begins."""

    id: str
    direction: Direction
    currency: str
    amount: int
    payer: str
    payee: str
    created_by: str
    rail: str | None = None
    bank: str | None = None
    name: str | None = None
    reference: str | None = None
    charges: dict[str, int] = {}
    suspense: str | None = None
    settlement: str | None = None
    unapplied: str | None = None
    to_screen: bool = False
    network_id: str | None = None
    returns: str | None = None
    schedule_id: str | None = None
    effective_at: datetime | None = None
    refusal: Code | None = None
    reason: str | None = None
    retries: int = 0


async def check(books: Books, bank: Bank, order: Order) -> None:
    """Refuse an order that cannot be made. Funds and limits are left to the writer."""
    check_rail(bank, order)
    if not order.rail and order.payer == order.payee:
        raise invalid("from and to must be different accounts")
    for name in order.accounts:
        await check_deposit(books, bank, name, order.currency)


def check_rail(bank: Bank, order: Order) -> None:
    """Refuse an order whose currency or amount its rail does not carry."""
    if not order.rail:
        return
    rail = bank.rail(order.rail, Code.INVALID_REQUEST)
    if rail.currency != order.currency:
        detail = f"{order.rail} carries {rail.currency}, and not {order.currency}"
        raise Refusal(Code.CURRENCY_MISMATCH, detail)
    if order.amount < rail.minimum:
        raise with_amounts(
            Code.INVALID_REQUEST,
            "{rail} carries at least {limit}",
            rail.currency,
            field="amount",
            amount=order.amount,
            limit=rail.minimum,
            rail=order.rail,
        )
    if rail.maximum is not None and order.amount > rail.maximum:
        raise with_amounts(
            Code.INVALID_REQUEST,
            "{rail} carries at most {limit}",
            rail.currency,
            field="amount",
            amount=order.amount,
            limit=rail.maximum,
            rail=order.rail,
        )


async def check_deposit(books: Books, bank: Bank, name: str, currency: str) -> None:
    """Refuse a name that is no customer's account. Open none, since it may be mistyped."""
    terms = bookings.terms_in(await chart.find_buckets(books, name), name, currency)
    if terms.type != "liability" or terms.shared or not bank.offers(name, currency):
        raise invalid(
            f"{name} is not a customer's account of one of the bank's products", account=name
        )


def row_of(bank: Bank, order: Order, id: str, by: str) -> NewRow:
    """Return the first row of an ordered transfer."""
    rail = bank.rail(order.rail, Code.CONDITION_FAILED) if order.rail else None
    row = NewRow(
        id=id,
        direction="outward" if order.rail else "internal",
        charges=rail.charges if rail else {},
        to_screen=bank.fraud_check,
        created_by=by,
        **msgspec.structs.asdict(order),
    )
    return on_rail(row, rail) if rail else row


def on_rail(row: NewRow, rail: Rail) -> NewRow:
    """Return the row with its rail's accounts."""
    return msgspec.structs.replace(
        row, suspense=rail.suspense, settlement=rail.settlement, unapplied=rail.unapplied
    )


async def add(books: Books, rows: Sequence[NewRow]) -> set[str]:
    """Store transfers for a worker to take up. Return the ids of those that are new."""
    added = await write(books, SQL["add"], rows=msgspec.json.encode(rows).decode())
    return {id for [id] in added}


async def already_sent_back(books: Books, rail: str, inward_ids: Sequence[str]) -> set[str]:
    """Return the inward payments whose return the network settled before a restore."""
    ids = [id + RETURN_SUFFIX for id in inward_ids]
    settled = await fetch(books, SQL["settled_early"], rail=rail, ids=ids)
    return {id.removesuffix(RETURN_SUFFIX) for [id] in settled}
