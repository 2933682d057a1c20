"""General ledger and safeguarding"""

from collections.abc import AsyncGenerator, Sequence
from datetime import date
from typing import Annotated, Literal

from msgspec import Meta

from bahi.api import views
from bahi.api.decoding import PageQuery, Strict
from bahi.api.moments import MomentQuery
from bahi.api.routing import Call, Document, Routes
from bahi.api.spreadsheets import CSV, encoded, inert
from bahi.api.waiting import WaitQuery, accepted
from bahi.domain.accounts import parse_name
from bahi.domain.errors import invalid_field
from bahi.domain.money import format_amount
from bahi.domain.times import check_day
from bahi.features.accounting import general_ledger, safeguarding
from bahi.features.accounting.general_ledger import GlExport, GlExportHeading, GlTotal
from bahi.features.accounting.gl_summaries import GlLine
from bahi.features.accounting.safeguarding import Cover
from bahi.ledger import Page
from bahi.ledger.access import actions
from bahi.ledger.read import chart
from bahi.workflow.long_requests import InProgress

routes = Routes()

MAX_PREFIXES = 50

_COLUMNS = ("export", "row", "day", "gl_code", "type", "currency", "late")
_FIGURES = ("postings", "debits", "credits")


class ExportDay(Strict, kw_only=True):
    """The last day that an export covers."""

    through: Annotated[date, Meta(description="A past day, in the ledger's zone")]


class ExportQuery(Strict, kw_only=True):
    """The format of an export."""

    format: Literal["json", "csv"] = "json"


class SafeguardingQuery(MomentQuery, kw_only=True):
    """The accounts to compare, and the moment."""

    liabilities: Annotated[str, Meta(description="Prefixes of customers' accounts, with commas")]
    cash: Annotated[str, Meta(description="Prefixes of the assets held for them, with commas")]


@routes.add("POST", "/v1/gl-exports")
async def export_to_gl(call: Call, body: ExportDay, query: WaitQuery) -> GlExport | InProgress:
    """Sum by GL code all that is effective by a day and in no earlier export. A day has one."""
    through = check_day(body.through, "through")
    made = await general_ledger.export_day(call.books, call.caller, through, query.waiting)
    if isinstance(made, InProgress):
        return accepted(call, made)
    export, is_new = made
    subject = f"general-ledger export {export.number}, through {through}"
    await actions.note_export(call.books, call.caller, "export.requested", subject)
    call.replayed = not is_new
    return views.shown(export)


@routes.add("GET", "/v1/gl-exports")
async def list_gl_exports(call: Call, query: PageQuery) -> Page[GlExportHeading]:
    """List the exports, newest first, without their lines."""
    return views.shown(await general_ledger.list_exports(call.books, call.caller, query.paging))


@routes.add("GET", "/v1/gl-exports/{number}", document_type=CSV)
async def get_gl_export(call: Call, number: str, query: ExportQuery) -> GlExport | Document:
    """Read an export again. It never changes."""
    export = await general_ledger.get_export(call.books, call.caller, number)
    if query.format == "csv":
        return Document(CSV, _csv(call, export), f"gl-export-{export.number}.csv")
    return views.shown(export)


@routes.add("GET", "/v1/reports/safeguarding")
async def get_safeguarding(call: Call, query: SafeguardingQuery) -> Page[Cover]:
    """Compare what is owed to customers with the cash that is held, for each currency."""
    liabilities, cash = _prefixes(query.liabilities, "liabilities"), _prefixes(query.cash, "cash")
    moment = query.moment(call.books.zone)
    covers = await safeguarding.get_cover(call.books, call.caller, liabilities, cash, moment)
    return Page(views.shown(covers), None)


def _prefixes(text: str, field: str) -> list[str]:
    if text.count(",") >= MAX_PREFIXES:
        raise invalid_field(field, f"has at most {MAX_PREFIXES} prefixes")
    return [parse_name(prefix, field) for prefix in text.split(",")]


async def _csv(call: Call, export: GlExport) -> AsyncGenerator[bytes]:
    currencies = await chart.all_currencies(call.books)

    def figures(row: GlLine | GlTotal) -> list[object]:
        scale = currencies[row.currency].scale
        return [row.postings, format_amount(row.debits, scale), format_amount(row.credits, scale)]

    table: list[Sequence[object]] = [_COLUMNS + _FIGURES]
    for line in export.lines:
        labels = [line.day, inert(line.gl_code), line.type, line.currency, str(line.late).lower()]
        table.append([export.number, "line", *labels, *figures(line)])
    for total in export.totals:
        labels = [export.through, "", "", total.currency, ""]
        table.append([export.number, "total", *labels, *figures(total)])
    yield encoded(table)
