"""Payments"""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from bahi.api import views
from bahi.api.decoding import (
    Amount,
    CurrencyCode,
    Label,
    Name,
    PageQuery,
    Strict,
    optional_text,
    positive_amount,
    unsigned_amount,
)
from bahi.api.routing import Call, Routes
from bahi.api.writes import answered
from bahi.domain.accounts import parse_name
from bahi.domain.errors import invalid_field
from bahi.domain.money import parse_currency
from bahi.domain.text import parse_text
from bahi.features.payments import records
from bahi.features.payments.charges import charges
from bahi.features.payments.providers.providers import Providers
from bahi.features.payments.records import PaymentState, Search
from bahi.features.payments.views import Payment, payment_of, refund_of
from bahi.ledger import Page
from bahi.ledger.rows import record_of
from bahi.workflow import adjustments, steps

routes = Routes()


class NewPayment(Strict, kw_only=True):
    """A payment to make."""

    amount: Amount
    currency: CurrencyCode
    to: Annotated[Name, Meta(description="It receives `amount` less `fee`")]
    fee: Amount = 0
    payment_method: Annotated[Label, Meta(description="The provider's id of it")]
    capture: Literal["automatic", "manual"] = "automatic"
    provider: Annotated[Label | None, Meta(description="Needed if there are several")] = None
    customer: Annotated[Label | None, Meta(description="The provider's id of them")] = None
    reference: Annotated[Label | None, Meta(description="Your own, such as an order's")] = None


class PaymentPart(Strict, kw_only=True):
    """How much of a payment to capture or refund."""

    amount: Annotated[Amount | None, Meta(description="Default: all that is left")] = None
    fee: Annotated[Amount | None, Meta(description="Our fee in it. Default: pro rata")] = None

    def parsed(self) -> tuple[int | None, int | None]:
        """Return the amount and the fee."""
        return (
            None if self.amount is None else positive_amount(self.amount, "amount"),
            None if self.fee is None else unsigned_amount(self.fee, "fee"),
        )


class SearchQuery(PageQuery, kw_only=True):
    """The filters that lists of payments and of refunds share."""

    to: Name | None = None
    reference: Annotated[Label | None, Meta(description="The payment's")] = None
    stuck: Annotated[bool, Meta(description="Only those that wait for an operator")] = False

    def search(self, state: str | None) -> Search:
        """Return these filters with a state."""
        return Search(state, self.to and parse_name(self.to, "to"), self.reference, self.stuck)


class PaymentsQuery(SearchQuery, kw_only=True):
    """The filters of a list of payments."""

    state: PaymentState | None = None


@routes.add("POST", "/v1/payments", key="required")
async def create_payment(call: Call, body: NewPayment) -> Payment:
    """Charge a payment method. It answers once the payment is stored, whatever its state."""
    amount, fee = positive_amount(body.amount, "amount"), unsigned_amount(body.fee, "fee")
    if fee > amount:
        raise invalid_field("fee", "must not be more than amount")
    asked = charges.NewPayment(
        amount=amount,
        currency=parse_currency(body.currency, "currency"),
        payee=parse_name(body.to, "to"),
        fee=fee,
        payment_method=parse_text(body.payment_method, "payment_method"),
        is_manual=body.capture == "manual",
        provider=optional_text(body.provider, "provider"),
        customer=optional_text(body.customer, "customer"),
        reference=optional_text(body.reference, "reference"),
    )
    answer = charges.create(call.books, call.use(Providers), call.caller, call.key, asked)
    return payment_of(await answered(call, answer))


@routes.add("GET", "/v1/payments")
async def list_payments(call: Call, query: PaymentsQuery) -> Page[Payment]:
    """List payments, newest first."""
    search = query.search(query.state)
    page = await records.find(call.books, call.caller, records.Payment, search, query.paging)
    return views.page_of(page, payment_of)


@routes.add("GET", "/v1/payments/{id}")
async def get_payment(call: Call, id: str) -> Payment:
    """Read a payment, with its refunds, its disputes and its history."""
    row = await records.payment_row(call.books, call.caller, id)
    payment, history = record_of(row, records.Payment), steps.history_of(row)
    refunds = await records.refunds_of(call.books, id)
    disputes = await records.disputes_of(call.books, id)
    entry_ids = [payment.hold_id, payment.entry_id, *(refund.entry_id for refund in refunds)]
    references = [id, *(dispute.id for dispute in disputes)]
    history = await adjustments.added_to(history, call.books, call.caller, entry_ids, references)
    return replace(
        payment_of(payment),
        refunded=views.shown(
            sum(refund.amount for refund in refunds if refund.state == "succeeded")
        ),
        refunds=[refund_of(refund) for refund in refunds],
        disputes=views.shown(disputes),
        history=history,
    )


@routes.add("POST", "/v1/payments/{id}/capture", key="required")
async def capture_payment(call: Call, id: str, body: PaymentPart) -> Payment:
    """Capture an authorised payment, once, in full or in part. The rest is let go."""
    asked = charges.CapturePayment(id, *body.parsed())
    answer = charges.end(call.books, call.use(Providers), call.caller, call.key, asked)
    return payment_of(await answered(call, answer))


@routes.add("POST", "/v1/payments/{id}/cancel", key="required")
async def cancel_payment(call: Call, id: str) -> Payment:
    """Let go of an authorised payment."""
    asked = charges.CancelPayment(id)
    answer = charges.end(call.books, call.use(Providers), call.caller, call.key, asked)
    return payment_of(await answered(call, answer))
