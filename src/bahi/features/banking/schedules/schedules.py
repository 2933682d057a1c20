"""Adds, reads and cancels schedules: standing orders, recurring fees and post-dated entries."""

from datetime import date, datetime
from typing import Literal

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import (
    LEDGER,
    Caller,
    require_accounts,
    require_force,
    require_role,
    require_template,
)
from bahi.domain.entries.legs import Legs
from bahi.domain.entries.rules import check_balanced
from bahi.domain.errors import invalid_field
from bahi.domain.money import Amount
from bahi.domain.times import LATEST
from bahi.features.banking import settings
from bahi.features.banking.end_of_day import runs
from bahi.features.banking.schedules.recurrence import Every, MonthEnd, Recurrence
from bahi.features.banking.transfers import orders
from bahi.features.banking.transfers.orders import Order
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.periods import DAY
from bahi.ledger.rows import LAST_ID, derived_id, fetch, found, record_of, write
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings, requests
from bahi.workflow.requests import Answer, Asked, Claim

SQL = queries.load(__file__)

IfShort = Literal["skip", "retry", "overdraw"]
ScheduleState = Literal["active", "finished", "cancelled"]

_LAST_NUMBER = 2**31 - 1


class Plan(Asked, frozen=True, tag="schedule.requested"):
    """What a schedule makes, which is a transfer or an entry, and when. It is a stored format."""

    recurrence: Recurrence
    transfer: Order | None = None
    legs: Legs = ()
    kind: str = "scheduled"
    reference: str | None = None
    if_short: IfShort = "skip"
    retry_days: int = 0

    @property
    def accounts(self) -> list[str]:
        """The ledger's accounts that it names."""
        return self.transfer.accounts if self.transfer else [leg.account for leg in self.legs]


class ScheduledPosting(Struct, frozen=True):
    """A posting of the entry that a schedule makes."""

    account: str
    amount: Amount
    currency: str


class Schedule(Struct, frozen=True):
    """A transfer or an entry that is made on a later day, once or again and again."""

    id: str
    state: ScheduleState
    start: date
    every: Every
    until: date | None
    month_end: MonthEnd
    if_short: IfShort
    retry_days: int
    transfer: Order | None
    postings: list[ScheduledPosting]
    kind: str | None
    reference: str | None
    next_on: date | None
    created_at: datetime
    created_by: str


class ScheduleAttempt(Struct, frozen=True):
    """One try at one occurrence of a schedule, and what came of it."""

    number: int
    due_on: date
    tried_on: date
    state: Literal["planned", "made", "retrying", "missed"]
    reason: str | None
    entry_id: str | None
    transfer_id: str | None


def plan_of(row: Row) -> Plan:
    """Return the plan that a schedule's row stores."""
    return msgspec.json.decode(row["plan"], type=Plan)


async def add(books: Books, caller: Caller, key: str | None, plan: Plan) -> Answer[Schedule]:
    """Check and store a schedule, once for this key."""
    require_accounts(caller, plan.accounts)
    if plan.if_short == "overdraw":
        require_role(caller, "operator", "scheduling an entry that may overdraw")
        require_force(caller)

    async def carry_out(claim: Claim) -> Schedule:
        await write(
            books,
            SQL["add"],
            id=claim.id,
            accounts=plan.accounts,
            plan=msgspec.json.encode(plan).decode(),
            start=plan.recurrence.start,
            by=caller.principal,
        )
        return await get(books, LEDGER, claim.id)

    return await requests.answer_once(
        books,
        caller,
        key,
        plan,
        id=derived_id(books, "sch", key or ""),
        account=plan.accounts[0],
        check=lambda: _check(books, caller, plan),
        carry_out=carry_out,
        shape=Schedule,
    )


async def cancel(books: Books, caller: Caller, id: str) -> Schedule:
    """Cancel a schedule. An attempt that has begun goes on."""
    require_role(caller, "service", "cancelling a schedule")
    require_template(caller, None)
    await get(books, caller, id)
    await requests.check_four_eyes(books, caller)
    await write(books, SQL["cancel"], id=id)
    if (schedule := await get(books, caller, id)).state == "cancelled":
        await bookings.announce(books, "schedule.cancelled", None, id)
    return schedule


async def get(books: Books, caller: Caller, id: str) -> Schedule:
    """Return a schedule, if the caller may reach all its accounts."""
    row = found(await fetch(books, SQL["schedule"], id=id), "schedule", id)
    require_accounts(caller, row["accounts"])
    return _schedule_of(row)


async def find(
    books: Books, caller: Caller, account: str | None, state: ScheduleState | None, paging: Paging
) -> Page[Schedule]:
    """Return a page of the schedules that the caller may reach, newest first."""
    pager = Pager(books.id, paging, tuple[datetime, str], "schedules", account, state)
    before, below = pager.place or (LATEST, LAST_ID)
    rows = await books.bulk.query(
        SQL["schedules"],
        before=before,
        below=below,
        account=account,
        state=state,
        reach=caller.prefixes,
        limit=pager.rows_to_fetch,
    )
    schedules = [_schedule_of(row) for row in rows]
    return pager.page(schedules, lambda schedule: (schedule.created_at, schedule.id))


async def attempts_of(
    books: Books, caller: Caller, id: str, paging: Paging
) -> Page[ScheduleAttempt]:
    """Return a page of a schedule's attempts, newest first."""
    await get(books, caller, id)
    pager = Pager(books.id, paging, int, "attempts", id)
    below = pager.place or _LAST_NUMBER
    rows = await fetch(books, SQL["attempts"], id=id, below=below, limit=pager.rows_to_fetch)
    return pager.page(
        [record_of(row, ScheduleAttempt) for row in rows], lambda attempt: attempt.number
    )


async def _check(books: Books, caller: Caller, plan: Plan) -> None:
    if plan.if_short == "overdraw":
        await requests.check_four_eyes(books, caller, matter="forced")
    bank = await settings.get(books)
    earliest = await runs.next_day(books, bank) + DAY
    if plan.recurrence.start < earliest:
        raise invalid_field("start", f"must be {earliest} or later: earlier days have begun")
    if plan.transfer:
        await orders.check(books, bank, plan.transfer)
    check_balanced(plan.legs)
    for leg in plan.legs:
        await bookings.terms_of(books, leg.account, leg.currency)


def _schedule_of(row: Row) -> Schedule:
    plan = plan_of(row)
    return Schedule(
        id=row["id"],
        state=row["state"],
        **msgspec.structs.asdict(plan.recurrence),
        if_short=plan.if_short,
        retry_days=plan.retry_days,
        transfer=plan.transfer,
        postings=[ScheduledPosting(leg.account, leg.amount, leg.currency) for leg in plan.legs],
        kind=None if plan.transfer else plan.kind,
        reference=plan.reference,
        next_on=row["try_on"],
        created_at=row["created_at"],
        created_by=row["created_by"],
    )
