"""Payments"""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from bahi.api import views
from bahi.api.decoding import (
    Amount,
    CurrencyCode,
    Label,
    Name,
    PageQuery,
    Reason,
    Strict,
    optional_name,
    optional_text,
    positive_amount,
    unsigned_amount,
)
from bahi.api.routing import Call, Routes
from bahi.api.writes import answered
from bahi.domain.accounts import parse_name
from bahi.domain.errors import invalid_field
from bahi.domain.money import parse_currency
from bahi.domain.text import parse_key, parse_reason, parse_text
from bahi.features.payments import records
from bahi.features.payments.charges import charges, manual_decisions, sightings, unrecorded
from bahi.features.payments.charges.sightings import UnrecordedPayment
from bahi.features.payments.providers.providers import Providers
from bahi.features.payments.records import PaymentState, RefundState, Search
from bahi.features.payments.refunds import refunds as refunding
from bahi.features.payments.views import Payment, Refund, payment_of, refund_of
from bahi.ledger.rows import Record
from bahi.workflow import adjustments
from bahi.workflow.requests import Answer

routes = Routes()


class NewPayment(Strict, kw_only=True):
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
    amount: Annotated[Amount | None, Meta(description="Default: all that is left")] = None
    fee: Annotated[Amount | None, Meta(description="Our fee in it. Default: pro rata")] = None

    def parsed(self) -> tuple[int | None, int | None]:
        return (
            None if self.amount is None else positive_amount(self.amount, "amount"),
            None if self.fee is None else unsigned_amount(self.fee, "fee"),
        )


class Settling(Strict, kw_only=True):
    moved: Annotated[bool, Meta(description="Whether the provider took, or repaid, the money")]
    reason: Reason


class Adopting(Strict, kw_only=True):
    to: Annotated[Name | None, Meta(description="Needed unless it is recorded already")] = None
    fee: Amount = 0
    original_key: Annotated[
        Label | None, Meta(description="The idempotency key that it had, if that is known")
    ] = None


class DismissingPayment(Strict, kw_only=True):
    reason: Reason


class DismissedPayment(Struct):
    id: str
    reason: str


class _Query(PageQuery, kw_only=True):
    to: Name | None = None
    reference: Annotated[Label | None, Meta(description="The payment's")] = None
    stuck: Annotated[bool, Meta(description="Only those that wait for an operator")] = False

    def search(self, state: str | None) -> Search:
        return Search(state, self.to and parse_name(self.to, "to"), self.reference, self.stuck)


class PaymentsQuery(_Query, kw_only=True):
    state: PaymentState | None = None


class RefundsQuery(_Query, kw_only=True):
    state: RefundState | None = None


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
async def list_payments(call: Call, query: PaymentsQuery) -> views.Page[Payment]:
    """List payments, newest first."""
    search = query.search(query.state)
    page = await records.find(call.books, call.caller, records.Payment, search, query.paging)
    return views.page_of(page, payment_of)


@routes.add("GET", "/v1/unrecorded-payments")
async def list_unrecorded_payments(call: Call, query: PageQuery) -> views.Page[UnrecordedPayment]:
    """List the payments that a provider has and a restore has lost, oldest first."""
    page = await sightings.list_unrecorded(call.books, call.caller, query.paging)
    return views.page_of(page, views.shown)


@routes.add("POST", "/v1/unrecorded-payments/{id}/adopt", role="operator")
async def adopt_payment(call: Call, id: str, body: Adopting) -> Payment:
    """Book a lost payment as its provider has it, or say which key it or a lost refund had."""
    asked = unrecorded.Adoption(
        parse_text(id, "id"),
        optional_name(body.to, "to"),
        unsigned_amount(body.fee, "fee"),
        None if body.original_key is None else parse_key(body.original_key, "original_key"),
    )
    answer = unrecorded.adopt(call.books, call.use(Providers), call.caller, call.key, asked)
    return payment_of(await answered(call, answer))


@routes.add("POST", "/v1/unrecorded-payments/{id}/dismiss", role="operator")
async def dismiss_payment(call: Call, id: str, body: DismissingPayment) -> DismissedPayment:
    """Say that no request will be resent for a lost payment or refund. It books nothing."""
    asked = unrecorded.Dismissal(parse_text(id, "id"), parse_reason(body.reason, "reason"))
    await answered(call, unrecorded.dismiss(call.books, call.caller, call.key, asked))
    return DismissedPayment(asked.id, asked.reason)


@routes.add("GET", "/v1/payments/{id}")
async def get_payment(call: Call, id: str) -> Payment:
    """Read a payment, with its refunds, its disputes and its history."""
    payment, history = await records.get_payment(call.books, call.caller, id)
    refunds = await records.refunds_of(call.books, id)
    disputes = await records.disputes_of(call.books, id)
    entry_ids = [payment.hold_id, payment.entry_id, *(refund.entry_id for refund in refunds)]
    references = [id, *(dispute.id for dispute in disputes)]
    history = await adjustments.added_to(history, call.books, call.caller, entry_ids, references)
    return replace(
        payment_of(payment),
        refunded=views.shown(sum(it.amount for it in refunds if it.state == "succeeded")),
        refunds=[refund_of(it) for it in refunds],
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


@routes.add("POST", "/v1/payments/{id}/settle", role="operator")
async def settle_payment(call: Call, id: str, body: Settling) -> Payment:
    """Say what became of a stuck payment."""
    return payment_of(await answered(call, _settled(call, records.Payment, id, body)))


@routes.add("POST", "/v1/payments/{id}/refunds", key="required")
async def refund_payment(call: Call, id: str, body: PaymentPart) -> Refund:
    """Refund a captured payment, in full or in part."""
    asked = refunding.NewRefund(id, *body.parsed())
    answer = refunding.create(call.books, call.use(Providers), call.caller, call.key, asked)
    return refund_of(await answered(call, answer))


@routes.add("GET", "/v1/refunds")
async def list_refunds(call: Call, query: RefundsQuery) -> views.Page[Refund]:
    """List refunds of payments, newest first."""
    search = query.search(query.state)
    page = await records.find(call.books, call.caller, records.Refund, search, query.paging)
    return views.page_of(page, refund_of)


@routes.add("GET", "/v1/refunds/{id}")
async def get_refund(call: Call, id: str) -> Refund:
    """Read a refund, with its history."""
    refund, history = await records.get_refund(call.books, call.caller, id)
    entry_ids, references = [refund.hold_id, refund.entry_id], [refund.reference]
    history = await adjustments.added_to(history, call.books, call.caller, entry_ids, references)
    return replace(refund_of(refund), history=history)


@routes.add("POST", "/v1/refunds/{id}/settle", role="operator")
async def settle_refund(call: Call, id: str, body: Settling) -> Refund:
    """Say what became of a stuck refund."""
    return refund_of(await answered(call, _settled(call, records.Refund, id, body)))


async def _settled(call: Call, shape: type[Record], id: str, body: Settling) -> Answer[Record]:
    noun: manual_decisions.Noun = "payment" if shape is records.Payment else "refund"
    asked = manual_decisions.Settlement(noun, id, body.moved, parse_reason(body.reason, "reason"))
    return await manual_decisions.settle(
        call.books, call.use(Providers), call.caller, call.key, asked, shape
    )
