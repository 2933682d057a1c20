"""The feed"""

from typing import Annotated

from msgspec import Meta, Struct, field

from bahi.api.decoding import Name, PageQuery
from bahi.api.event_views import Event, Start, event_of, parse_from, parse_types
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import parse_name
from bahi.ledger import Pager
from bahi.ledger.feed import feed
from bahi.ledger.feed.events import Selection

routes = Routes()

MAX_WAIT_SECONDS = 60


class FeedQuery(PageQuery, kw_only=True):
    """The filters of the feed, and how long to wait for an event."""

    start: Annotated[
        Start | None, Meta(description="Where to start without `after`. Default: the beginning")
    ] = field(name="from", default=None)
    types: Annotated[str | None, Meta(description="Such as entry.posted,hold.*")] = None
    prefix: Annotated[Name | None, Meta(description="Only events on accounts under this")] = None
    wait: Annotated[
        int, Meta(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait if there is nothing")
    ] = 0


class FeedPage(Struct):
    """A page of events, with the cursor for the next."""

    data: list[Event]
    next: str
    has_more: Annotated[bool, Meta(description="If so, ask again at once, even after no events")]
    unavailable_shards: Annotated[list[str], Meta(description="Their events come on later pages")]


@routes.add("GET", "/v1/events")
async def read_feed(call: Call, query: FeedQuery) -> FeedPage:
    """Read the events after a cursor, oldest first."""
    selection = Selection(
        types=parse_types(query.types.split(",")) if query.types else (),
        prefix=query.prefix and parse_name(query.prefix, "prefix"),
        caller=call.caller,
    )
    start = parse_from(query.start, call.books.zone) if query.start else None
    # No filter is in the cursor: a consumer that comes to want another type keeps its place.
    pager = Pager(call.books.id, query.paging, feed.Place, "events")
    place = pager.place
    if place is None:
        place = await feed.place_at(call.books, start) if start else {}

    if query.wait:
        reading = await _long_poll(call, place, selection, query)
    else:
        reading = await feed.read(call.books, place, selection, query.limit)
    events = [event_of(event) for event in reading.events]
    return FeedPage(events, pager.cursor(reading.place), reading.has_more, reading.unavailable)


async def _long_poll(
    call: Call, place: feed.Place, selection: Selection, query: FeedQuery
) -> feed.Reading:
    assert call.exchange
    services = call.services
    with services.resources.long_polls.place():
        call.has_waited = True
        async with call.exchange.until_hang_up():
            return await feed.wait(
                call.books, place, selection, query.limit, query.wait, services.stopping
            )
