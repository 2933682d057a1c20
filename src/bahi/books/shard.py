"""An open shard: its connections, and its writer at work."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

from bahi.books import metrics
from bahi.books.coalescing import Coalescer, Key, Value
from bahi.books.inbox import Inbox
from bahi.books.sites import Site
from bahi.books.writer import Writer
from bahi.storage.commits import Replicated
from bahi.storage.connections import FRESH_PLANS, INDEX_WALKS, Pool, Row
from bahi.storage.schema import shard_schema

WRITE_SECONDS = 8
READ_SECONDS = 5
REPORT_SECONDS = 60
EXPORT_SECONDS = 600

_PATIENT = {**FRESH_PLANS, "idle_in_transaction_session_timeout": "60s"}


@dataclass(frozen=True)
class Options:
    queue_limit: int = 10_000
    require_standby: bool = False


@dataclass(frozen=True, eq=False, slots=True)
class Shard:
    number: int
    name: str
    reserved: bool
    is_founder: bool
    inbox: Inbox
    background: Pool
    lookups: Pool  # A few rows by their keys.
    history: Pool  # Statements and past balances.
    reports: Pool  # Searches, and sums over many accounts.
    exports: Pool  # Reports that wait on their reader.
    replica: "Shard | None" = None  # The same, but reading from a replica.
    primary: "Shard | None" = None  # If this is that.
    _coalescers: dict[Hashable, Coalescer[Any, Any]] = field(default_factory=dict, init=False)

    def coalesced(
        self, fetch: Callable[..., Awaitable[Mapping[Key, Value]]], *more: Hashable
    ) -> Coalescer[Key, Value]:
        """The one coalescer that calls `fetch(self, *more, keys)`."""
        if (coalescer := self._coalescers.get((fetch, more))) is None:
            coalescer = self._coalescers[fetch, more] = Coalescer(partial(fetch, self, *more))
        return coalescer


@asynccontextmanager
async def open_shard(
    row: Row, site: Site, zone: ZoneInfo, options: Options
) -> AsyncIterator[Shard]:
    number = row["number"]
    standby = Replicated() if options.require_standby else None
    async with AsyncExitStack() as stack:

        def pool(
            url: str | None, size: int, seconds: int, settings: Mapping[str, str], **more: Any
        ) -> Pool:
            assert url
            made = Pool(
                url,
                shard_schema(number),
                size=size,
                deadline_s=seconds,
                settings=settings,
                label=f"the database of shard {site.name}",
                **more,
            )
            stack.push_async_callback(made.close)
            return made

        def readers(url: str | None, **more: Any) -> dict[str, Any]:
            return {
                "lookups": pool(url, 4, READ_SECONDS, INDEX_WALKS, **more),
                "history": pool(url, 3, REPORT_SECONDS, INDEX_WALKS, **more),
                "reports": pool(url, 4, REPORT_SECONDS, FRESH_PLANS, **more),
                "exports": pool(url, 2, EXPORT_SECONDS, _PATIENT, **more),
            }

        inbox = Inbox(options.queue_limit)
        metrics.QUEUED.labels(site.name).set_function(lambda: inbox.size)
        writing = pool(site.database, 2, WRITE_SECONDS, INDEX_WALKS)
        writer = Writer(inbox, writing, number, zone, standby)
        stack.callback(asyncio.create_task(writer.run()).cancel)
        shard = Shard(
            number,
            site.name,
            row["reserved"],
            row["is_founder"],
            inbox,
            background=pool(site.database, 2, REPORT_SECONDS, INDEX_WALKS),
            **readers(site.database, afterwards=standby.confirm if standby else None),
        )
        if site.replica_database:
            replica = replace(shard, primary=shard, **readers(site.replica_database, primary=False))
            shard = replace(shard, replica=replica)
        yield shard
