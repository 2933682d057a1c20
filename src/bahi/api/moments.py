"""Parses the query parameters that choose a past moment, a period, or a replica to read from."""

from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

from msgspec import UNSET, Meta, UnsetType, field

from bahi.api.decoding import DayOrInstant, PageQuery, Strict
from bahi.api.routing import Call
from bahi.domain.errors import invalid, invalid_field
from bahi.domain.times import parse_end, parse_start
from bahi.ledger.read.balances import Moment
from bahi.ledger.read.replicas import on_replicas
from bahi.ledger.read.statements import Period

AsOf = Annotated[DayOrInstant | None, Meta(description="Effective up to and including this")]
KnownAt = Annotated[DayOrInstant | None, Meta(description="Recorded up to and including this")]
From = Annotated[DayOrInstant | None, Meta(description="Inclusive")]
To = Annotated[DayOrInstant | None, Meta(description="An instant is exclusive; a date, whole")]
Replica = Annotated[bool, Meta(description="Read from a replica, which may be behind")]
FreshAsOf = Annotated[
    datetime | UnsetType,
    Meta(description="With `replica`, on the first page: nothing recorded before this is missing"),
]


class MomentQuery(Strict, kw_only=True):
    """The query parameters that choose a moment by effective and by recorded time."""

    as_of: AsOf = None
    known_at: KnownAt = None

    def moment(self, zone: ZoneInfo) -> Moment:
        """Return the moment that is asked for."""
        return Moment(through(self.as_of, "as_of", zone), through(self.known_at, "known_at", zone))


class PeriodQuery(PageQuery, kw_only=True):
    """The query parameters that choose a period, and a page of it."""

    start: From = field(name="from", default=None)
    to: To = None
    as_of: AsOf = None
    known_at: KnownAt = None

    def period(self, zone: ZoneInfo) -> Period:
        """Return the period that is asked for."""
        start, end = span(self.start, self.to, "", zone)
        if as_of := through(self.as_of, "as_of", zone):
            end = min(end or as_of, as_of)
            if start and start > end:
                raise invalid_field("as_of", "must not be before from")
        return Period(start, end, through(self.known_at, "known_at", zone))


def through(text: str | None, name: str, zone: ZoneInfo) -> datetime | None:
    """Return the first instant after an inclusive bound, if one is given."""
    return parse_end(text, name, zone, inclusive=True) if text else None


def span(
    start_text: str | None, end_text: str | None, prefix: str, zone: ZoneInfo
) -> tuple[datetime | None, datetime | None]:
    """Return the bounds that `from` and `to` give. `prefix` begins both names in a refusal."""
    start = parse_start(start_text, f"{prefix}from", zone) if start_text else None
    end = parse_end(end_text, f"{prefix}to", zone, inclusive=False) if end_text else None
    if start and end and start > end:
        raise invalid(f"{prefix}to must not be before {prefix}from")
    return start, end


async def choose_source(
    call: Call, replica: bool, after: str | None = None
) -> datetime | UnsetType:
    """Point the call at the replicas, if it asks for them, and return how fresh they are."""
    if replica:
        call.books, fresh_as_of = await on_replicas(call.books)
        if after is None:  # A later page shows the moment of the first.
            call.fresh_as_of = fresh_as_of
    return call.fresh_as_of or UNSET
