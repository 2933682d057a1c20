"""Banking: the gateway"""

from typing import Annotated

from msgspec import Meta, Struct, field

from bahi.api import views
from bahi.api.decoding import Amount, Label, Strict, optional_text, positive_amount
from bahi.api.routing import Call, Routes
from bahi.domain.errors import invalid
from bahi.domain.text import parse_text
from bahi.features.banking.transfers import gateway, network_reports
from bahi.features.banking.transfers.gateway import Collection, Inward, RailPosition, Receipt
from bahi.features.banking.transfers.network_reports import SettledLine, Status, StatusReport
from bahi.ledger import Page

routes = Routes()

MAX_LINES = 1000

_LINES = Meta(max_length=MAX_LINES)


class Collecting(Strict, kw_only=True):
    """How many payments and enquiries to take at most."""

    limit: Annotated[int, Meta(ge=1, le=MAX_LINES)] = 100


class NewStatus(Strict, kw_only=True):
    """What the network has answered about one payment."""

    id: Label
    status: Status
    reason: Label | None = None


class NewStatuses(Strict, kw_only=True):
    """The network's answers about some payments."""

    statuses: Annotated[list[NewStatus], _LINES]


class NewSettledLine(Strict, kw_only=True):
    """A payment that a settlement cycle took the money for, or gave back."""

    id: Label
    amount: Amount
    returned: Annotated[bool, Meta(description="The cycle gave the money back")] = False
    reason: Label | None = None


class NewCycle(Strict, kw_only=True):
    """Some or all of the lines of a settlement cycle."""

    cycle: Label
    lines: Annotated[list[NewSettledLine], _LINES]


class NewInward(Strict, kw_only=True):
    """A payment from another bank."""

    id: Annotated[Label, Meta(description="The network's, such as a UTR")]
    payer: Annotated[Label, Meta(description="A number at `bank`")] = field(name="from")
    to: Annotated[Label, Meta(description="The ledger's account")]
    amount: Amount
    bank: Label
    name: Label | None = None
    reference: Label | None = None


class InwardPayments(Strict, kw_only=True):
    """Some payments from other banks."""

    payments: Annotated[list[NewInward], _LINES]


class Receipts(Struct):
    """A receipt for each item of a report, in the same order."""

    results: list[Receipt]


@routes.add("GET", "/v1/rails")
async def list_rails(call: Call) -> Page[RailPosition]:
    """List each rail's transfers in flight, beside its suspense account's balance."""
    return Page(views.shown(await gateway.positions(call.books, call.caller)), None)


@routes.add("POST", "/v1/rails/{id}/collect", max_body_mib=8, key="required")
async def collect_payments(call: Call, id: str, body: Collecting) -> Collection:
    """Take the payments that are due, and the enquiries about those that have had no outcome."""
    if call.key is None:
        raise invalid("the Idempotency-Key header is required")
    return views.shown(await gateway.collect(call.books, call.caller, id, call.key, body.limit))


@routes.add("POST", "/v1/rails/{id}/statuses", max_body_mib=8)
async def report_statuses(call: Call, id: str, body: NewStatuses) -> Receipts:
    """Say what the network has answered."""
    reports = [
        StatusReport(
            parse_text(report.id, "id"), report.status, optional_text(report.reason, "reason")
        )
        for report in body.statuses
    ]
    return Receipts(await network_reports.take_statuses(call.books, call.caller, id, reports))


@routes.add("POST", "/v1/rails/{id}/settlements", max_body_mib=8)
async def report_settlement(call: Call, id: str, body: NewCycle) -> Receipts:
    """Say which payments a settlement cycle took the money for, and which it gave back."""
    lines = [
        SettledLine(
            parse_text(line.id, "id"),
            positive_amount(line.amount, "amount"),
            line.returned,
            optional_text(line.reason, "reason"),
        )
        for line in body.lines
    ]
    cycle = parse_text(body.cycle, "cycle")
    return Receipts(
        await network_reports.take_settlement(call.books, call.caller, id, cycle, lines)
    )


@routes.add("POST", "/v1/rails/{id}/inward", max_body_mib=8)
async def receive_payments(call: Call, id: str, body: InwardPayments) -> Receipts:
    """Hand in payments from other banks. Each is credited once, or else sent back."""
    payments = [
        Inward(
            parse_text(payment.id, "id"),
            parse_text(payment.payer, "from"),
            parse_text(payment.to, "to"),
            positive_amount(payment.amount, "amount"),
            parse_text(payment.bank, "bank"),
            optional_text(payment.name, "name"),
            optional_text(payment.reference, "reference"),
        )
        for payment in body.payments
    ]
    return Receipts(await gateway.receive(call.books, call.caller, id, payments))
