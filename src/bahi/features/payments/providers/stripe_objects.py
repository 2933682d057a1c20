"""Translates Stripe's objects into the records of `interface.py`."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from bahi.features.payments.providers.interface import (
    Charge,
    Chargeback,
    Failure,
    Message,
    Repayment,
    Sighting,
    Subject,
)
from bahi.features.payments.records import DisputeState
from bahi.ledger.rows import new_id

Shape = TypeVar("Shape")

# What we keep in its metadata.
PAYMENT_ID, REFUND_ID, TERMS, FEE = "bahi_payment_id", "bahi_refund_id", "bahi_terms", "bahi_fee"

# Anybody who has the dashboard can edit metadata, so a value of another form is passed over.
_FORMS = {
    PAYMENT_ID: re.compile(r"pay_[0-9a-f]{23}"),
    REFUND_ID: re.compile(r"rf_[0-9a-f]{23}"),
    TERMS: re.compile(r"[0-9a-z_/]{1,100}"),
    FEE: re.compile(r"[0-9]{1,36}"),
}
_SECRET = re.compile(r"\b[rs]k_[\w*]+")
_MAX_MESSAGE_CHARACTERS = 500
_SUBJECTS: dict[str, Subject] = {
    "payment_intent": "payment",
    "refund": "refund",
    "dispute": "dispute",
}
_DISPUTE_ENDINGS: dict[str, DisputeState] = {
    "won": "won",
    "lost": "lost",
    "warning_closed": "closed",
    "prevented": "closed",
}


class _PaymentMethod(Struct):
    id: str


class _Error(Struct):
    code: str | None = None
    decline_code: str | None = None
    message: str | None = None
    payment_method: _PaymentMethod | None = None


class Item(Struct, kw_only=True):
    """A payment intent, a refund or a dispute. An event may have it in any version of the API."""

    id: str = ""
    object: str = ""
    status: str | None = None
    created: int = 0
    amount: int = 0
    currency: str = ""
    metadata: dict[str, str] | None = None
    # Of a payment intent.
    amount_received: int | None = None
    payment_method: str | None = None
    last_payment_error: _Error | None = None
    cancellation_reason: str | None = None
    latest_charge: str | None = None
    # Of a refund or a dispute.
    payment_intent: str | None = None
    charge: str | None = None
    failure_reason: str | None = None
    failure_balance_transaction: str | None = None

    def ours(self, name: str) -> str | None:
        """Return a value that we put in the metadata, unless it is missing or malformed."""
        value = (self.metadata or {}).get(name, "")
        return value if _FORMS[name].fullmatch(value) else None

    @property
    def fee(self) -> int | None:
        """Our fee, as we told Stripe."""
        return int(fee) if (fee := self.ours(FEE)) else None


class Intent(Item, kw_only=True):
    """A payment intent, which is Stripe's name for a payment."""

    id: str
    status: str


class Refund(Item, kw_only=True):
    """A refund, as Stripe answers with it."""

    id: str
    amount: int


class _Transaction(Struct):
    """A movement of our balance, which may be kept in another currency than the payment's."""

    id: str
    amount: int
    currency: str
    created: int = 0
    exchange_rate: Decimal | None = None  # From the payment's minor units to the balance's.


class Dispute(Struct):
    """A dispute, with the movements of our balance that it caused."""

    id: str
    status: str
    reason: str
    amount: int
    currency: str
    payment_intent: str | None
    balance_transactions: list[_Transaction]
    charge: str | None = None
    created: int = 0


class Page(Struct, Generic[Shape]):
    """A page of one of Stripe's lists."""

    data: list[Shape]
    has_more: bool = False
    date: str | None = None  # The header of its answer.


class _EventData(Struct):
    object: dict[str, object]


class Event(Struct):
    """An event, from a webhook or from the list of events."""

    id: str
    data: _EventData


def failure(code: str, decline_code: str | None, message: str | None) -> Failure:
    """Return the cause of a failure, with any API key taken out of its message."""
    if message:
        message = _SECRET.sub("[API key]", message).replace("\0", "")[:_MAX_MESSAGE_CHARACTERS]
    return Failure(code, decline_code, message or None)


def charge(intent: Item) -> Charge:
    """Translate a payment intent."""
    bare = replace(_bare_charge(intent), reported_as=intent.latest_charge)
    if not (our_id := intent.ours(PAYMENT_ID)):
        return bare
    error, method, status = intent.last_payment_error, intent.payment_method, bare.status
    if error and error.payment_method:  # A decline takes the method off the intent.
        method = error.payment_method.id
    if intent.status == "requires_payment_method" and not error:  # It has not been tried yet.
        status = "processing"
    return replace(bare, sighting=_sighting(intent, our_id, intent.id, status, method))


