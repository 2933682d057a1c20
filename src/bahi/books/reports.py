"""Sums over many accounts. Each comes from one statement, and so from one moment."""

from collections.abc import AsyncGenerator
from typing import Any

from msgspec import Struct

from bahi.books.balances import NOW, Moment
from bahi.books.ledger import Books
from bahi.books.paging import MAX_PAGE_ROWS, Page, Pager, Paging
from bahi.books.statements import Period
from bahi.domain.access import Caller
from bahi.domain.accounts import AccountType, Side, normal_side
from bahi.storage import queries
from bahi.storage.connections import Row

SQL = queries.load("bahi.books", "reports")


class TrialQuery(Struct, frozen=True):
    period: Period
    prefix: str | None
    depth: int  # How many segments of a name make its group.


class TrialRow(Struct, frozen=True):
    """Balances are on the normal side. A currency's total has no prefix, and is debit-normal."""

    prefix: str | None
    type: AccountType | None
    currency: str
    normal: Side
    opening: int
    debits: int
    credits: int
    closing: int


class TrialBalance(Struct, frozen=True):
    totals: list[TrialRow]
    rows: Page[TrialRow]


class Total(Struct, frozen=True):
    currency: str
    accounts: int
    normal: Side  # Debit, unless every account is credit-normal.
    posted: int
    pending_debits: int | None
    pending_credits: int | None


class _Place(Struct, frozen=True, array_like=True):
    through: int
    currency: str = ""
    prefix: str = ""
    type: str = ""


async def get_trial_balance(
    books: Books, caller: Caller, query: TrialQuery, paging: Paging
) -> TrialBalance:
    pager = Pager(books.id, paging, _Place, "trial balance", query)
    place = pager.place or await _start(books, query)
    found = await books.reports.fetch(*_statement(caller, query, place, pager.rows_to_fetch))
    rows = [_row_of(row) for row in found]

    def place_after(row: TrialRow) -> _Place:
        return _Place(place.through, row.currency, row.prefix or "", row.type or "")

    page = pager.page([row for row in rows if row.prefix], place_after)
    return TrialBalance([row for row in rows if not row.prefix], page)


async def stream_trial_balance(
    books: Books, caller: Caller, query: TrialQuery
) -> AsyncGenerator[list[TrialRow]]:
    """Every row and then the totals, computed once and read in flat memory."""
    statement = _statement(caller, query, await _start(books, query), limit=None)
    totals: list[TrialRow] = []
    async with books.exports.session() as connection, connection.transaction(readonly=True):
        cursor = await connection.cursor(*statement)
        while found := await cursor.fetch(MAX_PAGE_ROWS):
            rows = [_row_of(row) for row in found]
            totals += [row for row in rows if not row.prefix]
            yield [row for row in rows if row.prefix]
    yield totals


async def get_totals(
    books: Books, caller: Caller, prefix: str | None, moment: Moment, *, only_fx: bool = False
) -> list[Total]:
    statement = queries.bind(
        SQL["totals"],
        prefix=prefix,
        only_fx=only_fx,
        reach=caller.prefixes,
        before=moment.before,
        known_before=moment.known_before,
    )
    return [
        Total(
            currency=row["currency"],
            accounts=row["accounts"],
            normal="credit" if row["credit_normal"] else "debit",
            posted=-row["net_debits"] if row["credit_normal"] else row["net_debits"],
            pending_debits=row["pending_debits"] if moment == NOW else None,
            pending_credits=row["pending_credits"] if moment == NOW else None,
        )
        for row in await books.reports.fetch(*statement)
    ]


async def _start(books: Books, query: TrialQuery) -> _Place:
    statement = queries.bind(SQL["last_record"], known_before=query.period.known_before)
    [row] = await books.lookups.fetch(*statement)
    return _Place(row["seq"])


def _statement(
    caller: Caller, query: TrialQuery, place: _Place, limit: int | None
) -> tuple[Any, ...]:
    return queries.bind(
        SQL["trial_balance"],
        start=query.period.start,
        end=query.period.end,
        prefix=query.prefix,
        depth=query.depth,
        reach=caller.prefixes,
        through=place.through,
        after_currency=place.currency,
        after_prefix=place.prefix,
        after_type=place.type,
        limit=limit,
    )


def _row_of(row: Row) -> TrialRow:
    normal = normal_side(row["type"]) if row["type"] else "debit"
    sign = 1 if normal == "debit" else -1
    return TrialRow(
        prefix=row["prefix"],
        type=row["type"],
        currency=row["currency"],
        normal=normal,
        opening=sign * row["opening"],
        debits=row["debits"],
        credits=row["credits"],
        closing=sign * (row["opening"] + row["debits"] - row["credits"]),
    )
