"""Simulates what a provider does with a payment. It shares no code with the adapter."""

import secrets
import time
from fractions import Fraction
from typing import Any, Literal

from msgspec import Struct, field

Json = dict[str, Any]
Incident = Literal[
    "captured",
    "expired",
    "refunded",
    "refund_succeeded",
    "refund_failed",
    "dispute_opened",
    "dispute_won",
    "dispute_lost",
    "webhooks_lost",
]

METHODS = (
    "pm_ok",
    "pm_declined",
    "pm_insufficient_funds",
    "pm_converted",
    "pm_lost_reply",
    "pm_capture_fails",
    "pm_needs_customer",
    "pm_refund_fails",
    "pm_refund_pending",
    "pm_flaky",
    "pm_server_error",
    "pm_never_answers",
)
_FEE_PERCENT = 2
_DISPUTE_FEE = 1500
_DECLINES = {
    "pm_declined": ("generic_decline", "Your card was declined."),
    "pm_insufficient_funds": ("insufficient_funds", "Your card has insufficient funds."),
}
# For `pm_converted`, the merchant's balance is in another currency than the payment.
_BALANCE_CURRENCY, _RATE = "usd", Fraction(11, 10)


class Rejected(Exception):
    """An error, as Stripe would answer with it."""

    def __init__(
        self, code: str, status: int = 400, type: str = "invalid_request_error", **more: str
    ) -> None:
        super().__init__(code)
        self.status = status
        self.error: Json = {"type": type, "code": code, "message": code.replace("_", " "), **more}


def now() -> int:
    """Return the provider's time, in seconds. It is real time, whatever the ledger's clock says."""
    return int(time.time())


class Transaction(Struct):
    """A movement of the merchant's balance at the provider."""

    id: str
    category: str
    source_id: str
    refund_id: str | None
    gross: int
    fee: int


class Refund(Struct):
    """A refund of a payment intent."""

    id: str
    amount: int
    status: str
    metadata: dict[str, str]
    created: int = 0


class Dispute(Struct):
    """A dispute of a payment intent."""

    id: str
    amount: int
    status: str
    created: int = 0


class Intent(Struct):
    """A payment intent, with all that has happened to it. It is a stored format."""

    id: str
    amount: int
    currency: str
    method: str
    metadata: dict[str, str]
    created: int = 0
    status: str = "requires_capture"
    received: int = 0
    cancellation_reason: str | None = None
    refunds: list[Refund] = []
    dispute: Dispute | None = None
    transactions: list[Transaction] = []
    unsent: list[Json] = field(default_factory=list)  # Events, until it is saved.


def intent_id_of(id: str) -> str:
    """Return the intent that an object belongs to, which is a part of the object's own id."""
    return "pi_sandbox_" + id.partition("_sandbox_")[2].partition("_")[0]


def create(amount: int, currency: str, method: str, metadata: dict[str, str]) -> Intent:
    """Make and confirm an intent. Its payment method chooses the outcome."""
    if method not in METHODS:
        raise Rejected("resource_missing", message=f"No such PaymentMethod: '{method}'")
    intent = Intent(f"pi_sandbox_{secrets.token_hex(8)}", amount, currency, method, metadata, now())
    event = "amount_capturable_updated"
    if method in _DECLINES:
        intent.status, event = "requires_payment_method", "payment_failed"
    elif method == "pm_needs_customer":
        intent.status = event = "requires_action"
    _emit(intent, f"payment_intent.{event}", intent_json(intent))
    return intent


def decline(method: str = "pm_declined") -> Rejected:
    """Return the error of a declined card."""
    decline_code, message = _DECLINES[method]
    return Rejected("card_declined", 402, "card_error", decline_code=decline_code, message=message)


