"""The sandbox"""

from collections.abc import AsyncGenerator
from datetime import date
from typing import Annotated

from msgspec import Meta, Struct

from bahi.api import views
from bahi.api.decoding import Amount, CurrencyCode, Label, PageQuery, Strict, positive_amount
from bahi.api.routing import Call, Document, Routes
from bahi.api.spreadsheets import CSV
from bahi.domain.access.callers import Role, require_every_account, require_role, require_template
from bahi.domain.errors import Code, Refusal
from bahi.domain.money import parse_currency
from bahi.domain.text import parse_text
from bahi.features.banking.transfers.fraud_check import FraudCheck
from bahi.features.banking.transfers.gateway import Receipt
from bahi.ledger import Page
from bahi.sandbox import networks
from bahi.sandbox.provider import api, files
from bahi.sandbox.provider.files import Settlement
from bahi.sandbox.provider.simulator import Incident
from bahi.sandbox.server import Sandbox
from bahi.workflow import requests

routes = Routes()

_XML = "application/xml"


class NewIncident(Strict, kw_only=True):
    """Something that is to happen to a payment at the simulated provider."""

    payment_id: Label
    incident: Incident
    amount: Annotated[Amount | None, Meta(description="Default: all that it could be")] = None
    webhooks: Annotated[bool, Meta(description="False: its webhooks are lost")] = True


class Happened(Struct):
    """The incident that has happened."""

    payment_id: str
    incident: Incident


class NewSettlement(Strict, kw_only=True):
    """The currency whose balance the simulated provider pays out."""

    currency: CurrencyCode


class ReportQuery(Strict, kw_only=True):
    """The settlement to report."""

    settlement: Label


class BankStatementQuery(Strict, kw_only=True):
    """The currency and the day of a bank's statement."""

    currency: CurrencyCode
    day: Annotated[date | None, Meta(description="Default: today")] = None


class NewSandboxCycle(Strict, kw_only=True):
    """The rail whose network settles."""

    rail: Label


class NewSandboxPayment(Strict, kw_only=True):
    """A payment from another bank, over a simulated network."""

    rail: Label
    to: Label
    amount: Amount


class RailStatementQuery(Strict, kw_only=True):
    """The rail and the day of a network's statement."""

    rail: Label
    day: Annotated[date | None, Meta(description="Default: today")] = None


@routes.add("POST", "/v1/sandbox/incidents")
async def cause_incident(call: Call, body: NewIncident) -> Happened:
    """Have something happen at the simulated provider. The ledger learns of it from events."""
    await _admit_to_steer(call)
    amount = None if body.amount is None else positive_amount(body.amount, "amount")
    payment_id = parse_text(body.payment_id, "payment_id")
    await api.cause(call.books, payment_id, body.incident, amount, webhooks=body.webhooks)
    return Happened(body.payment_id, body.incident)


@routes.add("POST", "/v1/sandbox/settlements")
async def settle_sandbox(call: Call, body: NewSettlement) -> Settlement:
    """Have the simulated provider pay its balance into the simulated bank."""
    await _admit_to_steer(call)
    return views.shown(await files.settle(call.books, parse_currency(body.currency, "currency")))


@routes.add("GET", "/v1/sandbox/settlements")
async def list_sandbox_settlements(call: Call, query: PageQuery) -> Page[Settlement]:
    """List what the simulated provider has paid out, newest first."""
    _admit(call, "reader")
    return views.shown(await files.list_settlements(call.books, query.paging))


@routes.add("GET", "/v1/sandbox/report", document_type=CSV)
async def get_sandbox_report(call: Call, query: ReportQuery) -> Document:
    """Download a settlement's report, as Stripe writes it."""
    _admit(call, "reader")
    return Document(CSV, _whole(await files.report(call.books, query.settlement)))


@routes.add("GET", "/v1/sandbox/bank-statement", document_type=_XML)
async def get_sandbox_statement(call: Call, query: BankStatementQuery) -> Document:
    """Download the simulated bank's statement of one day, as camt.053."""
    _admit(call, "reader")
    currency = parse_currency(query.currency, "currency")
    return Document(_XML, _whole(await files.bank_statement(call.books, currency, query.day)))


@routes.add("POST", "/v1/sandbox/cycles")
async def run_sandbox_cycle(call: Call, body: NewSandboxCycle) -> networks.SandboxCycle:
    """Have a simulated network take its next batch now, settle, and send back its returns."""
    await _admit_to_steer(call)
    cycle = await networks.run_cycle(call.books, body.rail)
    await networks.wait_until_booked(call.books, call.use(FraudCheck), body.rail)
    return cycle


@routes.add("POST", "/v1/sandbox/inward")
async def send_sandbox_payment(call: Call, body: NewSandboxPayment) -> Receipt:
    """Have a customer of another bank pay an account over a simulated network."""
    await _admit_to_steer(call)
    to, amount = parse_text(body.to, "to"), positive_amount(body.amount, "amount")
    receipt = await networks.send_in(call.books, body.rail, to, amount)
    await networks.wait_until_booked(call.books, call.use(FraudCheck), body.rail)
    return receipt


@routes.add("GET", "/v1/sandbox/rail-statement", document_type=_XML)
async def get_sandbox_rail_statement(call: Call, query: RailStatementQuery) -> Document:
    """Download a simulated network's statement of the settlement account for a day, as camt.053."""
    _admit(call, "reader")
    return Document(_XML, _whole(await networks.statement(call.books, query.rail, query.day)))


def _admit(call: Call, role: Role) -> None:
    require_role(call.caller, role, "steering the sandbox")
    require_every_account(call.caller, "the sandbox")
    if role != "reader":
        require_template(call.caller, None)
    if Sandbox not in call.services.provided:
        raise Refusal(Code.NOT_FOUND, "this server was not started with --sandbox")


async def _admit_to_steer(call: Call) -> None:
    """Require what a gateway needs, four eyes too, since the ledger books what the parties do."""
    _admit(call, "service")
    await requests.check_four_eyes(call.books, call.caller)


async def _whole(content: bytes) -> AsyncGenerator[bytes]:
    yield content
