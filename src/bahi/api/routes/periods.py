"""Periods"""

from datetime import date
from typing import Annotated

from msgspec import Meta, Struct, field

from bahi.api import writes
from bahi.api.decoding import Reason, Strict
from bahi.api.routing import Call, Routes
from bahi.books import periods
from bahi.domain import journal
from bahi.domain.commands import SetPeriods
from bahi.domain.permissions import authorise_request
from bahi.domain.text import parse_reason
from bahi.domain.times import check_day

routes = Routes()


class Closing(Strict, kw_only=True):
    through: Annotated[date, Meta(description="A past day, in the ledger's zone")]


class Reopening(Strict, kw_only=True):
    start: Annotated[date, Meta(description="The first day to open")] = field(name="from")
    reason: Reason


class Periods(Struct):
    closed_through: date | None
    closing_through: Annotated[date | None, Meta(description="Never before `closed_through`")]


@routes.add("GET", "/v1/periods")
async def get_periods(call: Call) -> Periods:
    """Read how far the books are closed."""
    return _periods(await periods.get_periods(call.books))


@routes.add("POST", "/v1/periods/begin-closing")
async def begin_closing(call: Call, body: Closing) -> Periods:
    """From now on, only an operator's entries that give a reason may be effective by this day."""
    return await _set(call, SetPeriods("begin_closing", check_day(body.through, "through")))


@routes.add("POST", "/v1/periods/close")
async def close_period(call: Call, body: Closing) -> Periods:
    """Refuse every entry that is effective by this day. Once this answers, its balances stand."""
    command = SetPeriods("close", check_day(body.through, "through"))
    authorise_request(call.caller, command)
    await periods.note_day_end(call.books, command.day)
    closed = await _set(call, command)
    await periods.drain(call.books)
    return closed


@routes.add("POST", "/v1/periods/reopen")
async def reopen_period(call: Call, body: Reopening) -> Periods:
    """Open the books again from a day on."""
    reason = parse_reason(body.reason, "reason")
    command = SetPeriods("reopen", check_day(body.start, "from"), reason)
    authorise_request(call.caller, command)
    await periods.note_day_end(call.books, command.day - periods.DAY)
    return await _set(call, command)


async def _set(call: Call, command: SetPeriods) -> Periods:
    return _periods(await writes.carry_out(call, command, journal.Periods))


def _periods(shown: journal.Periods) -> Periods:
    return Periods(shown.closed_through, shown.closing_through)
