"""Reads what the end-of-day runs have left for one customer: interest and issued statements."""

from datetime import date, datetime
from fractions import Fraction

from msgspec import Struct

from bahi.domain.access.callers import Caller, require_accounts
from bahi.domain.money import Amount
from bahi.domain.times import LATEST, start_of_day
from bahi.features.banking import interest
from bahi.features.banking.end_of_day.state import SQL
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.periods import end_of
from bahi.ledger.read import chart, statements
from bahi.ledger.read.statements import Mark, Period, Statement
from bahi.ledger.rows import fetch, found, record_of
from bahi.storage.postgres.connections import Row


class AccruedInterest(Struct, frozen=True):
    """The interest that an account has accrued and been paid, before tax."""

    account: str
    currency: str
    product: str | None = None
    through: date | None = None
    accrued: Amount = 0
    paid: Amount = 0
    unpaid: Amount = 0
    carried: str = "0"  # The fraction of a minor unit, such as 31/73.


class IssuedStatement(Struct, frozen=True):
    """The period and the balances of a statement that has been issued."""

    account: str
    first_day: date
    through: date
    opening: Amount
    closing: Amount
    issued_at: datetime


def booked(deposit: Row) -> int:
    """Return the whole minor units of interest that have ever been booked as an account's."""
    return interest.whole(deposit["accrued"]) + int(deposit["ahead"])


async def interest_of(books: Books, caller: Caller, name: str) -> AccruedInterest:
    """Return an account's interest as of the last run."""
    currency = (await chart.get_account(books, caller, name)).terms.currency
    for row in await fetch(books, SQL["deposit"], account=name):
        figures = booked(row), row["paid"], booked(row) - row["paid"]
        carried = Fraction(row["accrued"], interest.GRAINS) % 1
        through = None if row["day"] == date.min else row["day"]  # No run has seen it.
        return AccruedInterest(name, currency, row["product"], through, *figures, str(carried))
    return AccruedInterest(name, currency)


async def list_issued(
    books: Books, caller: Caller, name: str, paging: Paging
) -> Page[IssuedStatement]:
    """Return a page of an account's issued statements, newest first."""
    await chart.get_account(books, caller, name)
    pager = Pager(books.id, paging, date, "issued statements", name)
    before = pager.place or LATEST.date()
    rows = await fetch(books, SQL["issued"], account=name, before=before, limit=pager.rows_to_fetch)
    return pager.page(
        [record_of(row, IssuedStatement) for row in rows], lambda issued: issued.through
    )


async def get_issued(
    books: Books, caller: Caller, name: str, through: date, paging: Paging
) -> Statement:
    """Return a page of the lines of the statement that ends on a day."""
    require_accounts(caller, [name])
    rows = await fetch(books, SQL["statement"], account=name, through=through)
    row = found(rows, f"statement of {name} through", str(through))
    period = Period(start_of_day(row["first_day"], books.zone), end_of(through, books.zone))
    start, end = Mark(row["opening"], row["after_seq"]), Mark(row["closing"], row["through_seq"])
    return await statements.get_fixed_statement(books, caller, name, period, start, end, paging)
