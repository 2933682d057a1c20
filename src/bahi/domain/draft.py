"""Holds the part of the books that one batch touches, as the batch changes it."""

from collections import ChainMap
from collections.abc import MutableMapping
from datetime import datetime
from typing import TypeVar
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import fields, replace

from bahi.domain.accounts import Account, Counters
from bahi.domain.commands import RefusedRequest, Request
from bahi.domain.journal import (
    Entry,
    EntryState,
    Matter,
    MetadataKey,
    Periods,
    Record,
    Stamp,
    entry_id,
)
from bahi.domain.money import Currency
from bahi.domain.sharding.messages import KeyOwnership, Reserve
from bahi.domain.templating.model import Chart

Key = TypeVar("Key")
Value = TypeVar("Value")


class Draft(Struct):
    """One shard's state in memory, with the records and refusals that are still to be written."""

    shard: int
    seq: int  # Of the last record.
    now: datetime  # The true time, by which deadlines, limits and default dates go.
    zone: ZoneInfo
    shards: int = 1  # In the ledger. 0 while one is being added.
    periods: Periods = Periods()
    policy: tuple[Matter, ...] = ()
    last_account_id: int = 0
    is_rehearsal: bool = False
    # A wrong clock may have left the head in the future, and recorded times never fall.
    ahead_at: datetime | None = None  # While it is there, the time just after it.
    ahead_through: int = 0  # The last record that an earlier batch made while it was there.

    # Read from the database, then kept up to date.
    claims: MutableMapping[str, Record] = {}  # By idempotency key.
    refusals: MutableMapping[str, RefusedRequest] = {}
    accounts: MutableMapping[str, Account] = {}
    counters: MutableMapping[str, Counters] = {}
    currencies: MutableMapping[str, Currency] = {}
    metadata_keys: MutableMapping[str, MetadataKey] = {}
    charts: MutableMapping[int, Chart] = {}  # By version.
    targets: MutableMapping[str, EntryState] = {}  # By entry id.
    key_owners: MutableMapping[str, KeyOwnership] = {}  # If passed on.
    lasting_keys: MutableMapping[str, bool] = {}  # Among those.
    reserves: MutableMapping[str, Reserve | None] = {}  # By saga.
    # By shard, the id of the last record from it, and of the last for it if that has been read.
    received: MutableMapping[int, str] = {}
    sent: MutableMapping[int, str] = {}

    # To be written.
    new_records: list[Record] = []
    new_refusals: list[RefusedRequest] = []

    @property
    def recorded_at(self) -> datetime:
        """Return the `created_at` of this batch's records, which is later than the last's."""
        return self.ahead_at or self.now

    def made_at(self, entry: Entry) -> datetime:
        """Return when an entry was truly made, or an earlier time if that is not known."""
        if self.ahead_at or entry.stamp.seq <= self.ahead_through:
            return min(entry.stamp.created_at, entry.effective_at)
        return entry.stamp.created_at

    def stamp(self, request: Request) -> Stamp:
        """Return the stamp of the next record."""
        caller = request.caller
        return Stamp(
            self.seq + 1,
            self.recorded_at,
            caller.principal,
            request.key,
            request.fingerprint,
            caller.is_operator,
            caller.approver,
        )

    def append(self, record: Record) -> None:
        """Add a record to the journal, and let it claim its idempotency key."""
        self.seq = record.stamp.seq
        self.new_records.append(record)
        if record.stamp.key is not None:
            self.claims[record.stamp.key] = record
        if self.shards != 1:
            self._note_sent(record)

    def _note_sent(self, record: Record) -> None:
        if isinstance(record, Entry):
            if record.span:
                self.sent.update(dict.fromkeys(record.span.places.values(), record.id))
        elif record.concerns_every_shard:
            id = entry_id(self.shard, record.stamp.seq, record.stamp.created_at)
            self.sent.update(dict.fromkeys(self.sent, id))

    def copy(self) -> "Draft":
        """Return an independent copy that has nothing to write."""
        twin = replace(self, new_records=[], new_refusals=[])
        for name in _TABLES:
            setattr(twin, name, dict(getattr(self, name)))
        return twin

    def fork(self) -> "Draft":
        """Return a cheap trial copy, whose changes reach this draft only through `adopt`."""
        trial = replace(self, new_records=[], new_refusals=[])
        for name in _TABLES:
            setattr(trial, name, ChainMap({}, getattr(self, name)))
        return trial

    def adopt(self, trial: "Draft") -> None:
        """Take over the changes and the records of a trial."""
        self.seq, self.last_account_id = trial.seq, trial.last_account_id
        self.periods, self.policy = trial.periods, trial.policy
        self.new_records += trial.new_records
        for name in _TABLES:
            getattr(self, name).update(self.changes_in(getattr(trial, name)))

    @staticmethod
    def changes_in(table: MutableMapping[Key, Value]) -> MutableMapping[Key, Value]:
        """Return what a trial has changed in one of its tables."""
        assert isinstance(table, ChainMap)
        return table.maps[0]


_TABLES = [table.name for table in fields(Draft) if table.default_factory is dict]
