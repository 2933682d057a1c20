"""What the simulated provider does with a payment. It shares no code with the adapter."""

import secrets
from typing import Any, Literal

from msgspec import Struct, field

Shown = dict[str, Any]
Incident = Literal[
    "captured",
    "expired",
    "refunded",
    "refund_succeeded",
    "refund_failed",
    "dispute_opened",
    "dispute_won",
    "dispute_lost",
]

METHODS = (
    "pm_ok",
    "pm_declined",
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


class Rejected(Exception):
    def __init__(self, code: str, status: int = 400, type: str = "invalid_request_error") -> None:
        super().__init__(code)
        self.status = status
        self.error: Shown = {"type": type, "code": code, "message": code.replace("_", " ")}


class Transaction(Struct):
    id: str
    category: str
    source_id: str
    refund_id: str | None
    gross: int
    fee: int


class Refund(Struct):
    id: str
    amount: int
    status: str
    metadata: dict[str, str]


class Dispute(Struct):
    id: str
    amount: int
    status: str


class Intent(Struct):
    id: str
    amount: int
    currency: str
    method: str
    metadata: dict[str, str]
    status: str = "requires_capture"
    received: int = 0
    cancellation_reason: str | None = None
    refunds: list[Refund] = []
    dispute: Dispute | None = None
    transactions: list[Transaction] = []
    unsent: list[Shown] = field(default_factory=list)  # Events, until it is saved.


def intent_id_of(id: str) -> str:
    """All that belongs to a payment has its id in its own."""
    return "pi_sandbox_" + id.partition("_sandbox_")[2].partition("_")[0]


def create(amount: int, currency: str, method: str, metadata: dict[str, str]) -> Intent:
    if method not in METHODS:
        raise Rejected("resource_missing")
    intent = Intent(f"pi_sandbox_{secrets.token_hex(8)}", amount, currency, method, metadata)
    event = "amount_capturable_updated"
    if method == "pm_declined":
        intent.status, event = "requires_payment_method", "payment_failed"
    elif method == "pm_needs_customer":
        intent.status = event = "requires_action"
    _tell(intent, f"payment_intent.{event}", shown_intent(intent))
    return intent


def capture(intent: Intent, amount: int | None) -> None:
    if intent.status != "requires_capture":
        raise Rejected("payment_intent_unexpected_state")
    if intent.method == "pm_capture_fails":
        raise Rejected("card_declined", 402, "card_error")
    if (amount := amount or intent.amount) > intent.amount:
        raise Rejected("amount_too_large")
    intent.status, intent.received = "succeeded", amount
    charge_id = intent.id.replace("pi_", "ch_", 1)
    _move(intent, "charge", charge_id, amount, fee=amount * _FEE_PERCENT // 100)
    _tell(intent, "payment_intent.succeeded", shown_intent(intent))


def cancel(intent: Intent, reason: str | None = None) -> None:
    if intent.status in ("succeeded", "canceled"):
        raise Rejected("payment_intent_unexpected_state")
    intent.status, intent.cancellation_reason = "canceled", reason
    _tell(intent, "payment_intent.canceled", shown_intent(intent))


def refund(intent: Intent, amount: int | None, metadata: dict[str, str]) -> Refund:
    if intent.status != "succeeded":
        raise Rejected("payment_intent_unexpected_state")
    if intent.method == "pm_refund_fails" or (intent.dispute and intent.dispute.status != "won"):
        raise Rejected("charge_not_refundable")
    if not 0 < (amount := amount or _left(intent)) <= _left(intent):
        raise Rejected("amount_too_large")
    made = Refund(_id(intent, "re", len(intent.refunds)), amount, "pending", metadata)
    intent.refunds.append(made)
    if intent.method != "pm_refund_pending":
        _pay(intent, made)
    _tell(intent, "refund.created", shown_refund(intent, made))
    return made


def happen(intent: Intent, incident: Incident, amount: int | None) -> None:
    """What a person at the provider, a bank or a customer does, with no call from the ledger."""
    match incident:
        case "captured":
            capture(intent, amount)
        case "expired":
            cancel(intent, "automatic")
        case "refunded":
            refund(intent, amount, {})
        case "refund_succeeded":
            last = _last_refund(intent, "pending")
            _pay(intent, last)
            _tell(intent, "refund.updated", shown_refund(intent, last))
        case "refund_failed":
            last = _last_refund(intent, "pending", "succeeded")
            if last.status == "succeeded":
                _move(intent, "refund_failure", last.id, last.amount, refund=last)
            last.status = "failed"
            _tell(intent, "refund.failed", shown_refund(intent, last))
        case "dispute_opened":
            _open_dispute(intent, amount or _left(intent))
        case _:
            _close_dispute(intent, incident.removeprefix("dispute_"))


def shown_intent(intent: Intent) -> Shown:
    is_declined = intent.status == "requires_payment_method"
    return {
        "id": intent.id,
        "object": "payment_intent",
        "livemode": False,
        "status": intent.status,
        "amount": intent.amount,
        "amount_received": intent.received,
        "currency": intent.currency,
        "metadata": intent.metadata,
        "cancellation_reason": intent.cancellation_reason,
        "last_payment_error": {"code": "card_declined"} if is_declined else None,
    }


def shown_refund(intent: Intent, refund: Refund) -> Shown:
    moves = {it.category: it.id for it in intent.transactions if it.source_id == refund.id}
    return {
        "id": refund.id,
        "object": "refund",
        "status": refund.status,
        "amount": refund.amount,
        "currency": intent.currency,
        "payment_intent": intent.id,
        "metadata": refund.metadata,
        "failure_reason": "expired_or_canceled_card" if refund.status == "failed" else None,
        "failure_balance_transaction": moves.get("refund_failure"),
    }


def shown_dispute(intent: Intent, dispute: Dispute) -> Shown:
    return {
        "id": dispute.id,
        "object": "dispute",
        "status": dispute.status,
        "reason": "fraudulent",
        "amount": dispute.amount,
        "currency": intent.currency,
        "payment_intent": intent.id,
        "balance_transactions": [
            {"id": it.id, "amount": it.gross, "fee": it.fee, "currency": intent.currency}
            for it in intent.transactions
            if it.source_id == dispute.id
        ],
    }


def _open_dispute(intent: Intent, amount: int) -> None:
    if intent.dispute or not 0 < amount <= intent.received:
        raise Rejected("charge_not_disputable")
    dispute = intent.dispute = Dispute(_id(intent, "du", 0), amount, "needs_response")
    _tell(intent, "charge.dispute.created", shown_dispute(intent, dispute))
    _move(intent, "dispute", dispute.id, -amount, fee=_DISPUTE_FEE)
    _tell(intent, "charge.dispute.funds_withdrawn", shown_dispute(intent, dispute))


def _close_dispute(intent: Intent, status: str) -> None:
    if not (dispute := intent.dispute) or dispute.status != "needs_response":
        raise Rejected("no_open_dispute")
    dispute.status = status
    _tell(intent, "charge.dispute.closed", shown_dispute(intent, dispute))
    if status == "won":
        _move(intent, "dispute_reversal", dispute.id, dispute.amount)
        _tell(intent, "charge.dispute.funds_reinstated", shown_dispute(intent, dispute))


def _left(intent: Intent) -> int:
    return intent.received - sum(it.amount for it in intent.refunds if it.status != "failed")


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


def _tell(intent: Intent, type: str, shown: Shown) -> None:
    id = f"evt_sandbox_{secrets.token_hex(8)}"
    intent.unsent.append({"id": id, "object": "event", "type": type, "data": {"object": shown}})


def _id(intent: Intent, prefix: str, number: int) -> str:
    return f"{intent.id.replace('pi_', f'{prefix}_', 1)}_{number}"
