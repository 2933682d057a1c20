"""Payments: payouts"""

from collections.abc import AsyncGenerator
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace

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
    positive_amount,
    unsigned_amount,
)
from bahi.api.routes.balances import Statement, statement_of
from bahi.api.routing import Call, Document, Routes
from bahi.api.spreadsheets import CSV, encoded, inert
from bahi.api.writes import answered
from bahi.domain.accounts import parse_name
from bahi.domain.errors import invalid
from bahi.domain.money import format_amount, parse_currency
from bahi.domain.text import parse_key, parse_reason
from bahi.features.payments.payouts import payout_plans, payout_runs
from bahi.features.payments.payouts.payout_plans import MAX_SENT_PAYOUTS, PreviewedPayout, Sellers
from bahi.features.payments.payouts.payout_runs import Payout, PayoutRun, PayoutState, RunState
from bahi.features.payments.payouts.sent_files import Part
from bahi.features.payments.providers.providers import Providers
from bahi.ledger import MAX_PAGE_ROWS, Page, Paging
from bahi.ledger.read import chart
from bahi.workflow import adjustments
from bahi.workflow.steps import Note

routes = Routes()

_Account = Annotated[Name | None, Meta(description="The sandbox has its own")]


class SentPayout(Strict, kw_only=True):
    """A line of the file that the bank was sent."""

    id: Annotated[Label | None, Meta(description="If it is given, it must be this run's")] = None
    account: Name
    amount: Amount


class RunOptions(Strict, kw_only=True):
    """Whom a run pays, and through which accounts."""

    prefix: Annotated[Name, Meta(description="The sellers: liabilities under it")]
    currency: CurrencyCode
    minimum: Annotated[Amount, Meta(description="A smaller balance waits")] = 1
    clearing: _Account = None
    bank: _Account = None
    suspense: _Account = None


class NewPayoutRun(RunOptions, kw_only=True):
    """A payout run to start."""

    sent: Annotated[
        list[SentPayout],
        Meta(
            max_length=MAX_SENT_PAYOUTS,
            description="After a restore: what the bank was sent. Just that is booked, by force",
        ),
    ] = []
    sent_file: Annotated[
        Label | None, Meta(description="In place of `sent`: a file that was given in parts")
    ] = None


class SentPart(RunOptions, kw_only=True):
    """Part of a large file that the bank was sent, with the options of its run."""

    run_key: Annotated[Label, Meta(description="The run's idempotency key")]
    file: Annotated[Label, Meta(description="Your own name for this copy of the file")]
    after: Annotated[int, Meta(ge=0, le=2**31, description="How many lines come before these")]
    last: bool
    sent: Annotated[list[SentPayout], Meta(min_length=1, max_length=MAX_SENT_PAYOUTS)]


class SentFile(Struct):
    """How much of a bank's file has been given."""

    lines: int


class PreviewQuery(PageQuery, kw_only=True):
    """The run to preview."""

    idempotency_key: Annotated[Label, Meta(description="The key that the run would have")]
    prefix: Name
    currency: CurrencyCode
    minimum: Amount = 1
    clearing: _Account = None
    bank: _Account = None
    suspense: _Account = None


class RunConfirmation(Strict, kw_only=True):
    """What the bank says that it paid."""

    total: Annotated[Amount | None, Meta(description="The bank's, which must be the run's")] = None


class PayoutReturn(Strict, kw_only=True):
    """Why a payout came back."""

    reason: Reason


class RunsQuery(PageQuery, kw_only=True):
    """The filter of a list of runs."""

    state: RunState | None = None


class PayoutsQuery(PageQuery, kw_only=True):
    """The filters and the format of a list of payouts."""

    state: Annotated[PayoutState | None, Meta(description="Default for csv: paid")] = None
    account: Name | None = None
    format: Annotated[Literal["json", "csv"], Meta(description="csv has no pages")] = "json"


@routes.add("POST", "/v1/payout-runs", max_body_mib=8, key="required")
async def start_payout_run(call: Call, body: NewPayoutRun) -> PayoutRun:
    """Pay each seller its available balance. Read the run back until it is no longer `paying`."""
    if body.sent and body.sent_file:
        raise invalid("give sent or sent_file, and not both")
    sent = _lines_of(body.sent)
    file = body.sent_file and parse_key(body.sent_file, "sent_file")
    answer = payout_runs.start(
        call.books, call.use(Providers), call.caller, call.key, _run_of(body), sent, file
    )
    return views.shown(await answered(call, answer))


@routes.add("POST", "/v1/payout-files", max_body_mib=8)
async def add_to_payout_file(call: Call, body: SentPart) -> SentFile:
    """After a restore, give the next part of a large file that the bank was sent."""
    part = Part(parse_key(body.file, "file"), body.after, body.last, _lines_of(body.sent))
    key = parse_key(body.run_key, "run_key")
    return SentFile(await payout_runs.add_part(call.books, call.caller, key, _run_of(body), part))