def _bare_charge(intent: Item) -> Charge:
    match intent.status:
        case "requires_capture":
            return Charge(intent.id, "authorized")
        case "succeeded":
            return Charge(intent.id, "captured", intent.amount_received or 0)
        case "canceled" if intent.cancellation_reason in ("automatic", "expired"):
            return Charge(intent.id, "ended", why=Failure("authorization_expired"))
        case "canceled":
            return Charge(intent.id, "ended")
        case "requires_payment_method":
            error = intent.last_payment_error or _Error()
            why = failure(error.code or "declined", error.decline_code, error.message)
            return Charge(intent.id, "ended", why=why)
        case "requires_action" | "requires_confirmation":
            return Charge(intent.id, "needs_customer")
    return Charge(intent.id, "processing")


def repayment(refund: Item) -> Repayment:
    """Translate a refund."""
    return replace(_bare_repayment(refund), made_at=_created(refund), reported_as=refund.charge)


def _bare_repayment(refund: Item) -> Repayment:
    known = (refund.id, refund.payment_intent, refund.ours(REFUND_ID))
    if refund.status in ("failed", "canceled"):
        cause, came_back = (
            refund.failure_reason or refund.status,
            refund.failure_balance_transaction,
        )
        return Repayment(*known, "failed", refund.amount, refund.fee, cause, bool(came_back))
    is_done = refund.status == "succeeded"
    return Repayment(*known, "succeeded" if is_done else "pending", refund.amount, refund.fee)


def chargeback(dispute: Dispute) -> Chargeback:
    """Translate a dispute, with its movements in the payment's currency."""
    movements: dict[str, int] = {}
    withdrawal = None
    for moved in sorted(dispute.balance_transactions, key=lambda item: (item.created, item.amount)):
        withdrawal = moved if moved.amount < 0 else withdrawal
        amount = moved.amount
        if amount and moved.currency != dispute.currency:
            amount = _before_conversion(dispute, moved, withdrawal or moved)
            if amount > 0 and withdrawal:
                amount = min(amount, -sum(movements.values()))
        if amount:
            movements[moved.id] = amount
    state = _DISPUTE_ENDINGS.get(dispute.status, "open")
    return Chargeback(
        dispute.id,
        dispute.payment_intent,
        state,
        dispute.reason,
        dispute.amount,
        movements,
        _created(dispute),
        dispute.charge,
    )


def _before_conversion(dispute: Dispute, moved: _Transaction, withdrawal: _Transaction) -> int:
    """Return a movement in the payment's currency, at its own rate or else at the withdrawal's."""
    rate = Fraction(moved.exchange_rate or Fraction(abs(withdrawal.amount), dispute.amount))
    # Stripe rounds what it converts, so a movement of the whole may not divide back to it exactly.
    is_whole = abs(abs(moved.amount) - dispute.amount * rate) < 1
    size = dispute.amount if is_whole else round(abs(moved.amount) / rate)
    return size if moved.amount > 0 else -size


def event_message(event: Event) -> Message | None:
    """Return an event as a message, or None if it concerns nothing that can be ours."""
    subject = _SUBJECTS.get(str(event.data.object.get("object")))
    return subject and _message(event.id, subject, msgspec.convert(event.data.object, Item))


def listed_message(subject: Subject, item: Item) -> Message | None:
    """Return an item of a list as a message, or None if it cannot be ours."""
    message = _message(new_id("listed"), subject, item)
    return message and replace(message, dated=_created(item))


def _message(id: str, subject: Subject, item: Item) -> Message | None:
    if subject == "payment":
        seen = charge(item).sighting
        return Message(id, subject, item.id, item.id, seen.our_id, seen) if seen else None
    seen = None
    if subject == "refund" and item.payment_intent and (our_id := item.ours(REFUND_ID)):
        seen = _sighting(item, our_id, item.payment_intent, repayment(item).status)
    return Message(id, subject, item.id, item.payment_intent, sighting=seen)


def _sighting(
    item: Item, our_id: str, charge_id: str, status: str, payment_method: str | None = None
) -> Sighting:
    return Sighting(
        provider_id=item.id,
        our_id=our_id,
        charge_id=charge_id,
        status=status,
        currency=item.currency.upper(),
        amount=item.amount,
        fee=item.fee,
        payment_method=payment_method,
        terms=item.ours(TERMS),
        made_at=_created(item),
    )


def _created(item: Item | Dispute) -> datetime:
    return datetime.fromtimestamp(item.created, UTC)