def capture(intent: Intent, amount: int | None, metadata: dict[str, str]) -> None:
    """Capture an intent, by default in full."""
    if intent.status != "requires_capture":
        raise Rejected("payment_intent_unexpected_state")
    if intent.method == "pm_capture_fails":
        raise decline()
    if (amount := amount or intent.amount) > intent.amount:
        raise Rejected("amount_too_large")
    intent.status, intent.received = "succeeded", amount
    intent.metadata = intent.metadata | metadata
    charge_id = intent.id.replace("pi_", "ch_", 1)
    _move(intent, "charge", charge_id, amount, fee=amount * _FEE_PERCENT // 100)
    _emit(intent, "payment_intent.succeeded", intent_json(intent))


def cancel(intent: Intent, reason: str | None = None) -> None:
    """Cancel an intent that has not ended."""
    if intent.status in ("succeeded", "canceled"):
        raise Rejected("payment_intent_unexpected_state")
    intent.status, intent.cancellation_reason = "canceled", reason
    _emit(intent, "payment_intent.canceled", intent_json(intent))


def refund(intent: Intent, amount: int | None, metadata: dict[str, str]) -> Refund:
    """Refund an intent, by default all that is left."""
    if intent.status != "succeeded":
        raise Rejected("payment_intent_unexpected_state")
    if intent.method == "pm_refund_fails" or (intent.dispute and intent.dispute.status != "won"):
        raise Rejected("charge_not_refundable")
    if not 0 < (amount := amount or _left(intent)) <= _left(intent):
        raise Rejected("amount_too_large")
    made = Refund(_id(intent, "re", len(intent.refunds)), amount, "pending", metadata, now())
    intent.refunds.append(made)
    if intent.method != "pm_refund_pending":
        _pay(intent, made)
    _emit(intent, "refund.created", refund_json(intent, made))
    return made


def cause(intent: Intent, incident: Incident, amount: int | None) -> None:
    """Do what a person at the provider, a bank or a customer does, with no call from the ledger."""
    match incident:
        case "captured":
            capture(intent, amount, {})
        case "expired":
            cancel(intent, "automatic")
        case "refunded":
            refund(intent, amount, {})
        case "refund_succeeded":
            last = _last_refund(intent, "pending")
            _pay(intent, last)
            _emit(intent, "refund.updated", refund_json(intent, last))
        case "refund_failed":
            last = _last_refund(intent, "pending", "succeeded")
            if last.status == "succeeded":
                _move(intent, "refund_failure", last.id, last.amount, refund=last)
            last.status = "failed"
            _emit(intent, "refund.failed", refund_json(intent, last))
        case "dispute_opened":
            _open_dispute(intent, amount or _left(intent))
        case "dispute_won" | "dispute_lost":
            _close_dispute(intent, incident.removeprefix("dispute_"), amount)


def intent_json(intent: Intent) -> Json:
    """Return an intent as Stripe shows it."""
    error = None
    if intent.status == "requires_payment_method":
        error = decline(intent.method).error | {"payment_method": {"id": intent.method}}
    return {
        "id": intent.id,
        "object": "payment_intent",
        "created": intent.created,
        "livemode": False,
        "status": intent.status,
        "amount": intent.amount,
        "amount_received": intent.received,
        "currency": intent.currency,
        "metadata": intent.metadata,
        "cancellation_reason": intent.cancellation_reason,
        "payment_method": None if error else intent.method,
        "last_payment_error": error,
    }


def refund_json(intent: Intent, refund: Refund) -> Json:
    """Return a refund as Stripe shows it."""
    moves = {
        moved.category: moved.id for moved in intent.transactions if moved.source_id == refund.id
    }
    return {
        "id": refund.id,
        "object": "refund",
        "created": refund.created or intent.created,
        "status": refund.status,
        "amount": refund.amount,
        "currency": intent.currency,
        "payment_intent": intent.id,
        "metadata": refund.metadata,
        "failure_reason": "expired_or_canceled_card" if refund.status == "failed" else None,
        "failure_balance_transaction": moves.get("refund_failure"),
    }


def dispute_json(intent: Intent, dispute: Dispute) -> Json:
    """Return a dispute as Stripe shows it."""
    return {
        "id": dispute.id,
        "object": "dispute",
        "created": dispute.created or intent.created,
        "status": dispute.status,
        "reason": "fraudulent",
        "amount": dispute.amount,
        "currency": intent.currency,
        "payment_intent": intent.id,
        "balance_transactions": [
            _transaction_json(intent, moved)
            for moved in intent.transactions
            if moved.source_id == dispute.id
        ],
    }


def _transaction_json(intent: Intent, moved: Transaction) -> Json:
    shown = {"id": moved.id, "object": "balance_transaction", "fee": moved.fee}
    if intent.method != "pm_converted" or intent.currency == _BALANCE_CURRENCY:
        return shown | {"amount": moved.gross, "currency": intent.currency, "exchange_rate": None}
    converted = {"amount": round(moved.gross * _RATE), "currency": _BALANCE_CURRENCY}
    return shown | converted | {"exchange_rate": float(_RATE)}


def _open_dispute(intent: Intent, amount: int) -> None:
    if intent.dispute or not 0 < amount <= intent.received:
        raise Rejected("charge_not_disputable")
    dispute = intent.dispute = Dispute(_id(intent, "du", 0), amount, "needs_response", now())
    _emit(intent, "charge.dispute.created", dispute_json(intent, dispute))
    _move(intent, "dispute", dispute.id, -amount, fee=_DISPUTE_FEE)
    _emit(intent, "charge.dispute.funds_withdrawn", dispute_json(intent, dispute))


def _close_dispute(intent: Intent, status: str, reinstated: int | None) -> None:
    if not (dispute := intent.dispute) or dispute.status != "needs_response":
        raise Rejected("no_open_dispute")
    if reinstated is None:
        # Even a lost dispute gives back the part of it that had been refunded already.
        reinstated = dispute.amount - (0 if status == "won" else min(_left(intent), dispute.amount))
    if reinstated > dispute.amount:
        raise Rejected("amount_too_large")
    dispute.status = status
    _emit(intent, "charge.dispute.closed", dispute_json(intent, dispute))
    if reinstated:
        _move(intent, "dispute_reversal", dispute.id, reinstated)
        _emit(intent, "charge.dispute.funds_reinstated", dispute_json(intent, dispute))


def _left(intent: Intent) -> int:
    return intent.received - sum(made.amount for made in intent.refunds if made.status != "failed")


def _last_refund(intent: Intent, *statuses: str) -> Refund:
    for refund in reversed(intent.refunds):
        if refund.status in statuses:
            return refund
    raise Rejected("no_such_refund")


def _pay(intent: Intent, refund: Refund) -> None:
    refund.status = "succeeded"
    _move(intent, "refund", refund.id, -refund.amount, refund=refund)


def _move(
    intent: Intent,
    category: str,
    source_id: str,
    gross: int,
    *,
    fee: int = 0,
    refund: Refund | None = None,
) -> None:
    id = _id(intent, "txn", len(intent.transactions))
    refund_id = refund.metadata.get("bahi_refund_id") if refund else None
    intent.transactions.append(Transaction(id, category, source_id, refund_id, gross, fee))


def _emit(intent: Intent, type: str, shown: Json) -> None:
    id = f"evt_sandbox_{secrets.token_hex(8)}"
    event = {"id": id, "object": "event", "type": type, "created": now()}
    intent.unsent.append(event | {"data": {"object": shown}})


def _id(intent: Intent, prefix: str, number: int) -> str:
    return f"{intent.id.replace('pi_', f'{prefix}_', 1)}_{number}"
