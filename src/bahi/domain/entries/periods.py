"""Closes and reopens periods. Each shard refuses, by itself, what is effective in a closed one."""

from datetime import date, datetime, timedelta

from msgspec.structs import replace

from bahi.domain.access.callers import has_role
from bahi.domain.commands import Capture, FollowUp, Post, Request, SetPeriods
from bahi.domain.draft import Draft
from bahi.domain.errors import Code, Refusal, invalid
from bahi.domain.journal import Change, ChangeType, Periods
from bahi.domain.templating.model import TemplateUse
from bahi.domain.times import start_of_day

_DAY = timedelta(days=1)


def dated(draft: Draft, request: Request, command: Post | FollowUp, asked: datetime) -> datetime:
    """Return when an entry is effective: as asked, or on the first open day if it is deferred."""
    periods = draft.periods
    if periods.closing_through is None:
        return asked
    first_open = start_of_day(periods.closing_through + _DAY, draft.zone)
    if asked >= first_open:
        return asked
    closed = periods.closed_through
    is_closed = closed is not None and asked < start_of_day(closed + _DAY, draft.zone)
    if not is_closed and command.reason and has_role(request.caller, "operator"):
        return asked
    if isinstance(command, Post | Capture) and command.defer:
        return first_open
    if is_closed:
        raise Refusal(Code.PERIOD_CLOSED, f"the books are closed through {closed}")
    raise Refusal(
        Code.PERIOD_CLOSED,
        f"the books are closing through {periods.closing_through}, and until then take only an "
        f"operator's entries that give a reason",
    )


def template_use(command: Post | FollowUp, effective_at: datetime) -> TemplateUse | None:
    """Return the entry's use of its template, with the event's own time if it was deferred."""
    if command.template and command.effective_at not in (None, effective_at):
        return replace(command.template, deferred_from=command.effective_at)
    return command.template


def set_periods(draft: Draft, request: Request, command: SetPeriods) -> Change:
    """Begin to close, close or reopen the books, and return the record of that."""
    old, day = draft.periods, command.day
    type: ChangeType
    if command.action == "reopen":
        type = "period.reopened"
        closed = old.closed_through and min(old.closed_through, day - _DAY)
        closing = old.closing_through and min(old.closing_through, day - _DAY)
    else:
        _check_past(draft, day)
        type = "period.closed" if command.action == "close" else "period.closing"
        closed = old.closed_through
        if command.action == "close":
            closed = max(closed or day, day)
        closing = max(old.closing_through or day, day)
    if (closed, closing) == (old.closed_through, old.closing_through):
        return Change(draft.stamp(request), "period.confirmed", old)
    draft.periods = Periods(closed, closing, command.reason)
    return Change(draft.stamp(request), type, draft.periods)


def _check_past(draft: Draft, day: date) -> None:
    today = draft.now.astimezone(draft.zone).date()
    if day >= today:
        raise invalid(f"only a past day can close, and in {draft.zone.key} it is {today}")
