"""Shows the accounts as a tree, and one account."""

from datetime import UTC, datetime
from typing import NamedTuple

from starlette.responses import Response

from bahi.api.moments import span, through
from bahi.api.routes import accounts, balances, entries, reports
from bahi.console.drawings import Point
from bahi.console.routing import Pages
from bahi.console.visit import Visit
from bahi.domain.times import TICK
from bahi.features.audit.checks import routes as check_routes
from bahi.ledger.read.tree import Branch

pages = Pages()

_PICKERS = ("from", "as_of", "known_at")
_SMALL_BRANCH = 6  # Accounts. It is shown open.
_MOST_OPENED = 25
_MOST_DRAWN = 500  # Lines. The balance of a busier account is sampled.
_SAMPLES = 60
_MOST_BESIDE = 20  # Of its holds, and of its open items.


class Node(NamedTuple):
    """A branch of the tree, with its children if it is shown open."""

    branch: Branch
    children: list["Node"]


@pages.add("/accounts")
async def tree(visit: Visit) -> Response:
    """Show the branches under a prefix, with the small ones open."""
    page = await visit.read(reports.list_branches, **visit.paged("prefix"))
    nodes = [Node(branch, []) for branch in page.data]
    small = [node for node in nodes if _is_small(node.branch)]
    for _ in range(_MOST_OPENED):
        if small:
            parent = small.pop(0)
            below = await visit.read(reports.list_branches, prefix=parent.branch.name)
            parent.children.extend(Node(branch, []) for branch in below.data)
            small += [node for node in parent.children if _is_small(node.branch)]
    return visit.page("books/tree.html", nodes=nodes, next=page.next)


def _is_small(branch: Branch) -> bool:
    return not branch.is_account and sum(total.accounts for total in branch.totals) <= _SMALL_BRANCH


@pages.add("/accounts/{name}")
async def account_page(visit: Visit, name: str) -> Response:
    """Show an account's balance, history, statement, holds and open items."""
    account = await visit.read(accounts.get_account, name)
    moment = visit.filters("as_of", "known_at")
    open_items = None
    if account.clearing:
        open_items = await visit.read(check_routes.list_open_items, name, limit=_MOST_BESIDE)
    return visit.page(
        "books/account.html",
        account=account,
        balance=await visit.read(balances.get_balance, name, **moment),
        statement=await visit.read(
            balances.get_statement, name, order="desc", **visit.paged(*_PICKERS)
        ),
        points=await _history(visit, name),
        holds=await visit.read(entries.list_open_holds, name, limit=_MOST_BESIDE),
        open_items=open_items,
    )


@pages.add("/accounts/{name}/statement.csv")
async def statement_csv(visit: Visit, name: str) -> Response:
    """Download an account's statement."""
    query = visit.filters(*_PICKERS)
    return await visit.download(balances.get_statement, name, format="csv", **query)


async def _history(visit: Visit, name: str) -> list[Point]:
    query, zone = visit.filters(*_PICKERS), visit.books.zone
    statement = await visit.read(balances.get_statement, name, limit=_MOST_DRAWN, **query)
    if not statement.data:
        return []
    start = span(query.get("from"), None, "", zone)[0] or statement.data[0].effective_at
    now = max(datetime.now(UTC), statement.data[-1].effective_at + TICK)
    end = min(through(query.get("as_of"), "as_of", zone) or now, now) - TICK

    between = [Point(line.effective_at, int(line.balance)) for line in statement.data]
    if statement.next:
        instants = [start + (end - start) * n // _SAMPLES for n in range(_SAMPLES)]
        between = [await _sample(visit, name, at) for at in instants]
    opening, closing = int(statement.opening_balance), int(statement.closing_balance)
    return [Point(start, opening), *between, Point(end, closing)]


async def _sample(visit: Visit, name: str, at: datetime) -> Point:
    moment = {"as_of": at.isoformat(), **visit.filters("known_at")}
    return Point(at, int((await visit.read(balances.get_balance, name, **moment)).posted))
