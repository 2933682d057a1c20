"""The clock"""

from typing import Annotated

from msgspec import Meta

from bahi.api.decoding import Instant, Reason, Strict
from bahi.api.routing import Call, Routes
from bahi.api.whole_server import WholeServer
from bahi.domain.text import parse_reason
from bahi.domain.times import parse_instant
from bahi.ledger.health import clock_watch
from bahi.ledger.health.clock_watch import ClockState

routes = Routes()


class ClockConfirmation(Strict, kw_only=True):
    """An operator's statement of the true time."""

    time: Annotated[Instant, Meta(description="What time it is, by a clock that you trust")]
    reason: Reason


@routes.add("GET", "/v1/clock")
async def get_clock(call: Call) -> ClockState:
    """Read each shard's clock beside this server's, and whether writes have stopped for it."""
    return await clock_watch.state_of_clock(call.books, call.caller)


@routes.add("POST", "/v1/clock", role="operator")
async def confirm_clock(call: Call, body: ClockConfirmation) -> ClockState:
    """Confirm that a jump of the clock was real, so that every server writes again."""
    time, reason = parse_instant(body.time, "time"), parse_reason(body.reason, "reason")
    await clock_watch.confirm(
        call.books, call.caller, time, reason, call.use(WholeServer).accept_clock
    )
    return await clock_watch.state_of_clock(call.books, call.caller)
