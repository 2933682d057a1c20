"""The feed's calls."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, TypedDict, Unpack

from msgspec import Struct

from bahi.client import errors
from bahi.client.models import Entry, Terms
from bahi.client.requests import When
from bahi.client.session import Session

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
        types = ",".join(options.get("types", ())) or None
        query = {**options, "types": types, "limit": limit, "wait": wait}
        return self._get(FeedPage, "/v1/events", query)

    def events(self, **options: Unpack[FeedOptions]) -> Iterator[Event]:
        """All that there are so far. If a shard is down, the others' come, and then an error."""
        for page in self._pages(0, options):
            yield from page.data
            if page.has_more:
                continue
            if names := ", ".join(page.unavailable_shards):
                raise errors.Unavailable(f"the events of these shards are missing: {names}")
            return

    def follow(self, **options: Unpack[FeedOptions]) -> Iterator[FeedPage]:
        """Pages for ever, of which some are empty. Handle each, and then keep its `next`."""
        return self._pages(_WAIT_SECONDS, options)

    def _pages(self, wait: int, options: FeedOptions) -> Iterator[FeedPage]:
        # The first does not wait: were it tried again, "now" would have moved.
        page = self.feed_page(limit=_PAGE_EVENTS, **options)
        while True:
            yield page
            options["after"] = page.next
            page = self.feed_page(limit=_PAGE_EVENTS, wait=wait, **options)
