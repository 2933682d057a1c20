"""What the journal's records mean to those downstream, and who hears of each.

An event is made from one immutable record and nothing else, so it is the same whenever it is read.
"""

import asyncio
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.access.callers import LEDGER, Caller, reaches
from bahi.domain.accounts import Terms, is_under
from bahi.domain.errors import Code, Fault
from bahi.domain.journal import (
    Change,
    Entry,
    EntryType,
    KeyGrant,
    Line,
    Notice,
    Record,
    SettingsRecord,
    address_of,
    entry_id,
)
from bahi.domain.sharding import clearing
from bahi.ledger.shard import Shard

PART = "entry.part"

_HOLD_EVENTS: dict[EntryType, str] = {
    "hold": "hold.created",
    "amendment": "hold.adjusted",
    "void": "hold.voided",
    "expiry": "hold.expired",
}


class Event(Struct, frozen=True, gc=False):
    """A journal record, as the feed presents it."""

    id: str
    type: str
    shard: str
    record: Record


class Selection(Struct, frozen=True):
    """The events that a reader asks for, of those that it may see."""

    types: tuple[str, ...] = ()  # Empty: all. `hold.*` is a family.
    prefix: str | None = None
    caller: Caller = LEDGER


def events_of(shard: Shard, record: Record) -> list[Event]:
    """Return a record's event, if it has one. An entry that spans shards has two at its home."""
    address = entry_id(shard.number, record.stamp.seq, record.stamp.created_at)
    id = address.replace("je_", "ev_")
    if isinstance(record, Change):
        if record.type.endswith((".mirrored", ".confirmed")):
            return []
        if record.stamp.by_operator and isinstance(
            record.subject, Notice | KeyGrant | SettingsRecord
        ):
            return []  # Keys, webhooks and the like are for the log of actions.
        type = record.subject.event if isinstance(record.subject, Notice) else record.type
        return [Event(id, type, shard.name, record)]

    type = _HOLD_EVENTS.get(record.type, "entry.posted")
    if not record.span and not record.is_part:
        return [Event(id, type, shard.name, record)]
    whole = [Event(id, type, shard.name, _without_balances(record))] if record.span else []
    part = _local_part(record)
    return [*whole, Event(f"{id}p", PART, shard.name, part)] if part.lines else whole


async def selected(
    shards: Sequence[Shard], events: Iterable[Event], selection: Selection
) -> list[Event]:
    """Return the events that a selection asks for, and that its caller may see.

    A key with prefixes sees an event only if the event concerns accounts, and the key reaches them
    all.
    """
    chosen = [event for event in events if _is_of(selection.types, event.type)]
    if prefix := selection.prefix:
        names = await asyncio.gather(*(accounts_in(shards, event.record) for event in chosen))
        chosen = [
            event
            for event, accounts in zip(chosen, names, strict=True)
            if any(is_under(name, prefix) for name in accounts)
        ]
    if selection.caller.prefixes:
        names = await asyncio.gather(*(_accounts_behind(shards, event.record) for event in chosen))
        chosen = [
            event
            for event, accounts in zip(chosen, names, strict=True)
            if accounts and all(reaches(selection.caller, name) for name in accounts)
        ]
    return chosen


def _is_of(types: tuple[str, ...], type: str) -> bool:
    return not types or type in types or f"{type.partition('.')[0]}.*" in types


def _without_balances(entry: Entry) -> Entry:
    """Blank an entry's balances. Other shards book theirs later, so only the parts have them."""

    def blank(lines: tuple[Line, ...]) -> tuple[Line, ...]:
        return tuple(replace(line, version=0, balance_after=None) for line in lines)

    return replace(
        entry,
        postings=blank(entry.postings),
        reserved=blank(entry.reserved),
        released=blank(entry.released),
    )


def _local_part(entry: Entry) -> Entry:
    names = set(clearing.local_accounts(entry))

    def local(lines: tuple[Line, ...]) -> tuple[Line, ...]:
        return tuple(line for line in lines if line.account in names)

    return replace(
        entry,
        postings=local(entry.postings),
        reserved=local(entry.reserved),
        released=local(entry.released),
        span=None,
        is_part=True,
    )


async def accounts_in(shards: Sequence[Shard], record: Record) -> list[str]:
    """Return the names of the accounts that a record concerns."""
    match record:
        case Entry(type="amendment", target_id=str(hold_id), is_part=False):  # It may have no line.
            return (await _at_home(shards, hold_id)).accounts
        case Entry():
            return record.accounts
        case Change(subject=Terms(name=name) | Notice(account=str(name))):
            return [name]
    return []


async def _accounts_behind(shards: Sequence[Shard], record: Record) -> list[str]:
    """Return the accounts of a part's whole entry, since the part repeats its metadata."""
    if isinstance(record, Entry) and record.is_part:
        record = await _at_home(shards, record.id)
    return await accounts_in(shards, record)


async def _at_home(shards: Sequence[Shard], id: str) -> Entry:
    home = address_of(id).shard
    entry = await shards[home].entry(id) if home < len(shards) else None
    if entry is None:
        raise Fault(Code.UNAVAILABLE, f"the home of {id} does not show it")
    return entry
