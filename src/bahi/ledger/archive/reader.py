"""A shard's archive: how much it holds, and the threads that read it."""

import asyncio
import threading
import time
from bisect import bisect_left, bisect_right
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

import structlog
from msgspec import Struct
from msgspec.structs import asdict

from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.journal import Entry, locate_entry
from bahi.ledger.archive.bounds import Bounds, Condition, SealedRange
from bahi.ledger.read import records
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Pool, describe
from bahi.storage.vault.vault import Vault

if TYPE_CHECKING:
    from bahi.ledger.archive.parquet import Reader

SQL = queries.load(__file__, "archive")

# For how long a server believes that pruning has not begun. The first pruning waits that out.
UNPRUNED_SECONDS = 1

_RECALL_SECONDS = 10
_SCAN_SECONDS = 60
_ENTRIES_KEPT = 2000
# Apart, so that a replay or a reversal never waits behind a report.
_RECALLS = ThreadPoolExecutor(2, "archive-recall")
_SCANS = ThreadPoolExecutor(2, "archive-scan")

log = structlog.get_logger()

Answer = TypeVar("Answer")


class Pruned(Struct, frozen=True):
    """How far a shard's journal has been pruned."""

    through: int = 0
    last_created_at: datetime | None = None
    last_effective_at: datetime | None = None


class Archive:
    """The records of one shard that were pruned to the vault."""

    def __init__(
        self, shard: int, name: str, pool: Pool, vault: Vault | None, *, on_primary: bool
    ) -> None:
        self.last_known = Pruned()
        self._shard = shard
        self._name = name
        self._pool = pool
        self._vault = vault
        self._on_primary = on_primary
        self._trusted_until = 0.0
        self._kept: dict[int, Entry] = {}

    def may_hold(self, entry_id: str) -> bool:
        """Guess whether an entry has been pruned, in order to choose a queue for it."""
        last = self.last_known.last_created_at
        return bool(last and (place := locate_entry(entry_id)) and place.created_at <= last)

    async def read_across(self, read: Callable[[Pruned], Awaitable[Answer]]) -> Answer:
        """Do a read of both the tables and the archive, and again if pruning overtook it."""
        while True:
            pruned = self.last_known
            answer = await read(pruned)
            if time.monotonic() >= self._trusted_until:
                await self._refresh()
            if self.last_known.through == pruned.through:
                return answer

    async def ranges(
        self, pruned: Pruned, bounds: Bounds, accounts: Sequence[str] | None = None
    ) -> list[SealedRange]:
        """Return, in order, the seals that may have such entries, or postings to these accounts."""
        latest = pruned.last_effective_at
        if bounds.above >= bounds.through or latest is None or latest < bounds.start:
            return []
        query = SQL["ranges"] + (SQL["of_accounts"] if accounts else "") + SQL["in_order"]
        rows = await self._pool.query(query, names=accounts, **asdict(bounds))
        return [SealedRange(*row) for row in rows]

    async def scan(self, work: "Callable[[Reader], Answer]") -> Answer:
        """Run a blocking read of the files on a thread, with a deadline."""
        return await self._run(work, _SCANS, _SCAN_SECONDS)

    async def recall(self, seqs: Sequence[int]) -> dict[int, Entry]:
        """Return pruned entries by their sequence numbers, or fail if any is missing."""
        found = {seq: self._kept[seq] for seq in seqs if seq in self._kept}
        if wanted := sorted(set(seqs) - found.keys()):
            bounds = Bounds(above=wanted[0] - 1, through=wanted[-1])
            ranges = await self.ranges(await self._refresh(), bounds)
            work = partial(_entries_at, self._shard, ranges, wanted)
            found |= await self._run(work, _RECALLS, _RECALL_SECONDS)
            if lost := [seq for seq in wanted if seq not in found]:
                raise self._fault(f"it lacks record {lost[0]}")
            self._kept = dict(islice((found | self._kept).items(), _ENTRIES_KEPT))
        return found

    async def _refresh(self) -> Pruned:
        asked_at = time.monotonic()
        [(begun, *state)] = await self._pool.fetch(SQL["pruned"])
        self.last_known = Pruned(*state)
        # A replica that is catching up may pass the beginning and the pruning in one moment.
        is_safe = self._on_primary and not begun
        self._trusted_until = asked_at + UNPRUNED_SECONDS if is_safe else 0.0
        return self.last_known

    async def _run(
        self, work: "Callable[[Reader], Answer]", threads: ThreadPoolExecutor, seconds: int
    ) -> Answer:
        if not (vault := self._vault):
            raise self._fault("this process has no vault")
        given_up = threading.Event()

        def run() -> Answer:
            from bahi.ledger.archive.parquet import Reader

            with closing(Reader(vault, self._shard, given_up)) as reader:
                return work(reader)

        try:
            async with asyncio.timeout(seconds):
                return await asyncio.get_running_loop().run_in_executor(threads, run)
        except Refusal:
            raise
        except Exception as error:  # The vault's, Arrow's, or the deadline.
            raise self._fault(describe(error)) from None
        finally:
            given_up.set()

    def _fault(self, cause: str) -> Fault:
        log.warning("archive_unreadable", shard=self._name, cause=cause)
        detail = f"the archive of shard {self._name} cannot be read: {cause}; nothing happened"
        return Fault(Code.UNAVAILABLE, detail)


def among(seqs: Sequence[int], sealed: SealedRange) -> list[int]:
    """Return those of the sorted sequence numbers that a seal covers."""
    return list(seqs[bisect_left(seqs, sealed.first_seq) : bisect_right(seqs, sealed.last_seq)])


def _entries_at(
    shard: int, ranges: list[SealedRange], seqs: list[int], reader: "Reader"
) -> dict[int, Entry]:
    entries: dict[int, Entry] = {}
    for sealed in ranges:
        if wanted := among(seqs, sealed):
            where: list[Condition] = [("seq", "in", wanted)]
            lines = reader.file(sealed, "postings").rows(where)
            lines += reader.file(sealed, "reservations").rows(where)
            for line in lines:
                part = {None: "posted", False: "reserved", True: "released"}[line.get("released")]
                line.update(part=part, name=line["account"], balance=line["balance_after"])
            entries |= records.entries_of(shard, reader.file(sealed, "entries").rows(where), lines)
    return entries
