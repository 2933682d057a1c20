"""Holds what every step of an end-of-day run works from, and records how far it has come."""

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
MOST_FINDINGS = 100


class ProductTotals(Struct):
    """What an end-of-day run did for the accounts of one product."""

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
    """The bank's settings and its journals, as one run saw them."""

    bank: Bank
    snapshot: list[int]  # The last record that counts, on each shard. Its column is `cut`.

    def on(self, books: Books, shard: int) -> Extent:
        """Return the part of a shard's journal that the run saw."""
        return Extent(
            books.shards[shard], self.snapshot[shard] if shard < len(self.snapshot) else 0, []
        )


@dataclass(frozen=True, slots=True)
class Run:
    """An end-of-day run. It is stored, and its keys are made, under the name `night`."""

    row: Row
    day: date
    cut_off: datetime  # The first instant of the next day.
    view: View
    last: View | None  # The view of the day before's run.

    @property
    def bank(self) -> Bank:
        """The settings that the run works by."""
        return self.view.bank

    def key(self, act: str, subject: str = "") -> str:
        """Return the idempotency key of one of the run's entries."""
        return f"night:{self.day}:{act}:{subject}"

    def totals(self) -> Totals:
        """Return a copy to add to. It is stored with the progress, so nothing counts twice."""
        stored = msgspec.json.decode(self.row["totals"], type=Totals)
        return {
            name: ProductTotals(product.currency) for name, product in self.bank.products.items()
        } | stored


@dataclass(frozen=True, slots=True)
class Chunk:
    """The next accounts by name. It is as quick to read if its step wants few of them, or none."""

    wanted: list[Row]
    read: int
    last: str  # The last that was read.


async def load_run(books: Books, row: Row) -> Run:
    """Return the run that a row stores, with the view of the run before it."""
    day = date.fromisoformat(row["id"])
    before = await fetch(books, SQL["run"], id=str(day - DAY))
    last = _view_of(before[0]) if before else None
    return Run(row, day, end_of(day, books.zone), _view_of(row), last)


async def next_deposits(
    books: Books, run: Run, wanted: Callable[[Product], object]
) -> Chunk | None:
    """Return the step's next chunk, with the deposits of the products that it wants. None: done."""
    products = {name for name, product in run.bank.products.items() if wanted(product)}
    if not products:
        return None
    rows = await books.bulk.query(SQL["deposits"], after=run.row["passed"], limit=ACCOUNTS_AT_ONCE)
    # A worker that was paused until a later run finds none of its day.
    deposits = [row for row in rows if row["day"] == run.day and row["product"] in products]
    return Chunk(deposits, len(rows), rows[-1]["account"]) if rows else None


def next_chunk(
    note: str, run: Run, chunk: Chunk, totals: Totals, changes: Mapping[str, object] | None = None
) -> Next:
    """Stay at this step, and go on after a chunk."""
    progress = {
        "passed": chunk.last,
        "done": run.row["done"] + chunk.read,
        "totals": msgspec.json.encode(totals).decode(),
    }
    return Next(note, {**progress, **(changes or {})})


def go_to(step: str, note: str, changes: Mapping[str, object] | None = None) -> Next:
    """Go to the start of another step."""
    return Next(note, {"step": step, "shard": 0, "passed": "", "done": 0, **(changes or {})})


def _view_of(row: Row) -> View:
    return View(msgspec.json.decode(row["settings"], type=Bank), row["cut"])
