"""Lists the payments that make up a provider's clearing balance.

Every posting on the account goes into exactly one item, and the items that come to 0 are left out.
So the list sums to the balance, whatever has or has not been matched.
"""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from datetime import date, datetime
from typing import Annotated

from msgspec import Meta, Struct

from bahi.domain.access.callers import Caller
from bahi.domain.errors import invalid
from bahi.domain.money import Amount
from bahi.features.reconciliation import store
from bahi.features.reconciliation.sources import Source, check_reader, get_sources, named
from bahi.ledger import Books, Pager, Paging
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row

SQL = queries.load(__file__)

_ROWS_AT_ONCE = 5000
_AGES = {"0-3 days": 3, "4-7 days": 7, "8-30 days": 30, "over 30 days": None}


class ClearingItem(Struct, frozen=True):
    reference: str | None
    amount: Amount
    since: date
    age_days: int
    state: str
    batch: str | None
    entry_id: str | None
    case: str | None


class ClearingList(Struct, frozen=True, kw_only=True):
    source: str
    account: str
    currency: str
    known_at: Annotated[datetime | None, Meta(description="Of the last record that it has")]
    balance: Annotated[Amount, Meta(description="Debits are positive. The items sum to it")]
    items: int
    by_state: dict[str, Amount]
    by_age: dict[str, Amount]
    reported_balance: Annotated[Amount, Meta(description="What the provider holds, by its files")]
    reported_through: date | None
    difference: Annotated[Amount, Meta(description="The balance, less the reported one")]
    fees_to_book: Annotated[Amount, Meta(description="Taken from what it holds, and not booked")]
    data: list[ClearingItem]
    next: str | None


async def get_list(books: Books, caller: Caller, name: str, paging: Paging) -> ClearingList:
    """Return a page of the items, oldest first, with totals. Each page has its own snapshot."""
    source, today = await provider_named(books, caller, name), datetime.now(books.zone).date()
    pager = Pager(books.id, paging, tuple[date, int], "clearing", source.id)
    day, first = pager.place or (date.min, -1)
    async with _itemised(books, source) as connection:
        rows = await store.fetch(
            connection, SQL["page"], day=day, first=first, limit=pager.rows_to_fetch
        )
        sums = await connection.fetch(SQL["sums"])
        [head] = await store.fetch(connection, SQL["head"], source=source.id, today=today)
    by_state: dict[str, int] = {}
    by_age = dict.fromkeys(_AGES, 0)
    for state, since, amount, _ in sums:
        by_state[state] = by_state.get(state, 0) + amount
        age = (today - since).days
        band = next(label for label, most in _AGES.items() if most is None or age <= most)
        by_age[band] += amount
    page = pager.page(rows, lambda row: (row["day"], row["first"]))
    return ClearingList(
        source=source.name,
        account=source.settings.account,
        currency=source.settings.currency,
        items=sum(row["count"] for row in sums),
        by_state=by_state,
        by_age=by_age,
        difference=head["balance"] - head["reported_balance"],
        data=[_item(row, today) for row in page.data],
        next=page.next,
        **head,
    )


async def every_item(books: Books, source: Source) -> AsyncGenerator[list[ClearingItem]]:
    """Yield all the items from one snapshot, a chunk at a time."""
    today = datetime.now(books.zone).date()
    async with _itemised(books, source) as connection:
        cursor = await connection.cursor(SQL["all"])
        while rows := await cursor.fetch(_ROWS_AT_ONCE):
            yield [_item(row, today) for row in rows]


async def provider_named(books: Books, caller: Caller, name: str) -> Source:
    """Return the source with this name, and refuse a bank."""
    check_reader(caller)
    source = named(await get_sources(books), name)
    if source.is_bank:
        raise invalid(f"{name} is a bank, and only a provider's account clears")
    return source


@asynccontextmanager
async def _itemised(books: Books, source: Source) -> AsyncIterator[Connection]:
    async with (
        books.bulk.session() as connection,
        connection.transaction(isolation="repeatable_read"),
    ):
        await connection.execute(SQL["prepare"])
        since = source.settings.since or date.min
        await store.fetch(connection, SQL["itemise"], source=source.id, since=since)
        yield connection


def _item(row: Row, today: date) -> ClearingItem:
    return ClearingItem(
        reference=row["reference"],
        amount=row["amount"],
        since=row["day"],
        age_days=max((today - row["day"]).days, 0),
        state=row["state"],
        batch=row["batch"],
        entry_id=row["entry_id"],
        case=store.id_of("case", row["case_id"]),
    )
