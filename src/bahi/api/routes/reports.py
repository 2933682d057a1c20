"""Reports"""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct
from msgspec.structs import asdict

from bahi.api import spreadsheets, views
from bahi.api.decoding import Name, PageQuery
from bahi.api.moments import FreshAsOf, MomentQuery, PeriodQuery, Replica, choose_source
from bahi.api.routing import Call, Document, Routes
from bahi.domain.accounts import AccountType, Side, parse_name
from bahi.ledger import Page
from bahi.ledger.read import activity, balances, reports, tree

routes = Routes()


class TrialBalanceQuery(PeriodQuery, kw_only=True):
    """The period, grouping and format of a trial balance."""

    prefix: Name | None = None
    depth: Annotated[
        Annotated[int, Meta(ge=1, le=100)] | None,
        Meta(description="Segments of a name that make its group. Default: one past the prefix"),
    ] = None
    format: Annotated[Literal["json", "csv"], Meta(description="csv: every row")] = "json"
    replica: Replica = False


class TotalsQuery(MomentQuery, kw_only=True):
    """The accounts to total, and the moment."""

    prefix: Name | None = None
    replica: Replica = False


class TreeQuery(PageQuery, kw_only=True):
    """The branch of the tree to list."""

    prefix: Name | None = None


class CurrencyTotal(Struct):
    """Debits are positive. Over the whole ledger, opening and closing are 0."""

    currency: str
    opening: views.Amount
    debits: views.Amount
    credits: views.Amount
    closing: views.Amount


class TrialRow(Struct):
    """Opening and closing are on the normal side."""

    prefix: str
    type: AccountType
    currency: str
    normal: Side
    opening: views.Amount
    debits: views.Amount
    credits: views.Amount
    closing: views.Amount


class TrialBalance(Struct):
    """A page of the trial balance, with the totals of all its pages."""

    data: list[TrialRow]
    totals: list[CurrencyTotal]
    next: str | None
    fresh_as_of: FreshAsOf = UNSET


class Total(reports.Total, frozen=True):
    """The sum of the accounts under a prefix, in one currency."""

    fresh_as_of: FreshAsOf = UNSET


class Position(Struct):
    """The FX accounts' net in one currency."""

    currency: str
    position: Annotated[views.Amount, Meta(description="Positive: bought more than sold")]


@routes.add("GET", "/v1/reports/trial-balance", document_type=spreadsheets.CSV)
async def get_trial_balance(call: Call, query: TrialBalanceQuery) -> TrialBalance | Document:
    """Read the opening, debits, credits and closing, by currency, prefix and type."""
    prefix = query.prefix and parse_name(query.prefix, "prefix")
    depth = query.depth or (prefix.count(":") + 2 if prefix else 1)
    asked = reports.TrialQuery(query.period(call.books.zone), prefix, depth)
    fresh_as_of = await choose_source(call, query.replica, query.after)
    if query.format == "csv":
        return spreadsheets.trial_balance_csv(call, asked)
    trial = await reports.get_trial_balance(call.books, call.caller, asked, query.paging)
    return TrialBalance(
        data=[
            TrialRow(row.prefix, row.type, row.currency, row.normal, *_amounts(row))
            for row in trial.rows.data
            if row.prefix and row.type
        ],
        totals=[CurrencyTotal(row.currency, *_amounts(row)) for row in trial.totals],
        next=trial.rows.next,
        fresh_as_of=fresh_as_of,
    )


@routes.add("GET", "/v1/reports/totals")
async def get_totals(call: Call, query: TotalsQuery) -> Page[Total]:
    """Read the total of all accounts under a prefix, for each currency."""
    prefix = query.prefix and parse_name(query.prefix, "prefix")
    fresh_as_of = await choose_source(call, query.replica)
    totals = await reports.get_totals(
        call.books, call.caller, prefix, query.moment(call.books.zone)
    )
    dated = [Total(**asdict(total), fresh_as_of=fresh_as_of) for total in totals]
    return Page(views.shown(dated), None)


@routes.add("GET", "/v1/reports/tree")
async def list_branches(call: Call, query: TreeQuery) -> Page[tree.Branch]:
    """List what lies one segment below a prefix, with its present totals."""
    prefix = query.prefix and parse_name(query.prefix, "prefix")
    return views.shown(await tree.list_branches(call.books, call.caller, prefix, query.paging))


@routes.add("GET", "/v1/reports/activity")
async def get_activity(call: Call) -> Page[activity.Minute]:
    """Count the entries that were recorded in each minute of the last hour, oldest first."""
    return Page(await activity.last_hour(call.books, call.caller), None)


@routes.add("GET", "/v1/reports/fx-positions")
async def get_fx_positions(call: Call, query: MomentQuery) -> Page[Position]:
    """Read what the FX accounts have bought, less what they have sold, in each currency."""
    moment = query.moment(call.books.zone)
    totals = await reports.get_totals(call.books, call.caller, None, moment, only_fx=True)
    # Money that comes in is a debit to some asset, and so a credit to the FX account.
    bought = {
        total.currency: total.posted if total.normal == "credit" else -total.posted
        for total in totals
    }
    return Page([Position(code, views.amount(net)) for code, net in bought.items()], None)


@routes.add("GET", "/v1/reports/shortfalls")
async def list_shortfalls(call: Call, query: PageQuery) -> Page[balances.Balance]:
    """List the accounts that are now below their limit, such as after a forced capture."""
    return views.shown(await balances.list_overdrawn(call.books, call.caller, query.paging))


def _amounts(row: reports.TrialRow) -> list[int | str]:
    return [views.amount(amount) for amount in (row.opening, row.debits, row.credits, row.closing)]
