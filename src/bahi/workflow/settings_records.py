"""Operators' settings and rulings for the capabilities.

They are journal records, so they are sealed, logged and subject to four eyes like any other. One
may be approved long after it was asked for, so a capability acts on what it reads here, and never
on the request.
"""

from collections.abc import Sequence
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller
from bahi.domain.commands import RecordSettings, Submission, make_request
from bahi.domain.decide import Rejection
from bahi.domain.errors import Refusal
from bahi.domain.journal import SettingsRecord, Stamp
from bahi.ledger import Books, dry_run, submit
from bahi.ledger.read import records
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

Setting = TypeVar("Setting")

_encode = msgspec.json.Encoder(order="sorted").encode


class StoredRecord(Struct, frozen=True):
    stamp: Stamp
    record: SettingsRecord


def new(
    matter: Literal["settings", "rulings", "entries"], action: str, id: str, data: Struct | None
) -> SettingsRecord:
    """The form of `data` is a stored format: add fields with defaults, and never rename one."""
    return SettingsRecord(matter, action, id, _encode(data).decode())


async def store(books: Books, caller: Caller, it: SettingsRecord, key: str | None) -> bool:
    """Whether that key had given it before."""
    decision = await submit(books, Submission((make_request(RecordSettings(it), caller, key),)))
    assert not isinstance(decision, Rejection)
    [verdict] = decision
    if isinstance(verdict.result, Refusal):
        raise verdict.result
    return verdict.replayed


async def is_stored(books: Books, caller: Caller, it: SettingsRecord, key: str | None) -> bool:
    """For a request that no longer fits, perhaps because its first copy has had its effect."""
    trial = await dry_run(books, Submission((make_request(RecordSettings(it), caller, key),)))
    return not isinstance(trial.decision, Rejection) and trial.decision[0].replayed


async def stored_after(books: Books, actions: Sequence[str], seq: int) -> list[StoredRecord]:
    statement = queries.bind(SQL["after"], actions=actions, after=seq)
    changes = map(records.change_of, await books.shards[0].reports.fetch(*statement))
    return [
        StoredRecord(it.stamp, it.subject)
        for it in changes
        if isinstance(it.subject, SettingsRecord)
    ]


async def latest(books: Books, action: str, shape: type[Setting]) -> dict[str, Setting]:
    """The latest of each id, in the order in which they first came. Null removes one."""
    statement = queries.bind(SQL["after"], actions=[action], after=0)
    changes = map(records.change_of, await books.shards[0].lookups.fetch(*statement))
    latest = {
        it.subject.id: it.subject.data for it in changes if isinstance(it.subject, SettingsRecord)
    }
    return {
        id: msgspec.json.decode(data, type=shape) for id, data in latest.items() if data != "null"
    }
