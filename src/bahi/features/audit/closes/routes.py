"""Periods"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from datetime import date, datetime
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import asdict

from bahi.api import writes
from bahi.api.decoding import PageQuery, Reason, Strict
from bahi.api.routing import Call, Document, Routes
from bahi.api.spreadsheets import CSV, encoded, inert
from bahi.api.waiting import WaitQuery, accepted
from bahi.domain import journal
from bahi.domain.access.permissions import authorise_request
from bahi.domain.commands import SetPeriods
from bahi.domain.money import format_amount
from bahi.domain.text import parse_reason
from bahi.domain.times import check_day
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.closes import close_steps, signed_balances
from bahi.features.audit.closes.close_files import Manifest, manifest_of
from bahi.features.audit.findings import Finding, faults_in
from bahi.features.audit.signing_keys import Signed
from bahi.ledger import Page, closes, periods
from bahi.ledger.read import chart
from bahi.workflow.long_requests import InProgress

routes = Routes()

_COLUMNS = ("account", "type", "currency", "debits", "credits", "balance")


class Closing(Strict, kw_only=True):
    through: Annotated[date, Meta(description="A past day, in the ledger's zone")]


class ChecklistQuery(WaitQuery, kw_only=True):
    through: Annotated[date, Meta(description="A past day, in the ledger's zone")]


class Reopening(Strict, kw_only=True):
    start: Annotated[date, Meta(description="The first day to open")] = field(name="from")
    reason: Reason


class Periods(Struct):
    closed_through: date | None
    closing_through: Annotated[date | None, Meta(description="Never before `closed_through`")]


class Checklist(Struct):
    ready: Annotated[bool, Meta(description="No finding is a fault")]
    findings: list[Finding]


class SignedClose(Struct):
    document: Annotated[Manifest, Meta(description="Its amounts are minor units, in strings")]
    digest: Annotated[str, Meta(description="The document's SHA-256, which is in the journal")]
    key: Annotated[str, Meta(description="The public key, in hexadecimal")]
    signature: str


class Closed(Periods):
    close: SignedClose


class Close(Struct):
    id: str
    through: date
    closed_at: datetime
    closed_by: str
    digest: str
    reopened: Annotated[bool, Meta(description="Since then, so its balances may have changed")]


@routes.add("GET", "/v1/periods")
async def get_periods(call: Call) -> Periods:
    """Read how far the books are closed."""
    return _periods(await periods.get_periods(call.books))


@routes.add("POST", "/v1/periods/begin-closing", role="operator")
async def begin_closing(call: Call, body: Closing) -> Periods:
    """From now on, only an operator's entries that give a reason may be effective by this day."""
    return await _set(call, SetPeriods("begin_closing", check_day(body.through, "through")))


@routes.add("GET", "/v1/periods/checklist")
async def get_checklist(call: Call, query: ChecklistQuery) -> Checklist | InProgress:
    """Run the checks of a close, and close nothing."""
    through = check_day(query.through, "through")
    findings = await close_steps.checklist(
        call.books, call.use(Auditor), call.caller, through, _loose_ends(call), query.waiting
    )
    if isinstance(findings, InProgress):
        return accepted(call, findings)
    return Checklist(not faults_in(findings), findings)


@routes.add("POST", "/v1/periods/close", role="operator")
async def close_period(call: Call, body: Closing, query: WaitQuery) -> Closed | InProgress:
    """Check the books, refuse every entry that is effective by this day, and sign the balances."""
    through = check_day(body.through, "through")
    done = await close_steps.close_period(
        call.books,
        call.use(Auditor),
        call.caller,
        through,
        call.key,
        _loose_ends(call),
        query.waiting,
    )
    if isinstance(done, InProgress):
        return accepted(call, done)
    call.replayed = done.replayed
    return Closed(done.periods.closed_through, done.periods.closing_through, _signed(done.signed))


@routes.add("POST", "/v1/periods/reopen", role="operator")
async def reopen_period(call: Call, body: Reopening) -> Periods:
    """Open the books again from a day on."""
    reason = parse_reason(body.reason, "reason")
    command = SetPeriods("reopen", check_day(body.start, "from"), reason)
    authorise_request(call.caller, command)
    await periods.note_day_end(call.books, command.day - periods.DAY)
    return await _set(call, command)


@routes.add("GET", "/v1/closes")
async def list_closes(call: Call, query: PageQuery) -> Page[Close]:
    """List the signed closes, newest first."""
    page = await closes.page_of_closes(call.books, call.caller, query.paging)
    shown = [Close(**asdict(close), reopened=not stands) for close, stands in page.data]
    return Page(shown, page.next)


@routes.add("GET", "/v1/closes/{id}")
async def get_close(call: Call, id: str) -> SignedClose:
    """Read a close's signed manifest. A date stands for the newest close through that day."""
    return _signed(await signed_balances.read_close(call.books, call.use(Auditor), call.caller, id))


@routes.add("GET", "/v1/closes/{id}/balances", document_type=CSV)
async def get_closing_balances(call: Call, id: str) -> Document:
    """Every account's balance, as it was signed."""
    signed = await signed_balances.read_close(call.books, call.use(Auditor), call.caller, id)
    manifest = manifest_of(signed)
    return Document(CSV, _csv(call, manifest), f"balances-{manifest.through}.csv")


async def _csv(call: Call, manifest: Manifest) -> AsyncGenerator[bytes]:
    currencies = await chart.all_currencies(call.books)
    table: list[Sequence[str]] = [_COLUMNS]
    async with aclosing(signed_balances.read_balances(call.use(Auditor), manifest)) as chunks:
        async for balances in chunks:
            for line in balances:
                scale = currencies[line.currency].scale
                amounts = (line.debits, line.credits, line.balance)
                shown = [format_amount(int(amount), scale) for amount in amounts]
                table.append([inert(line.account), line.type, line.currency, *shown])
            yield encoded(table)
            table = []
    yield encoded(table)


def _signed(signed: Signed) -> SignedClose:
    return SignedClose(manifest_of(signed), signed.digest, signed.key, signed.signature)


async def _set(call: Call, command: SetPeriods) -> Periods:
    return _periods(await writes.carry_out(call, command, journal.Periods))


def _periods(shown: journal.Periods) -> Periods:
    return Periods(shown.closed_through, shown.closing_through)


def _loose_ends(call: Call) -> close_steps.LooseEnds:
    features = call.services.features
    return {feature.name: feature.loose_ends for feature in features if feature.loose_ends}
