"""Banking: transfers and schedules"""

from datetime import date
from typing import Annotated

from msgspec import Meta

from bahi.api import views
from bahi.api.bodies.movement_bodies import NewPosting, parse_legs
from bahi.api.decoding import Label, Name, PageQuery, Strict, optional_text
from bahi.api.routing import Call, Routes
from bahi.api.writes import answered
from bahi.domain.accounts import parse_name
from bahi.domain.entries.legs import MAX_LEGS, MIN_LEGS
from bahi.domain.errors import invalid, invalid_field
from bahi.domain.times import check_day
from bahi.features.banking.schedules import schedules
from bahi.features.banking.schedules.recurrence import Every, MonthEnd, Recurrence
from bahi.features.banking.schedules.schedules import (
    IfShort,
    Plan,
    Schedule,
    ScheduleAttempt,
    ScheduleState,
)
from bahi.features.banking.transfers.routes import NewTransfer
from bahi.ledger import Page

routes = Routes()


_RETRY_DAYS, _MAX_RETRY_DAYS = 3, 366


class NewSchedule(Strict, kw_only=True):
    """A schedule of a `transfer`, or of `postings` with an optional `kind` and `reference`."""

    start: Annotated[
        date, Meta(description="Its first occurrence, from which the rest are counted")
    ]
    every: Every = "once"
    until: date | None = None
    month_end: Annotated[MonthEnd, Meta(description="If a month lacks the day")] = "last_day"
    if_short: IfShort = "skip"
    retry_days: Annotated[int, Meta(ge=1, le=_MAX_RETRY_DAYS)] | None = None
    transfer: NewTransfer | None = None
    postings: Annotated[list[NewPosting], Meta(min_length=MIN_LEGS, max_length=MAX_LEGS)] | None = (
        None
    )
    kind: Label | None = None
    reference: Label | None = None

    def parsed(self) -> Plan:
        """Return the plan, or refuse fields that do not go together."""
        if (self.transfer is None) == (self.postings is None):
            raise invalid("give either transfer or postings")
        if self.transfer and (self.kind or self.reference or self.if_short == "overdraw"):
            raise invalid("kind, reference and overdraw are for postings, and not for a transfer")
        if self.retry_days and self.if_short != "retry":
            raise invalid_field("retry_days", "needs if_short to be retry")
        if self.until and check_day(self.until, "until") < self.start:
            raise invalid_field("until", "must not be before start")
        return Plan(
            Recurrence(check_day(self.start, "start"), self.every, self.until, self.month_end),
            self.transfer.parsed() if self.transfer else None,
            parse_legs(self.postings or []),
            optional_text(self.kind, "kind") or "scheduled",
            optional_text(self.reference, "reference"),
            self.if_short,
            (self.retry_days or _RETRY_DAYS) if self.if_short == "retry" else 0,
        )


class SchedulesQuery(PageQuery, kw_only=True):
    """The filters of a list of schedules."""

    account: Name | None = None
    state: ScheduleState | None = None


@routes.add("POST", "/v1/schedules", key="required")
async def add_schedule(call: Call, body: NewSchedule) -> Schedule:
    """Have a transfer or an entry made on a later day, once or again and again."""
    answer = schedules.add(call.books, call.caller, call.key, body.parsed())
    return views.shown(await answered(call, answer))


@routes.add("GET", "/v1/schedules")
async def list_schedules(call: Call, query: SchedulesQuery) -> Page[Schedule]:
    """List schedules, newest first."""
    account = query.account and parse_name(query.account, "account")
    page = await schedules.find(call.books, call.caller, account, query.state, query.paging)
    return views.shown(page)


@routes.add("GET", "/v1/schedules/{id}")
async def get_schedule(call: Call, id: str) -> Schedule:
    """Read a schedule."""
    return views.shown(await schedules.get(call.books, call.caller, id))


@routes.add("GET", "/v1/schedules/{id}/attempts")
async def list_attempts(call: Call, id: str, query: PageQuery) -> Page[ScheduleAttempt]:
    """List what came of each attempt at its occurrences, newest first."""
    return views.shown(await schedules.attempts_of(call.books, call.caller, id, query.paging))


@routes.add("POST", "/v1/schedules/{id}/cancel", noted="schedule.cancelled")
async def cancel_schedule(call: Call, id: str) -> Schedule:
    """Cancel a schedule. An attempt that is under way goes on."""
    return views.shown(await schedules.cancel(call.books, call.caller, id))
