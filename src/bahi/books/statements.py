"""An account's lines with a running balance: its statement, and what restated a past balance.

The first page fixes the last record that counts and the balances at both ends. The cursor carries
them, so every page shows the same moment and costs the same.
"""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from bahi.books.balances import Moment
from bahi.books.chart import get_account
from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging
from bahi.domain.access import Caller
from bahi.domain.accounts import Account
from bahi.domain.errors import invalid
from bahi.domain.journal import EntryType, entry_id
from bahi.domain.times import EARLIEST, LATEST
from bahi.storage import queries
from bahi.storage.connections import Pool

SQL = queries.load("bahi.books", "statements")


class Period(Struct, frozen=True):
    start: datetime | None = None
    end: datetime | None = None  # The first instant after it.
    known_before: datetime | None = None


class StatementLine(Struct, frozen=True, gc=False):
    entry_id: str
    seq: int
    leg: int
    type: EntryType
    amount: int
    balance: int  # After this line, on the normal side.
    effective_at: datetime
    created_at: datetime
    kind: str | None
    reference: str | None
    metadata: str | None


class Statement(Struct, frozen=True):
    account: Account
    opening: int
    closing: int
    lines: Page[StatementLine]


class _Place(Struct, frozen=True, array_like=True):
    through: int
    opening: int
    closing: int
    balance: int  # Between the line at this place and the next to be shown.
    at: datetime
    seq: int
    leg: int = -1


async def get_statement(
    books: Books, caller: Caller, name: str, period: Period, paging: Paging, *, newest_first: bool
) -> Statement:
    pager = Pager(books.id, paging, _Place, "statement", name, period, newest_first)
    account = await get_account(books, caller, name)
    place = pager.place or await _start(books, account, period, newest_first)
    query = "newest_first" if newest_first else "oldest_first"
    return await _page(books, books.history, query, account, period, place, pager)


async def get_restatement(
    books: Books,
    caller: Caller,
    name: str,
    first_known_before: datetime,
    moment: Moment,
    paging: Paging,
) -> Statement:
    """The lines that took a past balance from what was first known to what was known later."""
    if moment.known_before and moment.known_before < first_known_before:
        raise invalid("known_at must not be before first_known_at")
    pager = Pager(books.id, paging, _Place, "restatement", name, first_known_before, moment)
    account = await get_account(books, caller, name)
    place = pager.place
    if place is None:
        statement = queries.bind(
            SQL["restated"],
            account_id=account.id,
            end=moment.before or LATEST,
            first_known_before=first_known_before,
            known_before=moment.known_before,
        )
        [row] = await books.history.fetch(*statement)
        was, became = account.terms.sign * row["was"], account.terms.sign * row["became"]
        place = _Place(row["later"], was, became, was, EARLIEST, row["earlier"] + 1)
    period = Period(end=moment.before)
    return await _page(books, books.reports, "restating", account, period, place, pager)


async def _start(books: Books, account: Account, period: Period, newest_first: bool) -> _Place:
    statement = queries.bind(
        SQL["period"],
        account_id=account.id,
        start=period.start,
        end=period.end,
        known_before=period.known_before,
    )
    [row] = await books.history.fetch(*statement)
    opening, closing = account.terms.sign * row["opening"], account.terms.sign * row["closing"]
    if newest_first:
        return _Place(row["through"], opening, closing, closing, period.end or LATEST, 0)
    return _Place(row["through"], opening, closing, opening, period.start or EARLIEST, 0)


async def _page(
    books: Books,
    pool: Pool,
    query: str,
    account: Account,
    period: Period,
    place: _Place,
    pager: Pager[_Place],
) -> Statement:
    statement = queries.bind(
        f"WITH lines AS ({SQL[query]})\n{SQL['with_entries']}",
        account_id=account.id,
        start=period.start or EARLIEST,
        end=period.end or LATEST,
        through=place.through,
        at=place.at,
        seq=place.seq,
        leg=place.leg,
        limit=pager.rows_to_fetch,
    )
    backwards = query == "newest_first"
    sign = account.terms.sign
    lines = []
    balance = place.balance
    for row in await pool.fetch(*statement):
        change = sign * row["amount"]
        after = balance if backwards else balance + change
        balance = after - change if backwards else after
        lines.append(
            StatementLine(
                entry_id(books.shard, row["seq"], row["created_at"]),
                row["seq"],
                row["leg"],
                row["type"],
                row["amount"],
                after,
                row["effective_at"],
                row["created_at"],
                row["kind"],
                row["reference"],
                row["metadata"],
            )
        )

    def place_after(line: StatementLine) -> _Place:
        onward = line.balance - sign * line.amount if backwards else line.balance
        return replace(place, balance=onward, at=line.effective_at, seq=line.seq, leg=line.leg)

    return Statement(account, place.opening, place.closing, pager.page(lines, place_after))
