"""An open shard: its connections, and its writer at work."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol, TypeVar
from zoneinfo import ZoneInfo

from bahi.domain.errors import Fault
from bahi.domain.journal import Entry
from bahi.ledger.archive.reader import Archive
from bahi.ledger.read.records import NOTHING_RECALLED, Archived, Recalled, entries_named
from bahi.ledger.setup.sites import Site
from bahi.ledger.sharding.shard_clock import ShardClock
from bahi.ledger.write.inbox import Inbox, WriterQueue
from bahi.ledger.write.writer import Writer
from bahi.storage.postgres import queries
from bahi.storage.postgres.coalescing import Coalescer, Key, Value
from bahi.storage.postgres.commits import Replicated
from bahi.storage.postgres.connections import (
    FRESH_PLANS,
    INDEX_WALKS,
    Connection,
    ConnectionCheck,
    Pool,
    Row,
)
from bahi.storage.postgres.schema import shard_schema
from bahi.storage.vault.vault import Vault
from bahi.telemetry import metrics
from bahi.telemetry.tasks import start_supervised

SQL = queries.load(__file__, "layout")

WRITE_SECONDS = 8
READ_SECONDS = 5
REPORT_SECONDS = 60
EXPORT_SECONDS = 600

PATIENT = {**FRESH_PLANS, "idle_in_transaction_session_timeout": "60s"}

Asked = TypeVar("Asked")


class RemoteWriter(WriterQueue, Protocol):
    """A shard's writer in another of the server's processes."""

    async def recent_failure(self) -> Fault | None:
        """Return why a write failed in the last few seconds. Raise if the writer is silent."""

    async def replicated_version(self) -> int:
        """Return the latest version of the head that the writer knows the standby to have."""


@dataclass(frozen=True)
class Options:
    """The settings with which a server opens a ledger."""

    queue_limit: int = 10_000
    require_standby: bool = False
    vault: Vault | None = None  # Without one, nothing that was pruned can be read.
    sandbox_database: str | None = None  # None: the sandbox's books are in the ledger's.
    # Returns a shard's writer by the shard's number and name, or None if it is to run right here.
    remote_writer: Callable[[int, str], RemoteWriter | None] | None = None
    largest_pool: int | None = None  # For a process that has a part of its server's connections.

    def pool_size(self, usual: int) -> int:
        """Return how many connections a pool gets."""
        return min(usual, self.largest_pool or usual)


@dataclass(frozen=True, eq=False, slots=True)
class Shard:
    """One journal and its accounts, with its writer and a pool for each kind of work."""

    number: int
    name: str
    reserved: bool
    is_founder: bool
    inbox: WriterQueue
    recent_failure: Callable[[], Awaitable[Fault | None]]  # The writer's.
    standby: Replicated | None  # None: none is required.
    background: Pool
    lookups: Pool  # A few rows by their keys.
    history: Pool  # Statements and past balances.
    reports: Pool  # Searches, and sums over many accounts.
    exports: Pool  # Reports that wait on their reader.
    archive: Archive
    replica: "Shard | None" = None  # This shard, but reading from its replica.
    primary: "Shard | None" = None  # Set only on a replica.
    clock: ShardClock = field(default_factory=ShardClock, init=False)
    _coalescers: dict[Hashable, Coalescer[Any, Any]] = field(default_factory=dict, init=False)

    def coalesced(
        self,
        fetch: Callable[..., Awaitable[Mapping[Key, Value]]],
        *more: Hashable,
        is_old: bool = False,
    ) -> Coalescer[Key, Value]:
        """Return the one coalescer that calls `fetch(self, *more, keys)`.

        Look-ups that may need the archive (`is_old`) get a second one, so that no others wait or
        fail with them.
        """
        name = (fetch, more, is_old)
        if (coalescer := self._coalescers.get(name)) is None:
            coalescer = self._coalescers[name] = Coalescer(partial(fetch, self, *more))
        return coalescer

    def look_up(
        self, fetch: Callable[..., Awaitable[Mapping[str, Value]]], entry_id: str
    ) -> asyncio.Future[Value | None]:
        """Fetch something by its entry's id, in one query with concurrent look-ups."""
        return self.coalesced(fetch, is_old=self.archive.may_hold(entry_id)).get(entry_id)

    def entry(self, id: str) -> asyncio.Future[Entry | None]:
        """Look up an entry whose home is this shard."""
        return self.look_up(_entries, id)

    async def head(self) -> Row:
        """Read the end of the journal, with the periods, the policy and the layout."""
        [head] = await self.lookups.fetch(SQL["head"])
        return head

    async def read(
        self,
        pool: Pool,
        find: Callable[[Connection, int, Asked, Recalled], Awaitable[Value]],
        asked: Asked,
    ) -> Value:
        """Call a function of `records`, again with any archived entries that it needs."""
        recalled = NOTHING_RECALLED
        while True:
            async with pool.session() as connection:
                try:
                    return await find(connection, self.number, asked, recalled)
                except Archived as archived:
                    seqs = archived.seqs
            recalled = {**recalled, **await self.archive.recall(seqs)}


