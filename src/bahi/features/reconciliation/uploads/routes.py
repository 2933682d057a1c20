"""Reconciliation: sources and their files"""

import codecs
from datetime import date
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import asdict

from bahi.api import views
from bahi.api.decoding import (
    Amount,
    Label,
    Name,
    PageQuery,
    Reason,
    Strict,
    optional_text,
    unsigned_amount,
)
from bahi.api.http.request_bodies import Upload
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import parse_name
from bahi.domain.errors import invalid, quoted
from bahi.domain.text import parse_reason, parse_text
from bahi.domain.times import check_day
from bahi.features.reconciliation import jobs, sources
from bahi.features.reconciliation.cases.manual_decisions import WITHDRAW, ManualDecision
from bahi.features.reconciliation.formats.statements import Format, StatementReading
from bahi.features.reconciliation.sources import Fees, Kind, Schedule, Settings, Source
from bahi.features.reconciliation.uploads import uploads
from bahi.features.reconciliation.uploads.uploads import UploadedFile
from bahi.ledger import Page

routes = Routes()

_Days = Annotated[int, Meta(ge=0, le=366)]
_Labels = Annotated[list[Label], Meta(max_length=50)]


class _Reading(Strict, kw_only=True):
    format: Annotated[Format | None, Meta(description="Default: by the content")] = None
    encoding: Label = "utf-8-sig"
    sheet: Label | None = None
    decimal: Literal["point", "comma"] | None = None
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    units: Literal["whole", "minor"] | None = None

    def parsed(self, columns: list[str]) -> StatementReading:
        try:
            codecs.lookup(parse_text(self.encoding, "encoding"))
        except LookupError:
            raise invalid(f"{quoted(self.encoding)} is not a known encoding") from None
        return StatementReading(
            format=self.format,
            encoding=self.encoding,
            sheet=optional_text(self.sheet, "sheet"),
            column=[parse_text(column, "column") for column in columns] or None,
            decimal=self.decimal,
            dates=self.dates,
            units=self.units,
        )


class NewReading(_Reading, kw_only=True):
    column: Annotated[_Labels | None, Meta(description="Each as `date=Booked on`")] = None


class NewVariance(Strict, kw_only=True):
    account: Name
    up_to: Amount


class NewSource(Strict, kw_only=True):
    name: Label
    kind: Kind
    account: Annotated[Name, Meta(description="A provider's clearing account, or the cash account")]
    outside_account: Annotated[Label | None, Meta(description="As its files name it")] = None
    since: Annotated[date | None, Meta(description="The first day to reconcile")] = None
    schedule: Annotated[Schedule, Meta(description="The days that must have a statement")] = (
        "weekdays"
    )
    due_days: Annotated[_Days, Meta(description="How long a counterpart usually takes")] = 3
    window_days: Annotated[_Days, Meta(description="How far apart a match's days may be")] = 30
    match_on_amount: Annotated[bool | None, Meta(description="Default: only at a bank")] = None
    variance: NewVariance | None = None
    owner: Annotated[Label | None, Meta(description="Of new cases")] = None
    case_hours: Annotated[int, Meta(ge=0, le=24 * 366)] = 48
    reading: NewReading | None = None
    bank: Annotated[Label | None, Meta(description="The source into which it pays")] = None
    fees: Annotated[Fees, Meta(description="When the ledger books them")] = "at_settlement"
    template: Annotated[Label | None, Meta(description="To book its payouts with")] = None
    settlement_kinds: Annotated[_Labels, Meta(description="Of entries that book a payout")] = []


class ReconSource(Settings, frozen=True, kw_only=True):
    name: str


class FileQuery(_Reading, kw_only=True):
    name: Label = "statement"
    source: Annotated[Label | None, Meta(description="Default: by account and currency")] = None
    columns: Annotated[str | None, Meta(description="Such as `date=Booked on;amount=Sum`")] = None


class Withdrawal(Strict, kw_only=True):
    reason: Reason


@routes.add("POST", "/v1/recon-sources", role="operator")
async def set_source(call: Call, body: NewSource) -> ReconSource:
    """Add a bank account or a provider, or replace its settings."""
    sources.check_operator(call.caller, "setting a source")
    account, reading, variance = parse_name(body.account, "account"), body.reading, body.variance
    fields: dict[str, Any] = asdict(body)
    fields |= {
        "currency": await sources.currency_of(call.books, account),
        "since": body.since and check_day(body.since, "since"),
        "reading": reading.parsed(reading.column or []) if reading else StatementReading(),
        "settlement_kinds": tuple(parse_text(kind, "a kind") for kind in body.settlement_kinds),
    }
    for name in ("outside_account", "owner", "bank", "template"):
        fields[name] = optional_text(fields[name], name)
    if variance:
        fields["variance"] = sources.Variance(
            parse_name(variance.account, "variance.account"),
            unsigned_amount(variance.up_to, "variance.up_to"),
        )
    name = fields.pop("name")
    source = await sources.set_source(call.books, call.caller, name, Settings(**fields), call.key)
    return _source(source)


@routes.add("GET", "/v1/recon-sources")
async def list_sources(call: Call, query: PageQuery) -> Page[ReconSource]:
    """List the sources, oldest first."""
    return views.page_of(await sources.list_sources(call.books, call.caller, query.paging), _source)


@routes.add("GET", "/v1/recon-sources/{id}")
async def get_source(call: Call, id: str) -> ReconSource:
    """Read a source, by its name."""
    sources.check_reader(call.caller)
    return _source(sources.named(await sources.get_sources(call.books), id))


@routes.add("DELETE", "/v1/recon-sources/{id}", role="operator")
async def remove_source(call: Call, id: str) -> ReconSource:
    """Stop reconciling an account, and forget its lines and cases. No entry changes."""
    return _source(await sources.remove_source(call.books, call.caller, id, call.key))


@routes.add("POST", "/v1/statement-files", noted="file.added")
async def add_file(call: Call, body: Upload, query: FileQuery) -> UploadedFile:
    """Send a statement or a report, of up to 1 GiB. Read it back until it is done or has failed."""
    reading = query.parsed(query.columns.split(";") if query.columns else [])
    name = parse_text(query.name, "name")
    file, call.replayed = await uploads.receive(
        call.books, call.caller, name, query.source, reading, body.chunks()
    )
    return views.shown(file)


@routes.add("GET", "/v1/statement-files")
async def list_files(call: Call, query: PageQuery) -> Page[UploadedFile]:
    """List the files, newest first."""
    return views.shown(await uploads.list_files(call.books, call.caller, query.paging))


@routes.add("GET", "/v1/statement-files/{id}")
async def get_file(call: Call, id: str) -> UploadedFile:
    """Read how far a file has come, and what became of its lines."""
    return views.shown(await uploads.get_file(call.books, call.caller, id))


@routes.add("POST", "/v1/statement-files/{id}/withdraw", role="operator")
async def withdraw_file(call: Call, id: str, body: Withdrawal) -> UploadedFile:
    """Take back a wrong file, with its lines and their matches. No entry changes."""
    decision = ManualDecision(parse_reason(body.reason, "reason"))
    call.replayed = await jobs.decide(call.books, call.caller, WITHDRAW, id, decision, call.key)
    return await get_file(call, id)


def _source(source: Source) -> ReconSource:
    return views.shown(ReconSource(name=source.name, **asdict(source.settings)))
