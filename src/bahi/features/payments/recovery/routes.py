"""Payments"""

from typing import Annotated

from msgspec import Meta, Struct

from bahi.api import views
from bahi.api.decoding import (
    Amount,
    Label,
    Name,
    PageQuery,
    Reason,
    Strict,
    optional_name,
    unsigned_amount,
)
from bahi.api.routing import Call, Routes
from bahi.api.writes import answered
from bahi.domain.text import parse_key, parse_reason, parse_text
from bahi.features.payments import records
from bahi.features.payments.providers.providers import Providers
from bahi.features.payments.recovery import manual_decisions, sightings, unrecorded
from bahi.features.payments.recovery.sightings import UnrecordedPayment
from bahi.features.payments.views import Payment, Refund, payment_of, refund_of
from bahi.ledger import Page
from bahi.ledger.rows import Record
from bahi.workflow.requests import Answer

routes = Routes()


class Settling(Strict, kw_only=True):
    """What became of a stuck payment or refund."""

    moved: Annotated[bool, Meta(description="Whether the provider took, or repaid, the money")]
    reason: Reason


class Adopting(Strict, kw_only=True):
    """How to book a lost payment."""

    to: Annotated[Name | None, Meta(description="Needed unless it is recorded already")] = None
    fee: Amount = 0
    original_key: Annotated[
        Label | None, Meta(description="The idempotency key that it had, if that is known")
    ] = None


class DismissingPayment(Strict, kw_only=True):
    """Why a lost payment or refund is dismissed."""

    reason: Reason


class DismissedPayment(Struct):
    """A lost payment or refund that is no longer listed."""

    id: str
    reason: str


@routes.add("POST", "/v1/payments/{id}/settle", role="operator")
async def settle_payment(call: Call, id: str, body: Settling) -> Payment:
    """Say what became of a stuck payment."""
    return payment_of(await answered(call, _settled(call, records.Payment, id, body)))


@routes.add("POST", "/v1/refunds/{id}/settle", role="operator")
async def settle_refund(call: Call, id: str, body: Settling) -> Refund:
    """Say what became of a stuck refund."""
    return refund_of(await answered(call, _settled(call, records.Refund, id, body)))


@routes.add("GET", "/v1/unrecorded-payments")
async def list_unrecorded_payments(call: Call, query: PageQuery) -> Page[UnrecordedPayment]:
    """List the payments that a provider has and a restore has lost, oldest first."""
    return views.shown(await sightings.list_unrecorded(call.books, call.caller, query.paging))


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


async def _settled(call: Call, shape: type[Record], id: str, body: Settling) -> Answer[Record]:
    noun: manual_decisions.Noun = "payment" if shape is records.Payment else "refund"
    asked = manual_decisions.Settlement(noun, id, body.moved, parse_reason(body.reason, "reason"))
    return await manual_decisions.settle(
        call.books, call.use(Providers), call.caller, call.key, asked, shape
    )