@routes.add("GET", "/v1/payout-preview")
async def preview_payout_run(call: Call, query: PreviewQuery) -> Page[PreviewedPayout]:
    """List what a run would pay at present, by account, with the ids that its key gives."""
    run, key = _run_of(query), parse_key(query.idempotency_key, "idempotency_key")
    sellers = Sellers(run.prefix, run.currency, run.minimum, (run.clearing, run.bank, run.suspense))
    page = await payout_plans.preview(call.books, call.caller, key, sellers, query.paging)
    return views.shown(page)


@routes.add("GET", "/v1/payout-runs")
async def list_payout_runs(call: Call, query: RunsQuery) -> Page[PayoutRun]:
    """List the runs, newest first."""
    page = await payout_runs.list_runs(call.books, call.caller, query.state, query.paging)
    return views.shown(page)


@routes.add("GET", "/v1/payout-runs/{id}")
async def get_payout_run(call: Call, id: str) -> PayoutRun:
    """Read a run, with its history."""
    run = await payout_runs.get_run(call.books, call.caller, id)
    history = await adjustments.added_to(run.history, call.books, call.caller, [run.entry_id])
    return views.shown(replace(run, history=history))


@routes.add("GET", "/v1/payout-runs/{id}/payouts", document_type=CSV)
async def list_payouts(call: Call, id: str, query: PayoutsQuery) -> Page[Payout] | Document:
    """List a run's payouts, by account. Those that are `paid` are what to send to the bank."""
    account = optional_name(query.account, "account")
    if query.format == "csv":
        # It has no column for the state, and a bank must not be sent what was skipped or returned.
        return Document(CSV, _csv(call, id, query.state or "paid", account))
    page = await payout_runs.list_payouts(
        call.books, call.caller, id, query.state, account, query.paging
    )
    return views.shown(page)


@routes.add("POST", "/v1/payout-runs/{id}/confirm", max_body_mib=8, key="required")
async def confirm_payout_run(call: Call, id: str, body: RunConfirmation) -> PayoutRun:
    """Report that the bank has paid the run. Its total leaves clearing and the bank account."""
    total = None if body.total is None else unsigned_amount(body.total, "total")
    asked = payout_runs.Confirmation(id, total)
    answer = payout_runs.confirm(call.books, call.use(Providers), call.caller, call.key, asked)
    return views.shown(await answered(call, answer))


class PayoutWithHistory(Payout, frozen=True):
    """A payout, with any adjustments of its entries."""

    history: list[Note]


@routes.add("GET", "/v1/payouts/{id}")
async def get_payout(call: Call, id: str) -> PayoutWithHistory:
    """Read a payout, with any adjustments of its entries as its history."""
    payout = await payout_runs.get_payout(call.books, call.caller, id)
    entry_ids = [payout.entry_id, payout.return_entry_id]
    history = await adjustments.added_to([], call.books, call.caller, entry_ids)
    return views.shown(PayoutWithHistory(**asdict(payout), history=history))


@routes.add("GET", "/v1/payouts/{id}/entries")
async def get_paid_entries(call: Call, id: str, query: PageQuery) -> Statement:
    """List what a payout paid: the seller's lines since its last payout, in recorded order."""
    return statement_of(await payout_runs.lines_paid(call.books, call.caller, id, query.paging))


@routes.add("POST", "/v1/payouts/{id}/return", key="required")
async def return_payout(call: Call, id: str, body: PayoutReturn) -> Payout:
    """Report that the bank could not make a payout, or sent it back. Its seller is repaid."""
    asked = payout_runs.Return(id, parse_reason(body.reason, "reason"))
    answer = payout_runs.return_payout(
        call.books, call.use(Providers), call.caller, call.key, asked
    )
    return views.shown(await answered(call, answer))


def _lines_of(sent: list[SentPayout]) -> list[payout_plans.SentPayout]:
    return [
        payout_plans.SentPayout(
            parse_name(payout.account, "an account in sent"),
            positive_amount(payout.amount, "an amount in sent"),
            payout.id,
        )
        for payout in sent
    ]


def _run_of(given: RunOptions | PreviewQuery) -> payout_runs.NewRun:
    return payout_runs.NewRun(
        prefix=parse_name(given.prefix, "prefix"),
        currency=parse_currency(given.currency, "currency"),
        minimum=positive_amount(given.minimum, "minimum"),
        clearing=optional_name(given.clearing, "clearing"),
        bank=optional_name(given.bank, "bank"),
        suspense=optional_name(given.suspense, "suspense"),
    )


async def _csv(
    call: Call, id: str, state: PayoutState, account: str | None
) -> AsyncGenerator[bytes]:
    run = await payout_runs.get_run(call.books, call.caller, id)
    if run.state == "paying":  # At a bank, half a run must never pass for the whole.
        raise invalid(f"{id} is still paying, so its list is not whole")
    scale = (await chart.get_currency(call.books, run.currency)).scale
    yield encoded([["payout", "account", "currency", "amount"]])
    after = None
    while True:
        paging = Paging(MAX_PAGE_ROWS, after)
        page = await payout_runs.list_payouts(call.books, call.caller, id, state, account, paging)
        yield encoded(
            [payout.id, inert(payout.account), payout.currency, format_amount(payout.amount, scale)]
            for payout in page.data
        )
        if not (after := page.next):
            return
