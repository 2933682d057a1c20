"""Payments"""

from msgspec.structs import replace

from bahi.api import views
from bahi.api.routing import Call, Routes
from bahi.api.writes import answered
from bahi.features.payments import records
from bahi.features.payments.charges.routes import PaymentPart, SearchQuery
from bahi.features.payments.providers.providers import Providers
from bahi.features.payments.records import RefundState
from bahi.features.payments.refunds import refunds
from bahi.features.payments.views import Refund, refund_of
from bahi.ledger import Page
from bahi.ledger.rows import record_of
from bahi.workflow import adjustments, steps

routes = Routes()


class RefundsQuery(SearchQuery, kw_only=True):
    """The filters of a list of refunds."""

    state: RefundState | None = None


@routes.add("POST", "/v1/payments/{id}/refunds", key="required")
async def refund_payment(call: Call, id: str, body: PaymentPart) -> Refund:
    """Refund a captured payment, in full or in part."""
    asked = refunds.NewRefund(id, *body.parsed())
    answer = refunds.create(call.books, call.use(Providers), call.caller, call.key, asked)
    return refund_of(await answered(call, answer))


@routes.add("GET", "/v1/refunds")
async def list_refunds(call: Call, query: RefundsQuery) -> Page[Refund]:
    """List refunds of payments, newest first."""
    search = query.search(query.state)
    page = await records.find(call.books, call.caller, records.Refund, search, query.paging)
    return views.page_of(page, refund_of)


@routes.add("GET", "/v1/refunds/{id}")
async def get_refund(call: Call, id: str) -> Refund:
    """Read a refund, with its history."""
    row = await records.refund_row(call.books, call.caller, id)
    refund, history = record_of(row, records.Refund), steps.history_of(row)
    entry_ids, references = [refund.hold_id, refund.entry_id], [refund.reference]
    history = await adjustments.added_to(history, call.books, call.caller, entry_ids, references)
    return replace(refund_of(refund), history=history)