async def _entries(shard: Shard, ids: list[str]) -> dict[str, Entry]:
    return {entry.id: entry for entry in await shard.read(shard.lookups, entries_named, ids)}


async def _recent_failure(writer: Writer) -> Fault | None:
    return writer.recent_failure


@asynccontextmanager
async def open_shard(
    row: Row, site: Site, zone: ZoneInfo, options: Options, on_connect: ConnectionCheck
) -> AsyncIterator[Shard]:
    """Open a shard's pools and start its writer, until the block ends."""
    number = row["number"]
    remote = options.remote_writer(number, site.name) if options.remote_writer else None
    standby = None
    if options.require_standby:
        standby = Replicated(remote.replicated_version if remote else None)
    async with AsyncExitStack() as stack:

        def pool(
            url: str | None, size: int, seconds: int, settings: Mapping[str, str], **more: Any
        ) -> Pool:
            assert url
            made = Pool(
                url,
                shard_schema(number),
                size=options.pool_size(size),
                deadline_s=seconds,
                settings=settings,
                label=f"the database of shard {site.name}",
                on_connect=on_connect,
                **more,
            )
            stack.push_async_callback(made.close)
            return made

        def readers(url: str | None, *, primary: bool, **more: Any) -> dict[str, Any]:
            more["primary"] = primary
            lookups = pool(url, 4, READ_SECONDS, INDEX_WALKS, **more)
            return {
                "lookups": lookups,
                "archive": Archive(number, site.name, lookups, options.vault, on_primary=primary),
                "history": pool(url, 3, REPORT_SECONDS, INDEX_WALKS, **more),
                "reports": pool(url, 4, REPORT_SECONDS, FRESH_PLANS, **more),
                "exports": pool(url, 2, EXPORT_SECONDS, PATIENT, **more),
            }

        reading = readers(
            site.database, primary=True, afterwards=standby.confirm if standby else None
        )

        def start_writer() -> tuple[WriterQueue, Callable[[], Awaitable[Fault | None]]]:
            inbox = Inbox(site.name, options.queue_limit)
            metrics.QUEUED.labels(site.name).set_function(lambda: inbox.size)
            writing = pool(site.database, 2, WRITE_SECONDS, INDEX_WALKS)
            writer = Writer(inbox, writing, reading["archive"], number, site.name, zone, standby)
            task = start_supervised(f"writer:{site.name}", writer.run, pause_s=0.05)
            stack.callback(task.cancel)
            return inbox, partial(_recent_failure, writer)

        inbox, recent_failure = (remote, remote.recent_failure) if remote else start_writer()
        shard = Shard(
            number,
            site.name,
            row["reserved"],
            row["is_founder"],
            inbox,
            recent_failure,
            standby,
            background=pool(site.database, 2, REPORT_SECONDS, INDEX_WALKS),
            **reading,
        )
        if site.replica_database:
            replica = replace(shard, primary=shard, **readers(site.replica_database, primary=False))
            shard = replace(shard, replica=replica)
        yield shard
