"""Dead letters"""

from typing import Annotated

from msgspec import Meta

from bahi.api.bodies.movement_bodies import Force
from bahi.api.decoding import Label, PageQuery, Reason, Strict, parse_json
from bahi.api.routing import Call, Routes
from bahi.domain.errors import Code
from bahi.domain.text import parse_key, parse_reason
from bahi.features.ingest import dead_letters, ingest
from bahi.features.ingest.bodies import EventItem, IfClosed, plan_item
from bahi.features.ingest.dead_letters import DeadLetter, LetterStatus
from bahi.ledger import Page

routes = Routes()


class LettersQuery(PageQuery, kw_only=True):
    status: LetterStatus = "open"
    source: Label | None = None
    code: Code | None = None
    event_id: Label | None = None


class Dismissal(Strict, kw_only=True):
    reason: Reason


class LetterRedrive(Dismissal, kw_only=True):
    event: Annotated[EventItem | None, Meta(description="To book in place of its text")] = None
    if_closed: IfClosed = "refuse"
    force: Force = False


@routes.add("GET", "/v1/dead-letters")
async def list_dead_letters(call: Call, query: LettersQuery) -> Page[DeadLetter]:
    """List the messages that could not be booked, oldest first."""
    wanted = dead_letters.Filter(query.status, query.source, query.code, query.event_id)
    return await dead_letters.list_letters(call.books, call.caller, wanted, query.paging)


@routes.add("GET", "/v1/dead-letters/{id}")
async def get_dead_letter(call: Call, id: str) -> DeadLetter:
    """Read a dead letter, with its message."""
    return await dead_letters.get_letter(call.books, call.caller, id)


@routes.add(
    "POST",
    "/v1/dead-letters/{id}/redrive",
    role="operator",
    max_body_mib=8,
    noted="dead_letter.redriven",
)
async def redrive_dead_letter(call: Call, id: str, body: LetterRedrive) -> DeadLetter:
    """Book a dead letter by today's chart and balances. At most one attempt posts."""
    reason = parse_reason(body.reason, "reason")
    letter = await dead_letters.get_to_act_on(call.books, call.caller, id)
    if letter.status == "booked":
        call.replayed = True
        return letter
    if mended := body.event:
        event = mended.planned(call.books, parse_key(str(mended.id), "id"), body.if_closed)
    else:
        item = parse_json(letter.text.encode(), "the message")
        event = plan_item(call.books, item, body.if_closed)
    return await ingest.redrive(call.books, call.caller, letter, event, reason, body.force)


@routes.add("POST", "/v1/dead-letters/{id}/dismiss", role="operator", noted="dead_letter.dismissed")
async def dismiss_dead_letter(call: Call, id: str, body: Dismissal) -> DeadLetter:
    """Take a dead letter off the open list, and book nothing."""
    reason = parse_reason(body.reason, "reason")
    letter = await dead_letters.get_to_act_on(call.books, call.caller, id)
    return await dead_letters.close(call.books, call.caller, letter, None, reason)
