"""Balances, now and as they were."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from bahi.books.chart import no_such_account
from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging
from bahi.domain.access import Caller, require_accounts
from bahi.domain.accounts import Counters, Side, Terms, available_balance, posted_balance
from bahi.storage import queries
from bahi.storage.connections import Row

SQL = queries.load("bahi.books", "accounts")


class Moment(Struct, frozen=True):
    """A place on both clocks. Each bound is the first instant that is left out."""

    before: datetime | None = None  # Effective time.
    known_before: datetime | None = None  # Recorded time.


NOW = Moment()


class Balance(Struct, frozen=True, gc=False):
    account: str
    currency: str
    normal: Side
    posted: int
    # A past balance has none of these.
    pending_debits: int | None = None
    pending_credits: int | None = None
    available: int | None = None
    version: int | None = None


def present_balance(terms: Terms, counters: Counters) -> Balance:
    return Balance(
        terms.name,
        terms.currency,
        terms.normal,
        posted_balance(terms, counters),
        counters.pending_debits,
        counters.pending_credits,
        available_balance(terms, counters),
        None if terms.shared else counters.version,
    )


async def get_balance(books: Books, caller: Caller, name: str, moment: Moment) -> Balance:
    if moment != NOW:
        return (await get_balances(books, caller, [name], moment))[0]
    require_accounts(caller, [name])
    row = await books.balance_rows.get(name)
    if row is None:
        raise no_such_account(name)
    return _present(row)


async def get_balances(
    books: Books, caller: Caller, names: Sequence[str], moment: Moment
) -> list[Balance]:
    """One statement reads them all, so no entry is ever seen in one and not in another."""
    require_accounts(caller, names)
    if moment == NOW:
        rows = await books.lookups.fetch(*queries.bind(SQL["balances"], names=names))
        found = {row["name"]: _present(row) for row in rows}
    else:
        statement = queries.bind(
            SQL["past_balances"],
            names=names,
            before=moment.before,
            known_before=moment.known_before,
        )
        found = {row["name"]: _past(row) for row in await books.history.fetch(*statement)}
    for name in names:
        if name not in found:
            raise no_such_account(name)
    return [found[name] for name in names]


async def list_overdrawn(books: Books, caller: Caller, paging: Paging) -> Page[Balance]:
    """Accounts below their limit, where force or a lowered limit has left them."""
    pager = Pager(books.id, paging, str, "overdrawn")
    statement = queries.bind(
        SQL["overdrawn"], reach=caller.prefixes, after=pager.place or "", limit=pager.rows_to_fetch
    )
    balances = [_present(row) for row in await books.reports.fetch(*statement)]
    return pager.page(balances, lambda balance: balance.account)


def _present(row: Row) -> Balance:
    name = row["name"]
    terms = Terms(
        name,
        row["type"],
        row["currency"],
        owner=name,
        shared=row["shared"],
        overdraft_limit=row["overdraft_limit"],
    )
    counters = Counters(
        row["debits"], row["credits"], row["pending_debits"], row["pending_credits"], row["version"]
    )
    return present_balance(terms, counters)


def _past(row: Row) -> Balance:
    terms = Terms(row["name"], row["type"], row["currency"], owner=row["name"])
    posted = posted_balance(terms, Counters(row["debits"], row["credits"]))
    return Balance(terms.name, terms.currency, terms.normal, posted)
