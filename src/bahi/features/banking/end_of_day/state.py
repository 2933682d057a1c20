"""What every step of a night works from, and how it says how far it has come."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime

import msgspec
from msgspec import Struct

from bahi.domain.money import Amount
from bahi.features.banking.settings import Bank, Product
from bahi.ledger import Books
from bahi.ledger.periods import DAY, end_of
from bahi.ledger.read.snapshots import Extent
from bahi.ledger.rows import fetch
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.workflow.steps import Next

SQL = queries.load(__file__, "end_of_day")

ACCOUNTS_AT_ONCE = 2000


class ProductTotals(Struct):
    currency: str
    accounts: int = 0
    interest_accrued: Amount = 0
    interest_paid: Amount = 0
    accounts_paid: int = 0
    accounts_unpaid: int = 0
    fees: Amount = 0
    fees_refused: int = 0
    statements: int = 0


Totals = dict[str, ProductTotals]


@dataclass(frozen=True, slots=True)
class View:
    """The bank's terms and its journals, as one night saw them."""

    bank: Bank
    cut: list[int]

    def on(self, books: Books, shard: int) -> Extent:
        return Extent(books.shards[shard], self.cut[shard] if shard < len(self.cut) else 0, [])


@dataclass(frozen=True, slots=True)
class Night:
    row: Row
    day: date
    cut_off: datetime  # The first instant of the next day.
    view: View
    last: View | None  # Of the night before.

    @property
    def bank(self) -> Bank:
        return self.view.bank

    def key(self, act: str, subject: str = "") -> str:
        return f"night:{self.day}:{act}:{subject}"

    def totals(self) -> Totals:
        """A copy to add to. It is stored with the step's progress, so nothing counts twice."""
        stored = msgspec.json.decode(self.row["totals"], type=Totals)
        return {
            name: ProductTotals(it.currency) for name, it in self.bank.products.items()
        } | stored


async def night_of(books: Books, row: Row) -> Night:
    day = date.fromisoformat(row["id"])
    before = await fetch(books, SQL["night"], id=str(day - DAY))
    last = _view_of(before[0]) if before else None
    return Night(row, day, end_of(day, books.zone), _view_of(row), last)


async def next_deposits(
    books: Books, night: Night, wanted: Callable[[Product], object]
) -> list[Row]:
    products = [name for name, product in night.bank.products.items() if wanted(product)]
    if not products:
        return []
    statement = queries.bind(
        SQL["deposits"],
        day=night.day,
        products=products,
        after=night.row["passed"],
        limit=ACCOUNTS_AT_ONCE,
    )
    async with books.bulk.session() as connection, connection.transaction():
        await connection.execute(SQL["in_index_order"])
        return await connection.fetch(*statement)


def went_on(note: str, passed: str, totals: Totals) -> Next:
    return Next(note, {"passed": passed, "totals": msgspec.json.encode(totals).decode()})


def then(step: str, note: str, changes: Mapping[str, object] | None = None) -> Next:
    return Next(note, {"step": step, "shard": 0, "passed": "", **(changes or {})})


def _view_of(row: Row) -> View:
    return View(msgspec.json.decode(row["settings"], type=Bank), row["cut"])
