"""An open ledger. Each request takes its `Books` from it, with the shards that it has by then."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import partial
from zoneinfo import ZoneInfo

import structlog

from bahi.domain import money
from bahi.domain.errors import Code, Fault, LedgerError, invalid, quoted
from bahi.domain.money import Currency
from bahi.domain.templating.model import Chart
from bahi.ledger import clock
from bahi.ledger.access.api_keys import Keyring
from bahi.ledger.read import records
from bahi.ledger.setup.databases import Identity
from bahi.ledger.setup.sites import Sites
from bahi.ledger.shard import (
    EXPORT_SECONDS,
    PATIENT,
    READ_SECONDS,
    REPORT_SECONDS,
    Options,
    Shard,
    open_shard,
)
from bahi.ledger.sharding.directory import Directory
from bahi.storage.postgres import queries
from bahi.storage.postgres.coalescing import Coalescer
from bahi.storage.postgres.connections import FRESH_PLANS, INDEX_WALKS, Pool, Row, StartupError
from bahi.storage.postgres.schema import LEDGER_SCHEMA

SQL = queries.load(__file__, "layout")

# For how long a server believes that it knows every shard, and the latest chart.
LAYOUT_SECONDS = 1

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Books:
    """What a request needs of the ledger: its shards, its pools and its chart."""

    id: bytes
    zone: ZoneInfo
    options: Options
    keyring: Keyring
    directory: Directory
    common: Pool  # For what features keep once for the whole ledger, in its own schema.
    bulk: Pool  # The same, for work that takes minutes.
    sandbox: Pool  # For the simulated parties' own books, which a restore may leave as they are.
    shards: tuple[Shard, ...]
    chart: Chart = field(default_factory=Chart)
    known_accounts: set[str] = field(default_factory=set)  # Some that need no opening.
    # For messages. It may lack one that another server has registered within the last second.
    currencies: dict[str, Currency] = field(default_factory=dict)

    def message_of(self, error: LedgerError) -> str:
        """Return an error's detail for a person to read, with its amounts in decimals."""
        return money.message_of(error.detail, error.facts, self.currencies)

    async def now(self) -> datetime:
        """Return the ledger's time, or raise `unavailable` while the clock may be wrong."""
        return await clock.now(self.shards[0].lookups)

    async def today(self) -> date:
        """Return the day that `now` falls on in the ledger's zone."""
        return (await self.now()).astimezone(self.zone).date()

    def shard_named(self, name: str) -> Shard:
        """Return the shard with this name, or refuse the request."""
        for shard in self.shards:
            if shard.name == name:
                return shard
        names = ", ".join(shard.name for shard in self.shards)
        raise invalid(f"there is no shard {quoted(name)}: this ledger has {names}")


class Ledger:
    """An open ledger, which follows the shards and the charts that are added to it."""

    def __init__(self, books: Books, pool: Pool, sites: Sites, stack: AsyncExitStack) -> None:
        self.last_known = books
        self._pool = pool
        self._sites = sites
        self._stack = stack
        self._trusted_until = 0.0
        self._checks = Coalescer(self._check)

    async def books(self) -> Books:
        """Return the books, with a layout that is at most `LAYOUT_SECONDS` old."""
        if time.monotonic() >= self._trusted_until:
            await self.refresh()
        return self.last_known

    async def refresh(self) -> None:
        """Read the layout again, and open any shard that is new."""
        await self._checks.get(None)

    async def _check(self, _: list[None]) -> dict[None, None]:
        asked_at = time.monotonic()
        answer = await self._first_head()
        if answer is None or answer[1]["shards"] != len(self.last_known.shards):
            await self._open_new_shards()
            answer = answer or await self._first_head()
        if answer and answer[1]["chart"] > self.last_known.chart.version:
            async with answer[0].lookups.session() as connection:
                chart = await records.chart_at(connection)
            self.last_known = replace(self.last_known, chart=chart or Chart())
        currencies = self.last_known.currencies
        if answer and answer[1]["currencies"] > len(currencies):
            rows = await answer[0].lookups.fetch(SQL["currencies"])
            currencies.update({code: Currency(code, scale) for code, scale in rows})
        self._trusted_until = asked_at + LAYOUT_SECONDS
        return {}

    async def _first_head(self) -> tuple[Shard, Row] | None:
        """Return the first head to answer. A new shard or chart reaches them all before use."""
        asking = [asyncio.create_task(_head_of(shard)) for shard in self.last_known.shards]
        try:
            for answer in asyncio.as_completed(asking):
                if head := await answer:
                    return head
        finally:
            for task in asking:  # Not cancelled, which would cost a connection.
                _UNFINISHED.add(task)
                task.add_done_callback(_UNFINISHED.discard)
        return None

    async def _open_new_shards(self) -> None:
        for row in (await self._pool.fetch(SQL["shards"]))[len(self.last_known.shards) :]:
            books = self.last_known
            try:
                site = self._sites.of(row["name"])
                if row["is_apart"] and site.database == self._sites.first.database:
                    raise StartupError("its database is not in this server's --shard-file")
            except StartupError as error:
                log.error("shard_not_found", shard=row["name"], cause=str(error))
                detail = f"this server cannot find the shard {row['name']}; nothing happened"
                raise Fault(Code.UNAVAILABLE, detail) from None
            check = self._sites.gate.check_for(site.name, books.id)
            opening = open_shard(row, site, books.zone, books.options, check)
            shards = (*books.shards, await self._stack.enter_async_context(opening))
            self.last_known = replace(books, shards=shards)
            books.keyring.trusts_cache_in_outage = len(shards) > 1


_UNFINISHED: set[asyncio.Task[tuple[Shard, Row] | None]] = set()


async def _head_of(shard: Shard) -> tuple[Shard, Row] | None:
    with suppress(Fault):
        return shard, await shard.head()
    return None


@asynccontextmanager
async def open_ledger(sites: Sites, identity: Identity, options: Options) -> AsyncIterator[Ledger]:
    """Connect to a prepared ledger and start its writers, until the block ends."""
    assert sites.first.database
    async with AsyncExitStack() as stack:
        check = sites.gate.check_for_ledger(identity.id)
        new_pool = partial(Pool, sites.first.database, LEDGER_SCHEMA, on_connect=check)
        keys, places, common = (
            new_pool(size=options.pool_size(size), deadline_s=READ_SECONDS, settings=INDEX_WALKS)
            for size in (2, 2, 4)
        )
        bulk = new_pool(size=options.pool_size(4), deadline_s=EXPORT_SECONDS, settings=PATIENT)
        sandbox = Pool(
            options.sandbox_database or sites.first.database,
            LEDGER_SCHEMA,
            size=options.pool_size(4),
            deadline_s=REPORT_SECONDS,
            settings=FRESH_PLANS,
            label="the sandbox's database",
        )
        for pool in (keys, places, common, bulk, sandbox):
            stack.push_async_callback(pool.close)
        keyring = Keyring(keys, require_standby=options.require_standby)
        directory = Directory(places, require_standby=options.require_standby)
        books = Books(
            identity.id, identity.zone, options, keyring, directory, common, bulk, sandbox, ()
        )
        ledger = Ledger(books, keys, sites, stack)
        await ledger.refresh()
        yield ledger
