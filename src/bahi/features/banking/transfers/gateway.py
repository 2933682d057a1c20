"""Serves the gateway, which is the program that speaks to a payment network."""

import asyncio
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from bahi.domain.access.callers import (
    Caller,
    require_role_everywhere,
    require_template,
)
from bahi.domain.errors import Code, Refusal
from bahi.domain.money import Amount
from bahi.features.banking import settings
from bahi.features.banking.settings import Bank
from bahi.features.banking.transfers import orders
from bahi.features.banking.transfers.orders import NewRow
from bahi.ledger import Books
from bahi.ledger.read import balances
from bahi.ledger.rows import derived_id, fetch, record_of, write
from bahi.storage.postgres import queries
from bahi.telemetry.gauges import LeasedGauge
from bahi.workflow import requests

SQL = queries.load(__file__)

UNANSWERED_SECONDS = LeasedGauge(
    "bahi_unanswered_transfer_seconds",
    "For how long the oldest transfer has been at its network with no outcome",
    ["rail"],
)
UNCOLLECTED_SECONDS = LeasedGauge(
    "bahi_uncollected_transfer_seconds",
    "For how long the oldest payment or enquiry has been due at the gateway",
    ["rail"],
)


class RailPayment(Struct, frozen=True):
    """An outward payment, as the gateway sends it or asks about it."""

    id: str
    payer: str = field(name="from")
    payee: str = field(name="to")
    amount: Amount
    currency: str
    bank: str
    name: str | None
    reference: str | None
    batch: str | None
    returns: str | None


class Collection(Struct, frozen=True):
    """The payments that a gateway is to send, and those that it is to ask about."""

    payments: list[RailPayment]
    enquiries: list[RailPayment]


class Inward(Struct, frozen=True):
    """A payment from another bank, under the network's id."""

    id: str
    payer: str
    payee: str
    amount: int
    bank: str
    name: str | None = None
    reference: str | None = None


class Receipt(Struct, frozen=True):
    """What the ledger made of one item of a gateway's report."""

    id: str
    result: Literal["recorded", "repeated", "conflict", "unknown"]
    detail: str | None = None
    transfer_id: str | None = None


class RailPosition(Struct, frozen=True):
    """A rail's transfers in flight, beside the balances of its accounts."""

    name: str
    currency: str
    transfers_in_flight: int
    in_flight: Amount
    suspense: Amount
    unapplied: Amount
    oldest_at: datetime | None


async def collect(
    books: Books, caller: Caller, name: str, key: str, limit: int, *, early: bool = False
) -> Collection:
    """Hand out each due payment once. The same key gives again those that have no answer yet."""
    rail = (await admit(books, caller, name)).rail(name)
    which = {"rail": name, "principal": caller.principal, "collection": f"{caller.principal} {key}"}
    patience = timedelta(seconds=rail.enquire_after)
    await write(books, SQL["collect"], **which, limit=limit, early=early, patience=patience)
    rows = await fetch(books, SQL["collected"], **which)

    def handed_out_as(kind: str) -> list[RailPayment]:
        chosen = [row for row in rows if row["collected_as"] == kind]
        return [record_of(row, RailPayment) for row in chosen]

    return Collection(handed_out_as("payment"), handed_out_as("enquiry"))


async def receive(
    books: Books, caller: Caller, name: str, payments: Sequence[Inward]
) -> list[Receipt]:
    """Store each inward payment once, by the network's id. A worker credits it or sends it back."""
    bank = await admit(books, caller, name)
    rows = await asyncio.gather(
        *(_inward_row(books, bank, caller, name, payment) for payment in payments)
    )
    sent_back = await orders.already_sent_back(books, name, [row.id for row in rows])
    rows = [_as_sent_back(row) if row.id in sent_back else row for row in rows]
    new = await orders.add(books, rows)
    stored = await fetch(books, SQL["inward"], rail=name, ids=[payment.id for payment in payments])
    known = {row["network_id"]: row for row in stored}

    def receipt(payment: Inward, row: NewRow) -> Receipt:
        first = known[payment.id]
        if any(
            first[term] != getattr(payment, term) for term in ("amount", "payee", "payer", "bank")
        ):
            return Receipt(payment.id, "conflict", "another payment had this id", first["id"])
        is_new = row.id in new
        new.discard(row.id)  # A second copy in this call has the same id.
        return Receipt(payment.id, "recorded" if is_new else "repeated", None, first["id"])

    return [receipt(payment, row) for payment, row in zip(payments, rows, strict=True)]


async def positions(books: Books, caller: Caller) -> list[RailPosition]:
    """Return the position of each rail."""
    found = []
    for name, rail in (await settings.read(books, caller)).rails.items():
        [row] = await books.bulk.query(SQL["in_flight"], suspense=rail.suspense, at=None)
        suspense = await balances.get_balance(books, caller, rail.suspense, balances.NOW)
        unapplied = await balances.get_balance(books, caller, rail.unapplied, balances.NOW)
        figures = row["count"], row["amount"], suspense.posted, unapplied.posted
        found.append(RailPosition(name, rail.currency, *figures, row["oldest_at"]))
    return found


async def measure_rails(books: Books) -> None:
    """Set the gauges of how long each rail's transfers have waited."""
    rails = (await settings.get(books)).rails
    waits = {rail: await fetch(books, SQL["waits"], rail=rail) for rail in rails}
    for gauge in (UNANSWERED_SECONDS, UNCOLLECTED_SECONDS):
        gauge.clear()  # A rail may have gone.
    for rail, [(unanswered, uncollected)] in waits.items():
        UNANSWERED_SECONDS.set(unanswered.total_seconds(), rail)
        UNCOLLECTED_SECONDS.set(uncollected.total_seconds(), rail)


async def admit(books: Books, caller: Caller, name: str) -> Bank:
    """Require that the caller may act as this rail's gateway. Return the bank's settings."""
    require_role_everywhere(caller, "service", "acting as a gateway")
    require_template(caller, None)
    await requests.check_four_eyes(books, caller)
    bank = await settings.get(books)
    bank.rail(name)
    return bank


async def _inward_row(
    books: Books, bank: Bank, caller: Caller, name: str, payment: Inward
) -> NewRow:
    rail = bank.rail(name)
    fields = asdict(payment)
    row = NewRow(
        id=derived_id(books, "tr", "inward", name, payment.id),
        network_id=fields.pop("id"),
        **fields,
        direction="inward",
        rail=name,
        currency=rail.currency,
        created_by=caller.principal,
    )
    # This is judged once, here. An account that is opened later must not be credited as well.
    try:
        await orders.check_deposit(books, bank, payment.payee, rail.currency)
    except Refusal as refusal:
        row = replace(row, refusal=refusal.code, reason=refusal.detail)
    return orders.on_rail(row, rail)


def _as_sent_back(row: NewRow) -> NewRow:
    """Refuse a payment whose money has gone back, even if its account would take it now."""
    return replace(row, refusal=Code.ALREADY_SENT, reason="the network has already sent it back")
