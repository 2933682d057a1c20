"""Pages and cursors. A cursor holds all that the next page needs, so servers keep nothing."""

import base64
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from bahi.domain.errors import invalid

MAX_PAGE_ROWS = 1000

Item = TypeVar("Item")
Place = TypeVar("Place")

_CHECK_BYTES = 8


class Paging(Struct, frozen=True):
    limit: int = 100
    after: str | None = None


class Page(Struct, Generic[Item], frozen=True):
    data: list[Item]
    next: str | None


class Pager(Generic[Place]):
    """One request's paging. Its cursors work only on this ledger, with these filters."""

    def __init__(self, ledger_id: bytes, paging: Paging, place: type[Place], *filters: object):
        self._check_key = blake2b(ledger_id + msgspec.json.encode(filters)).digest()
        self._limit = paging.limit
        self.rows_to_fetch = paging.limit + 1  # One more shows whether there is a next page.
        self.place = self._decode(paging.after, place) if paging.after else None

    def page(self, items: Sequence[Item], place_of: Callable[[Item], Place]) -> Page[Item]:
        shown = list(items[: self._limit])
        if len(items) <= self._limit:
            return Page(shown, None)
        body = msgspec.json.encode(place_of(shown[-1]))
        return Page(shown, base64.urlsafe_b64encode(self._check(body) + body).decode().rstrip("="))

    def _decode(self, cursor: str, place: type[Place]) -> Place:
        try:
            raw = base64.urlsafe_b64decode(cursor + "===")
            check, body = raw[:_CHECK_BYTES], raw[_CHECK_BYTES:]
            if check == self._check(body):
                return msgspec.json.decode(body, type=place)
        except ValueError:
            pass
        raise invalid("after must be the `next` of an earlier page that had the same filters")

    def _check(self, body: bytes) -> bytes:
        return blake2b(body, key=self._check_key, digest_size=_CHECK_BYTES).digest()
