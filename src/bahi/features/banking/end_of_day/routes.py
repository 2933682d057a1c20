"""Banking: settings, interest and the end of the day"""

from datetime import date
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta

from bahi.api import spreadsheets, views
from bahi.api.decoding import PageQuery, Strict
from bahi.api.routes.balances import Statement, statement_of
from bahi.api.routing import Call, Document, Routes
from bahi.domain.times import check_day
from bahi.features.banking.end_of_day import deposits, runs
from bahi.features.banking.end_of_day.deposits import AccruedInterest, IssuedStatement
from bahi.features.banking.end_of_day.runs import EndOfDay
from bahi.ledger import Page

routes = Routes()


class DaysToEnd(Strict, kw_only=True):
    """The last of the days to end."""

    through: Annotated[date, Meta(description="A past day, in the ledger's zone")]


class IssuedQuery(PageQuery, kw_only=True):
    """Which issued statement to read, and in what format."""

    through: Annotated[date, Meta(description="The last day of its month or quarter")]
    format: Annotated[Literal["json", "csv"], Meta(description="csv: every line")] = "json"


@routes.add("POST", "/v1/end-of-day", role="operator", noted="end_of_day.requested")
async def end_days(call: Call, body: DaysToEnd) -> EndOfDay:
    """Have every day ended up to this one, each once. Read it back until its step is `done`."""
    through = check_day(body.through, "through")
    return views.shown(await runs.request_through(call.books, call.caller, through))


@routes.add("GET", "/v1/end-of-day")
async def list_ends_of_day(call: Call, query: PageQuery) -> Page[EndOfDay]:
    """List the days whose end has been asked for, newest first."""
    return views.shown(await runs.list_all(call.books, call.caller, query.paging))


@routes.add("GET", "/v1/end-of-day/{id}")
async def get_end_of_day(call: Call, id: str) -> EndOfDay:
    """Read how far the end of a day has come, and what it did. Its id is the day."""
    return views.shown(await runs.get(call.books, call.caller, id))


@routes.add("GET", "/v1/accounts/{name}/interest")
async def get_interest(call: Call, name: str) -> AccruedInterest:
    """Read the interest that an account has accrued and been paid, before tax."""
    return views.shown(await deposits.interest_of(call.books, call.caller, name))


@routes.add("GET", "/v1/accounts/{name}/statements")
async def list_issued_statements(call: Call, name: str, query: PageQuery) -> Page[IssuedStatement]:
    """List the statements that have been issued, newest first."""
    return views.shown(await deposits.list_issued(call.books, call.caller, name, query.paging))


@routes.add("GET", "/v1/accounts/{name}/statement", document_type=spreadsheets.CSV)
async def get_issued_statement(call: Call, name: str, query: IssuedQuery) -> Statement | Document:
    """Read an issued statement. It never changes: what is back-dated into it heads the next."""
    read = partial(deposits.get_issued, call.books, call.caller, name, query.through)
    if query.format == "csv":
        return spreadsheets.statement_csv(call, name, read)
    return statement_of(await read(query.paging))
