"""Requests end-of-day runs, drives them in order, and reads what they did."""

from datetime import date, datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from bahi.domain.access.callers import (
    LEDGER,
    Caller,
    require_every_account,
    require_role_everywhere,
    require_template,
)
from bahi.domain.errors import invalid
from bahi.features.banking import settings
from bahi.features.banking.end_of_day.state import SQL, Totals
from bahi.features.banking.settings import Bank
from bahi.ledger import Books, Page, Pager, Paging, periods
from bahi.ledger.periods import DAY
from bahi.ledger.rows import LAST_ID, fetch, found, write
from bahi.storage.postgres.connections import Row
from bahi.telemetry.gauges import LeasedGauge
from bahi.workflow import steps

MAX_DAYS_AT_ONCE = 400
# Across a restart a wrong clock looks like downtime, so an operator must ask for more than this.
MAX_DAYS_UNASKED = 3

WAITING_DAYS = LeasedGauge(
    "bahi_end_of_day_waiting_days", "Days that are over, and too many to be ended unasked", []
)

RunStep = Literal[
    "cut", "accrue", "summarise", "pay", "charge", "schedule", "issue", "check", "announce", "done"
]


class EndOfDay(Struct, frozen=True):
    """How far a day's end-of-day run has come, and what it did."""

    day: date
    step: RunStep
    products: Totals
    entry_id: str | None
    schedules_made: int
    schedules_refused: int
    findings: list[str]
    cut_at: datetime | None
    finished_at: datetime | None
    created_by: str
    stuck_at: datetime | None
    history: list[steps.Note]
    done: Annotated[int, Meta(description="The accounts or records that its step has read")]

    @property
    def id(self) -> str:
        """The day, as text."""
        return str(self.day)


async def request_through(books: Books, caller: Caller, through: date) -> EndOfDay:
    """Request a run for every day up to this one that has none. A day is only ever ended once."""
    require_role_everywhere(caller, "operator", "ending a day")
    require_template(caller, None)
    bank = await settings.get(books)
    await periods.check_over(books, through)
    first = await next_day(books, bank)
    if through < bank.since:
        raise invalid(f"the bank's first day is {bank.since}")
    if (through - first).days >= MAX_DAYS_AT_ONCE:
        raise invalid(f"ask for at most {MAX_DAYS_AT_ONCE} days at once; the next is {first}")
    await write(books, SQL["add"], first=first, through=through, by=caller.principal)
    return await get(books, caller, str(through))


async def request_next(books: Books) -> None:
    """Request the next day's run if it is due. One at a time, so catching up can be stopped."""
    bank = await settings.get(books)
    day = await next_day(books, bank)
    days_over = (await books.today() - day).days if bank.automatic else 0
    WAITING_DAYS.set(days_over if days_over > MAX_DAYS_UNASKED else 0)
    if 0 < days_over <= MAX_DAYS_UNASKED and not await fetch(books, SQL["first_unfinished"]):
        await write(books, SQL["add"], first=day, through=day, by=LEDGER.principal)


async def drive_in_order(saga: steps.Steps, books: Books) -> None:
    """Run the unfinished days in order, since each builds on the one before it.

    A day that a wrong clock asked for waits until it is truly over.
    """
    tried = None
    while (first := await fetch(books, SQL["first_unfinished"])) and first[0]["id"] != tried:
        tried = first[0]["id"]
        if date.fromisoformat(tried) < await books.today():
            await steps.drive(books, saga, tried)


async def next_day(books: Books, bank: Bank) -> date:
    """Return the first day whose run has not been requested."""
    [[last]] = await fetch(books, SQL["last_asked_for"])
    return last + DAY if last else bank.since


async def get(books: Books, caller: Caller, day: str) -> EndOfDay:
    """Return the run of a day."""
    require_every_account(caller, "reading the end of a day")
    return _end_of_day(found(await fetch(books, SQL["run"], id=day), "end of the day", day))


async def list_all(books: Books, caller: Caller, paging: Paging) -> Page[EndOfDay]:
    """Return a page of the runs, newest first."""
    require_every_account(caller, "reading the end of a day")
    pager = Pager(books.id, paging, str, "nights")
    rows = await fetch(books, SQL["runs"], below=pager.place or LAST_ID, limit=pager.rows_to_fetch)
    return pager.page([_end_of_day(row) for row in rows], lambda run: run.id)


def _end_of_day(row: Row) -> EndOfDay:
    derived = {
        "day": row["id"],
        "products": msgspec.json.decode(row["totals"]),
        "schedules_made": row["made"],
        "schedules_refused": row["refused"],
        "history": steps.history_of(row),
    }
    return msgspec.convert({**row, **derived}, EndOfDay)
