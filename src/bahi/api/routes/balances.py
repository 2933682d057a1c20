"""Balances and statements"""

from datetime import datetime
from functools import partial
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct

from bahi.api import spreadsheets, views
from bahi.api.decoding import DayOrInstant, PageQuery
from bahi.api.moments import (
    FreshAsOf,
    KnownAt,
    MomentQuery,
    PeriodQuery,
    Replica,
    choose_source,
    through,
)
from bahi.api.routing import Call, Document, Routes
from bahi.domain.accounts import Side, parse_name
from bahi.domain.errors import invalid_field
from bahi.domain.journal import EntryType
from bahi.domain.times import parse_end
from bahi.ledger import Page
from bahi.ledger.read import balances, statements

MAX_BALANCES = 100

routes = Routes()


class BalancesQuery(MomentQuery, kw_only=True):
    """The accounts whose balances are wanted, and the moment."""

    accounts: Annotated[str, Meta(description=f"Up to {MAX_BALANCES} names, joined by commas")]


class StatementQuery(PeriodQuery, kw_only=True):
    """The period, order and format of a statement."""

    order: Literal["asc", "desc"] = "asc"
    format: Annotated[Literal["json", "csv"], Meta(description="csv: every line")] = "json"
    replica: Replica = False


class RestatementQuery(PageQuery, kw_only=True):
    """A past moment, and the two times at which its balance was known."""

    as_of: DayOrInstant
    first_known_at: DayOrInstant
    known_at: KnownAt = None
    replica: Replica = False


class StatementLine(Struct, gc=False):
    """One posting, with the balance after it."""

    entry_id: str
    type: EntryType
    amount: views.Amount
    balance: views.Amount
    effective_at: datetime
    created_at: datetime
    kind: str | None
    reference: str | None
    metadata: views.Json


class Statement(Struct):
    """Balances are on the normal side. Opening and closing are the same on every page."""

    account: str
    currency: str
    normal: Side
    opening_balance: views.Amount
    closing_balance: views.Amount
    data: list[StatementLine]
    next: str | None
    fresh_as_of: FreshAsOf = UNSET


@routes.add("GET", "/v1/accounts/{name}/balance")
async def get_balance(call: Call, name: str, query: MomentQuery) -> balances.Balance:
    """Read a balance, now or as it was."""
    moment = query.moment(call.books.zone)
    return _shown(await balances.get_balance(call.books, call.caller, name, moment))


@routes.add("GET", "/v1/balances")
async def get_balances(call: Call, query: BalancesQuery) -> Page[balances.Balance]:
    """Read several balances at one moment."""
    names = [parse_name(name, "accounts") for name in query.accounts.split(",")]
    if len(names) > MAX_BALANCES:
        raise invalid_field("accounts", f"names {len(names)} accounts; the limit is {MAX_BALANCES}")
    moment = query.moment(call.books.zone)
    found = await balances.get_balances(call.books, call.caller, names, moment)
    return Page([_shown(balance) for balance in found], None)


@routes.add("GET", "/v1/accounts/{name}/postings", document_type=spreadsheets.CSV)
async def get_statement(call: Call, name: str, query: StatementQuery) -> Statement | Document:
    """Read a statement: posted lines in effective order, with a running balance."""
    period, newest_first = query.period(call.books.zone), query.order == "desc"
    fresh_as_of = await choose_source(call, query.replica, query.after)
    read = partial(
        statements.get_statement, call.books, call.caller, name, period, newest_first=newest_first
    )
    if query.format == "csv":
        return spreadsheets.statement_csv(call, name, read, newest_first=newest_first)
    return statement_of(await read(query.paging), fresh_as_of)


@routes.add("GET", "/v1/accounts/{name}/restatement")
async def get_restatement(call: Call, name: str, query: RestatementQuery) -> Statement:
    """Explain why a past balance changed.

    The opening balance is the one `as_of` a time as known at `first_known_at`, the closing balance
    is the same as known at `known_at` or now, and the lines between them are in recorded order.
    """
    zone = call.books.zone
    first = parse_end(query.first_known_at, "first_known_at", zone, inclusive=True)
    moment = balances.Moment(
        through(query.as_of, "as_of", zone), through(query.known_at, "known_at", zone)
    )
    fresh_as_of = await choose_source(call, query.replica, query.after)
    statement = await statements.get_restatement(
        call.books, call.caller, name, first, moment, query.paging
    )
    return statement_of(statement, fresh_as_of)


def statement_of(statement: statements.Statement, fresh_as_of: FreshAsOf = UNSET) -> Statement:
    """Return a page of a statement as the API shows it."""
    terms = statement.account.terms
    lines = [
        StatementLine(
            line.entry_id,
            line.type,
            views.amount(line.amount),
            views.amount(line.balance),
            line.effective_at,
            line.created_at,
            line.kind,
            line.reference,
            views.document(line.metadata),
        )
        for line in statement.lines.data
    ]
    return Statement(
        account=terms.name,
        currency=terms.currency,
        normal=terms.normal,
        opening_balance=views.amount(statement.opening),
        closing_balance=views.amount(statement.closing),
        data=lines,
        next=statement.lines.next,
        fresh_as_of=fresh_as_of,
    )


def _shown(balance: balances.Balance) -> balances.Balance:
    """Return what `views.shown` would. Nearly every balance can go as it is, far more quickly."""
    size = max(
        abs(balance.posted),
        abs(balance.available or 0),
        balance.pending_debits or 0,
        balance.pending_credits or 0,
    )
    return balance if isinstance(views.amount(size), int) else views.shown(balance)
