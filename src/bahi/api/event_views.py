"""Shows events in one way to the feed, webhooks and Kafka, and parses their filters."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

import msgspec
from msgspec import UNSET, Meta, Raw, Struct, UnsetType

from bahi.api import views
from bahi.api.decoding import described
from bahi.domain.accounts import Terms
from bahi.domain.errors import invalid_field, quoted
from bahi.domain.journal import Change, Entry, Notice, Proposal
from bahi.domain.templating.model import Chart
from bahi.domain.times import LATEST, parse_start
from bahi.ledger.feed import events

MAX_TYPES = 50

_TYPE = re.compile(r"[a-z0-9_]{1,50}\.([a-z0-9_]{1,50}|\*)")

Start = Annotated[
    str, described("`now`, or a date or a time of recording", examples=["now", "2026-10-27"])
]


class Event(Struct, gc=False):
    """It has one of `entry`, `account` and `data`."""

    id: str
    type: str
    created_at: datetime
    shard: str
    principal: str
    has_parts: Annotated[
        bool | UnsetType, Meta(description="It spans shards, and each has an `entry.part` of it")
    ] = UNSET
    entry: views.Entry | UnsetType = UNSET
    account: views.Terms | UnsetType = UNSET
    data: views.Json | UnsetType = UNSET


def event_of(event: events.Event) -> Event:
    """Return an event as the API shows it."""
    stamp = event.record.stamp
    view = Event(event.id, event.type, stamp.created_at, event.shard, stamp.principal)
    match event.record:
        case Entry() as entry:
            view.entry = views.entry_of(entry)
            view.has_parts = True if entry.span else UNSET
        case Change(subject=Terms() as terms):
            view.account = views.terms_of(terms)
        case Change(subject=Notice(data=data)):
            view.data = Raw(data)
        case Change(subject=Chart(version=version)):  # Whole, it could pass Kafka's 1 MB.
            view.data = Raw(msgspec.json.encode({"version": version}))
        case Change(subject=Proposal(id=id)):
            view.data = Raw(msgspec.json.encode({"proposal_id": id}))
        case Change(subject=subject):
            view.data = Raw(msgspec.json.encode(subject))
    return view


def render(event: events.Event) -> bytes:
    """Return an event as JSON."""
    return msgspec.json.encode(event_of(event))


def parse_types(types: Iterable[str]) -> tuple[str, ...]:
    """Return a filter's event types, or refuse a malformed one."""
    parsed = tuple(type.strip() for type in types)
    if len(parsed) > MAX_TYPES:
        raise invalid_field("types", f"may name at most {MAX_TYPES}")
    for type in parsed:
        if not _TYPE.fullmatch(type):
            raise invalid_field(
                "types", f"must look like entry.posted or hold.*, not {quoted(type)}"
            )
    return parsed


def parse_from(text: str, zone: ZoneInfo) -> datetime:
    """Return the time from which to read events. `now` gives the end of time."""
    return LATEST if text == "now" else parse_start(text, "from", zone)
