"""The feed's calls."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, TypedDict, Unpack

from msgspec import Struct

from bahi.client import errors
from bahi.client.models import Entry, Terms
from bahi.client.requests import When
from bahi.client.session import Session, joined

_PAGE_EVENTS = 1000
_WAIT_SECONDS = 20  # Within the default time-out.


class Event(Struct, frozen=True, omit_defaults=True):
    id: str
    type: str
    created_at: datetime
    shard: str
    principal: str
    has_parts: bool = False
    entry: Entry | None = None
    account: Terms | None = None
    data: dict[str, Any] | None = None


class FeedPage(Struct, frozen=True):
    data: list[Event]
    next: str
    has_more: bool
    unavailable_shards: list[str]


class FeedOptions(TypedDict, total=False):
    after: str | None  # The `next` of an earlier page.
    start: When | None  # Without `after`: "now", or a time. Default: the beginning.
    types: Sequence[str]
    prefix: str | None


class FeedCalls(Session):
    def feed_page(
        self, *, limit: int = 100, wait: int = 0, **options: Unpack[FeedOptions]
    ) -> FeedPage:
        """With `wait`, which must be less than the client's time-out, it is a long poll."""
        types = joined(options.get("types", ())) or None
        query = {**options, "types": types, "limit": limit, "wait": wait}
        return self._get(FeedPage, "/v1/events", query)

    def feed_pages(
        self, *, follow: bool = False, **options: Unpack[FeedOptions]
    ) -> Iterator[FeedPage]:
        """Handle each page, and then keep its `next`. Some are empty.

        With `follow` they never end. Without, a shard that is down is an error at the end.
        """
        wait = _WAIT_SECONDS if follow else 0
        # The first does not wait: were it tried again, "now" would have moved.
        yield (page := self.feed_page(limit=_PAGE_EVENTS, **options))
        while follow or page.has_more:
            options["after"] = page.next
            yield (page := self.feed_page(limit=_PAGE_EVENTS, wait=wait, **options))
        if names := ", ".join(page.unavailable_shards):
            raise errors.Unavailable(f"the events of these shards are missing: {names}")

    def events(self, **options: Unpack[FeedOptions]) -> Iterator[Event]:
        """All that there are so far."""
        return (event for page in self.feed_pages(**options) for event in page.data)
