"""Operators' settings and manual decisions for the features.

They are journal records, so they are sealed, logged and subject to four eyes like any other. One
may be approved long after it was asked for, so a feature acts on what it reads here, and never on
the request.
"""

from collections.abc import Sequence
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller
from bahi.domain.commands import RecordSettings, make_request
from bahi.domain.journal import SettingsRecord, Stamp
from bahi.ledger import Books, carry_out, try_one
from bahi.ledger.read import records
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Pool

SQL = queries.load(__file__)

Setting = TypeVar("Setting")

_encode = msgspec.json.Encoder(order="sorted").encode


class StoredRecord(Struct, frozen=True):
    """A settings record, with who stored it and when."""

    stamp: Stamp
    record: SettingsRecord


def new(
    matter: Literal["settings", "rulings", "entries"], action: str, id: str, data: Struct | None
) -> SettingsRecord:
    """Make a settings record. `data` is a stored format: add fields with defaults, rename none."""
    return SettingsRecord(matter, action, id, _encode(data).decode())


async def store(books: Books, caller: Caller, record: SettingsRecord, key: str | None) -> bool:
    """Put a record in the journal, or raise its refusal. Return True if this was a replay."""
    [verdict] = await carry_out(books, make_request(RecordSettings(record), caller, key))
    return verdict.replayed


async def is_stored(books: Books, caller: Caller, record: SettingsRecord, key: str | None) -> bool:
    """Return whether this key has stored the record, so that a repeat need not fit any more."""
    return (await try_one(books, make_request(RecordSettings(record), caller, key))).replayed


async def stored_after(books: Books, actions: Sequence[str], seq: int) -> list[StoredRecord]:
    """Return the records with these actions that follow a sequence number, oldest first."""
    return await _read(books.shards[0].reports, actions, seq)


async def latest(books: Books, action: str, shape: type[Setting]) -> dict[str, Setting]:
    """Return the latest setting for each id, in the order of first appearance. Null removes one."""
    history = await _read(books.shards[0].lookups, [action], 0)
    last = {stored.record.id: stored.record.data for stored in history}
    return {
        id: msgspec.json.decode(data, type=shape) for id, data in last.items() if data != "null"
    }


async def _read(pool: Pool, actions: Sequence[str], after: int) -> list[StoredRecord]:
    rows = await pool.query(SQL["after"], actions=actions, after=after)
    return [
        StoredRecord(change.stamp, change.subject)
        for change in map(records.change_of, sorted(rows, key=lambda row: row["seq"]))
        if isinstance(change.subject, SettingsRecord)
    ]
