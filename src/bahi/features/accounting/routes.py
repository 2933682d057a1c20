"""General ledger and safeguarding"""

from collections.abc import AsyncGenerator, Sequence
from datetime import date, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from bahi.api import views
from bahi.api.decoding import PageQuery, Strict
from bahi.api.moments import MomentQuery
from bahi.api.routing import Call, Document, Routes
from bahi.api.spreadsheets import CSV, encoded, inert
from bahi.domain.accounts import AccountType, parse_name
from bahi.domain.errors import invalid_field
from bahi.domain.money import format_amount
from bahi.domain.times import check_day
from bahi.features.accounting import general_ledger, gl_summaries, safeguarding
from bahi.ledger.access import actions
from bahi.ledger.read import chart

routes = Routes()

MAX_PREFIXES = 50

_COLUMNS = ("export", "row", "day", "gl_code", "type", "currency", "late")
_FIGURES = ("postings", "debits", "credits")


class ExportDay(Strict, kw_only=True):
    through: Annotated[date, Meta(description="A past day, in the ledger's zone")]


class ExportQuery(Strict, kw_only=True):
    format: Literal["json", "csv"] = "json"


class GlLine(Struct):
    day: Annotated[date, Meta(description="On which its postings are effective")]
    gl_code: Annotated[str | None, Meta(description="null: the chart gives these accounts none")]
    type: AccountType
    currency: str
    late: Annotated[bool, Meta(description="An earlier export covered this day")]
    postings: int
    debits: views.Amount
    credits: views.Amount


class GlTotal(Struct):
    """The figures to date are of this export and all before it, and equal the trial balance's."""

    currency: str
    lines: int
    postings: int
    debits: views.Amount
    credits: views.Amount
    debits_to_date: views.Amount
    credits_to_date: views.Amount


class GlExportHeading(Struct):
    number: int
    through: date
    created_at: datetime
    created_by: str
    chart_version: int
    totals: list[GlTotal]
    uncoded_accounts: Annotated[list[str], Meta(description="Up to 10 of those with no GL code")]


class GlExport(GlExportHeading):
    lines: list[GlLine]


class SafeguardingQuery(MomentQuery, kw_only=True):
    liabilities: Annotated[str, Meta(description="Prefixes of customers' accounts, with commas")]
    cash: Annotated[str, Meta(description="Prefixes of the assets held for them, with commas")]


class Cover(Struct):
    currency: str
    owed: Annotated[views.Amount, Meta(description="The sum of the balances that are above 0")]
    accounts_owed: int
    overdrawn: Annotated[views.Amount, Meta(description="The sum of the others. It is not netted")]
    accounts_overdrawn: int
    cash: views.Amount
    surplus: Annotated[views.Amount, Meta(description="Cash less owed. Below 0, a shortfall")]


@routes.add("POST", "/v1/gl-exports")
async def export_to_gl(call: Call, body: ExportDay) -> GlExport:
    """Sum by GL code all that is effective by a day and in no earlier export. A day has one."""
    through = check_day(body.through, "through")
    export, is_new = await general_ledger.export_day(call.books, call.caller, through)
    subject = f"general-ledger export {export.number}, through {through}"
    await actions.note_export(call.books, call.caller, "export.requested", subject)
    call.replayed = not is_new
    return _export(export)


@routes.add("GET", "/v1/gl-exports")
async def list_gl_exports(call: Call, query: PageQuery) -> views.Page[GlExportHeading]:
    """List the exports, newest first, without their lines."""
    page = await general_ledger.list_exports(call.books, call.caller, query.paging)
    return views.page_of(page, _heading)


@routes.add("GET", "/v1/gl-exports/{number}", document_type=CSV)
async def get_gl_export(call: Call, number: str, query: ExportQuery) -> GlExport | Document:
    """Read an export again. It never changes."""
    export = await general_ledger.get_export(call.books, call.caller, number)
    if query.format == "csv":
        return Document(CSV, _csv(call, export), f"gl-export-{export.number}.csv")
    return _export(export)


@routes.add("GET", "/v1/reports/safeguarding")
async def get_safeguarding(call: Call, query: SafeguardingQuery) -> views.Page[Cover]:
    """What is owed to customers against the cash that is held, for each currency."""
    liabilities, cash = _prefixes(query.liabilities, "liabilities"), _prefixes(query.cash, "cash")
    moment = query.moment(call.books.zone)
    covers = await safeguarding.get_cover(call.books, call.caller, liabilities, cash, moment)
    return views.Page([_cover(cover) for cover in covers], None)


def _prefixes(text: str, field: str) -> list[str]:
    if text.count(",") >= MAX_PREFIXES:
        raise invalid_field(field, f"has at most {MAX_PREFIXES} prefixes")
    return [parse_name(prefix, field) for prefix in text.split(",")]


def _cover(cover: safeguarding.Cover) -> Cover:
    return Cover(
        currency=cover.currency,
        owed=views.amount(cover.owed),
        accounts_owed=cover.accounts_owed,
        overdrawn=views.amount(cover.overdrawn),
        accounts_overdrawn=cover.accounts_overdrawn,
        cash=views.amount(cover.cash),
        surplus=views.amount(cover.surplus),
    )


def _heading(export: general_ledger.Export) -> GlExportHeading:
    def total(it: general_ledger.ControlTotal) -> GlTotal:
        amounts = (it.debits, it.credits, it.debits_to_date, it.credits_to_date)
        return GlTotal(it.currency, it.lines, it.postings, *map(views.amount, amounts))

    return GlExportHeading(
        export.number,
        export.coverage.through,
        export.created_at,
        export.created_by,
        export.chart_version,
        [total(it) for it in export.totals],
        export.uncoded,
    )


def _export(export: general_ledger.Export) -> GlExport:
    lines = [
        GlLine(
            day=line.day,
            gl_code=line.gl_code,
            type=line.type,
            currency=line.currency,
            late=line.late,
            postings=line.postings,
            debits=views.amount(line.debits),
            credits=views.amount(line.credits),
        )
        for line in export.lines
    ]
    return GlExport(**asdict(_heading(export)), lines=lines)


async def _csv(call: Call, export: general_ledger.Export) -> AsyncGenerator[bytes]:
    currencies = await chart.all_currencies(call.books)

    def figures(it: gl_summaries.Line | general_ledger.ControlTotal) -> list[object]:
        scale = currencies[it.currency].scale
        return [it.postings, format_amount(it.debits, scale), format_amount(it.credits, scale)]

    table: list[Sequence[object]] = [_COLUMNS + _FIGURES]
    for line in export.lines:
        labels = [line.day, inert(line.gl_code), line.type, line.currency, str(line.late).lower()]
        table.append([export.number, "line", *labels, *figures(line)])
    for total in export.totals:
        labels = [export.coverage.through, "", "", total.currency, ""]
        table.append([export.number, "total", *labels, *figures(total)])
    yield encoded(table)
