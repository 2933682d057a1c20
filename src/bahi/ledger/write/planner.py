"""Turning a batch into a plan: its decisions, and the statement that saves them."""

from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct

from bahi.domain.clocks import Reading
from bahi.domain.commands import Submission
from bahi.domain.decide import Decision, decide
from bahi.domain.draft import Draft
from bahi.domain.errors import Code, Fault
from bahi.ledger.clock import CLOCK, Estimator
from bahi.ledger.read.records import Archived, Recalled
from bahi.ledger.write import load, save
from bahi.ledger.write.cache import Cache
from bahi.ledger.write.inbox import Part
from bahi.storage.postgres.connections import Connection, Pool

# After a used key, this many batches read their keys first, so that few writes are wasted.
_BATCHES_AFTER_A_REPLAY = 50


class Plan(Struct, frozen=True):
    """A decided batch, with the statement that saves it."""

    loaded: load.Loaded
    draft: Draft
    decisions: list[Decision | Fault]
    statement: tuple[Any, ...]


class Planner:
    """Plans one shard's batches, with as little reading as its memory of earlier ones allows."""

    def __init__(self, shard: int, zone: ZoneInfo, *, require_standby: bool) -> None:
        self.cache = Cache()
        self._shard = shard
        self._zone = zone
        self._require_standby = require_standby
        self._clock = Estimator()
        self._batches_to_read_keys = 0

    async def plan(self, pool: Pool, batch: list[Part], after: Plan | None) -> Plan:
        """Plan a batch on trust. `after` is the plan that is being written, if one is."""
        needs, reads_keys = self._needs_of(batch), self._batches_to_read_keys > 0
        estimate = None if reads_keys else self._clock.estimate()
        loaded = load.from_cache(needs, self.cache, estimate) if estimate else None
        if loaded is None:
            async with pool.session() as connection:
                loaded = await self._read(connection, batch, needs, reads_keys=reads_keys)
        if after and loaded.head == after.loaded.head:
            loaded = load.on_top_of(loaded, needs, after.draft)
        return self._decided(batch, loaded)

    async def plan_under_lock(self, connection: Connection, batch: list[Part]) -> Plan:
        """Plan a batch with nothing taken on trust, on a connection that has the head locked."""
        loaded = await self._read(connection, batch, self._needs_of(batch), reads_keys=True)
        return self._decided(batch, loaded)

    async def needing_archive(
        self, connection: Connection, parts: list[Part]
    ) -> list[tuple[Part, list[int]]]:
        """Return each part that needs pruned entries, with their places. It halves to find them."""
        try:
            await load.from_database(connection, self._needs_of(parts), _recalled(parts))
        except Archived as archived:
            if len(parts) == 1:
                return [(parts[0], archived.seqs)]
            middle = len(parts) // 2
            earlier = await self.needing_archive(connection, parts[:middle])
            return earlier + await self.needing_archive(connection, parts[middle:])
        return []

    def note_time(self, reading: Reading) -> None:
        """Take in a true reading of the database's clock, from which to estimate the next."""
        self._clock.note(reading)

    def _needs_of(self, parts: list[Part]) -> load.Needs:
        return load.needs_of(self._shard, self._zone, [part.submission for part in parts])

    async def _read(
        self, connection: Connection, batch: list[Part], needs: load.Needs, *, reads_keys: bool
    ) -> load.Loaded:
        loaded = await load.from_database(
            connection, needs, _recalled(batch), self.cache, reads_keys=reads_keys
        )
        draft = loaded.draft
        if draft.claims or draft.refusals or draft.key_owners:
            self._batches_to_read_keys = _BATCHES_AFTER_A_REPLAY
        elif self._batches_to_read_keys:
            self._batches_to_read_keys -= 1
        self.note_time(loaded.reading)
        return loaded

    def _decided(self, batch: list[Part], loaded: load.Loaded) -> Plan:
        CLOCK.check(loaded.reading)
        draft = loaded.draft.copy()
        decisions = [_decide(draft, part.submission) for part in batch]
        statement = save.statement(loaded, draft, require_standby=self._require_standby)
        return Plan(loaded, draft, decisions, statement)


def _recalled(parts: list[Part]) -> Recalled:
    return {seq: entry for part in parts for seq, entry in part.ticket.recalled.items()}


def _decide(draft: Draft, submission: Submission) -> Decision | Fault:
    if submission.shards not in (None, draft.shards):
        return Fault(Code.UNAVAILABLE, "a shard is being added; nothing happened")
    return decide(draft, submission)
