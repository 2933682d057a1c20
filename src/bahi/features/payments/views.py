"""Shows payments and refunds to callers, without the columns that only the sagas need."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct, convert
from msgspec.structs import asdict

from bahi.api import views
from bahi.domain.money import Amount
from bahi.features.payments import records
from bahi.features.payments.records import Dispute, PaymentState, RefundState
from bahi.workflow.steps import Note

StuckAt = Annotated[datetime | None, Meta(description="Since when it has waited for an operator")]
DeclineCode = Annotated[str | None, Meta(description="The card issuer's reason for a decline")]
FailureMessage = Annotated[str | None, Meta(description="The cause of its failure, in words")]
History = Annotated[list[Note] | None, Meta(description="Only when it is read by its id")]


class Refund(Struct, frozen=True, kw_only=True):
    """Money that is given back from a captured payment."""

    id: str
    payment_id: str
    state: RefundState
    failure: str | None
    decline_code: DeclineCode
    failure_message: FailureMessage
    currency: str
    amount: Amount
    fee: Annotated[Amount, Meta(description="The part that comes out of our fee")]
    provider_id: str | None
    hold_id: str | None
    entry_id: str | None
    created_at: datetime
    created_by: str
    stuck_at: StuckAt
    history: History = None


class Payment(Struct, frozen=True, kw_only=True):
    """A charge to a customer's payment method, made through a provider."""

    id: str
    state: PaymentState
    failure: Annotated[str | None, Meta(description="The provider's code, or the ledger's")]
    decline_code: DeclineCode
    failure_message: FailureMessage
    currency: str
    amount: Amount
    fee: Amount
    captured: Amount
    captured_fee: Amount
    to: str
    in_suspense: Annotated[bool, Meta(description="It was captured, and `to` would not take it")]
    available_at: Annotated[datetime | None, Meta(description="Until then, its money is pending")]
    reference: str | None
    payment_method: str
    provider: str
    provider_id: str | None
    hold_id: str | None
    entry_id: str | None
    created_at: datetime
    created_by: str
    stuck_at: StuckAt
    undo_entry_id: Annotated[str | None, Meta(description="It undid a wrongly settled capture")]
    refunded: Annotated[Amount | None, Meta(description="Only when it is read by its id")] = None
    refunds: list[Refund] | None = None
    disputes: list[Dispute] | None = None
    history: History = None


def payment_of(payment: records.Payment) -> Payment:
    """Return a payment as callers see it."""
    is_captured = payment.state == "captured"
    derived = {
        "captured": payment.capture_amount if is_captured else 0,
        "captured_fee": payment.capture_fee if is_captured else 0,
        "to": payment.payee,
        "reference": payment.order_reference,
    }
    return views.shown(convert(asdict(payment) | derived, Payment))


def refund_of(refund: records.Refund) -> Refund:
    """Return a refund as callers see it."""
    return views.shown(convert(asdict(refund), Refund))
