"""Pages and cursors. A cursor holds all that the next page needs, so servers keep nothing."""

import base64
from collections.abc import Callable, Sequence
from datetime import datetime
from hashlib import blake2b
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from bahi.domain.errors import invalid_field

MAX_PAGE_ROWS = 1000

Item = TypeVar("Item")
Place = TypeVar("Place")

_CHECK_BYTES = 8
_LAST_SEQ = 2**63 - 1


class Paging(Struct, frozen=True):
    """The page that a request asks for."""

    limit: int = 100
    after: str | None = None


class Page(Struct, Generic[Item], frozen=True):
    """A page of a list. `next` is the cursor of the following page, or null on the last."""

    data: list[Item]
    next: str | None


class Position(Struct, frozen=True, array_like=True):
    """A record's place on a shard, with its time, since a restored backup reuses numbers."""

    shard: int
    seq: int
    created_at: datetime | None  # None: the start of an empty journal.


class Positions(Struct, frozen=True, array_like=True):
    """A place in the records of several shards."""

    seqs: dict[int, int]  # By shard, the last that was passed.
    last: Position


class Pager(Generic[Place]):
    """One request's paging. Its cursors work only on this ledger, with these filters."""

    def __init__(self, ledger_id: bytes, paging: Paging, place: type[Place], *filters: object):
        self._check_key = blake2b(ledger_id + msgspec.json.encode(filters)).digest()
        self._limit = paging.limit
        self.rows_to_fetch = paging.limit + 1  # One more shows whether there is a next page.
        self.place = self._decode(paging.after, place) if paging.after else None

    def page(self, items: Sequence[Item], place_of: Callable[[Item], Place]) -> Page[Item]:
        """Make a page from up to `rows_to_fetch` items, with a cursor if they overflow it."""
        shown = list(items[: self._limit])
        if len(items) <= self._limit:
            return Page(shown, None)
        return Page(shown, self.cursor(place_of(shown[-1])))

    def cursor(self, place: Place) -> str:
        """Encode a place as a cursor."""
        body = msgspec.json.encode(place)
        return base64.urlsafe_b64encode(self._check(body) + body).decode().rstrip("=")

    def _decode(self, cursor: str, place: type[Place]) -> Place:
        try:
            raw = base64.urlsafe_b64decode(cursor + "===")
            check, body = raw[:_CHECK_BYTES], raw[_CHECK_BYTES:]
            if check == self._check(body):
                return msgspec.json.decode(body, type=place)
        except ValueError:
            pass
        raise invalid_field(
            "after", "must be the `next` of an earlier page that had the same filters"
        )

    def _check(self, body: bytes) -> bytes:
        return blake2b(body, key=self._check_key, digest_size=_CHECK_BYTES).digest()


def interleaved(
    pager: Pager[Positions], found: list[tuple[Position, Item]], *, newest_first: bool
) -> Page[Item]:
    """Merge each shard's next rows into one page, in recorded order."""
    found.sort(
        key=lambda pair: (pair[0].created_at, pair[0].shard, pair[0].seq), reverse=newest_first
    )

    def place_after(last: tuple[Position, Item]) -> Positions:
        seqs = dict(pager.place.seqs) if pager.place else {}
        if newest_first and not pager.place:  # Later pages must not gain newer records.
            seqs = {position.shard: position.seq + 1 for position, _ in reversed(found)}
        shown = found[: pager.rows_to_fetch - 1]
        return Positions(seqs | {position.shard: position.seq for position, _ in shown}, last[0])

    page = pager.page(found, place_after)
    return Page([item for _, item in page.data], page.next)


def seq_range(pager: Pager[Positions], shard: int, *, newest_first: bool) -> dict[str, int]:
    """Return the bounds, both exclusive, of a shard's records that are still to come."""
    if pager.place is None:
        return {"above": 0, "below": _LAST_SEQ}
    passed = pager.place.seqs.get(shard, 0)
    return {"above": 0, "below": passed} if newest_first else {"above": passed, "below": _LAST_SEQ}
