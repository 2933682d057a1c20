"""The feed of everything that has happened in the ledger."""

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


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Event(Struct, frozen=True, omit_defaults=True):
    """Something that has happened in the ledger.

    It has one of `entry`, `account` and `data`.
    """

    id: str
    type: str
    created_at: datetime
    shard: str
    principal: str
    has_parts: bool = False  # It spans shards, and each has an `entry.part` of it.
    entry: Entry | None = None
    account: Terms | None = None
    data: dict[str, Any] | None = None


class FeedPage(Struct, frozen=True):
    """A page of events, with the cursor for the next."""

    data: list[Event]
    next: str
    has_more: bool  # If so, ask again at once, even after no events.
    unavailable_shards: list[str]  # Their events come on later pages.


# End of the generated section.


class FeedOptions(TypedDict, total=False):
    """Where to begin reading the feed, and which events to keep."""

    after: str | None  # The `next` of an earlier page.
    start: When | None  # Without `after`: "now", or a time. Default: the beginning.
    types: Sequence[str]
    prefix: str | None


class FeedCalls(Session):
    """The feed."""

    def feed_page(
        self, *, limit: int = 100, wait: int = 0, **options: Unpack[FeedOptions]
    ) -> FeedPage:
        """Return one page of events, oldest first. Pass its `next` as `after` to go on.

        `types` are such as `entry.posted` or `hold.*`, and `prefix` keeps the events of those
        accounts. With `wait`, the server waits that many seconds for an event, so it must be less
        than the client's `timeout_s`. Raises `CursorLost` if a restore has lost the cursor's place.
        """
        types = joined(options.get("types", ())) or None
        query = {**options, "types": types, "limit": limit, "wait": wait}
        return self._get(FeedPage, "/v1/events", query)

    def feed_pages(
        self, *, follow: bool = False, **options: Unpack[FeedOptions]
    ) -> Iterator[FeedPage]:
        """Yield the feed's pages. Handle each, and then save its `next`. Some pages are empty.

        With `follow`, it waits for more and never ends. Without, it raises `Unavailable` at the end
        if a shard was down, since that shard's events are missing.
        """
        wait = _WAIT_SECONDS if follow else 0
        # The first request does not wait, because "now" would have moved if it were retried.
        yield (page := self.feed_page(limit=_PAGE_EVENTS, **options))
        while follow or page.has_more:
            options["after"] = page.next
            yield (page := self.feed_page(limit=_PAGE_EVENTS, wait=wait, **options))
        if names := ", ".join(page.unavailable_shards):
            raise errors.Unavailable(f"the events of these shards are missing: {names}")

    def events(self, **options: Unpack[FeedOptions]) -> Iterator[Event]:
        """List all the events so far. To go on later from the same place, use `feed_pages`."""
        return (event for page in self.feed_pages(**options) for event in page.data)
