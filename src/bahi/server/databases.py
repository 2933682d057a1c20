"""Finds a ledger's databases from the settings, and opens the ledger."""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from bahi.domain.errors import Code, Fault
from bahi.ledger import Books, Ledger, Sites
from bahi.ledger.books import open_ledger
from bahi.ledger.setup.databases import ledger_id, locked_layout, prepare
from bahi.ledger.setup.sites import Roles, Site, read_sites
from bahi.ledger.shard import Options
from bahi.ledger.sharding import growth
from bahi.ledger.sharding.returns import check_standby_is_visible
from bahi.server.identity import NO_LEDGER, Files, bind, check_folder, check_server
from bahi.storage.embedded import supervisor
from bahi.storage.postgres.connections import StartupError, Unreachable, check_url, describe
from bahi.storage.vault.vault import open_vault


@dataclass(frozen=True)
class Databases:
    """The flags that say where a ledger's databases are."""

    database: str | None
    owner_database: str | None
    replica_database: str | None
    shard_file: Path | None

    def is_embedded(self) -> bool:
        """Return whether no database is named, so that the server runs its own."""
        return not self._first().database

    def sites(self, data: Path) -> Sites:
        """Return the database of each shard."""
        first = self._first()
        if not first.database:
            first = replace(
                first,
                database=supervisor.cluster_url(data, supervisor.SERVING),
                owner_database=supervisor.cluster_url(data, supervisor.OWNER),
            )
        return Sites(first, self.shard_file)

    def _first(self) -> Site:
        if self.owner_database and not self.database:
            raise StartupError("--owner-database needs --database, for the serving role")
        if self.replica_database:
            check_url(self.replica_database, "--replica-database")
        listed = next(iter(read_sites(self.shard_file)), Site(""))
        if not listed.database:
            return Site(listed.name, self.database, self.owner_database, self.replica_database)
        if self.database or self.replica_database:
            raise StartupError(
                "the shard file names the first database, so no flag may name it too"
            )
        return listed


@asynccontextmanager
async def opened(
    stack: AsyncExitStack,
    sites: Sites,
    options: Options,
    timezone: str | None = None,
    shards: int | None = None,
    server: Files | None = None,
    data: Path | None = None,
) -> AsyncIterator[tuple[Ledger, Roles]]:
    """Migrate and open the ledger, for as long as `stack`. Its layout is locked only in this block.

    Only a `server` may found a ledger, or go on while a shard is down. A command gives the `data`
    folder that it was told, if any.
    """
    try:
        async with locked_layout(sites) as first:
            if server:
                await check_server(server, first.owner, sites)
            elif (found := await ledger_id(first.owner)) is None:
                raise StartupError(NO_LEDGER)
            elif data:
                await check_folder(data, open_vault(data, None), first.owner, found)
            identity = await prepare(first, sites, timezone, shards, needs_all=not server)
            if server:
                await bind(server, first.owner, sites, identity.id.hex())
            ledger = await stack.enter_async_context(open_ledger(sites, identity, options))
            await _check_shards(ledger.last_known, sites.gate.unchecked)
            if not sites.gate.unchecked:  # Otherwise the server does it, once all are back.
                await growth.open_heads(ledger.last_known, first.owner)
            yield ledger, first
    except Fault as fault:
        cause = describe(fault.__cause__) if fault.__cause__ else fault.detail
        is_passing = fault.__cause__ and fault.code is not Code.INTERNAL_ERROR
        failure = Unreachable if is_passing else StartupError
        raise failure(f"cannot open the ledger: {cause}") from None


async def _check_shards(books: Books, down: set[str]) -> None:
    up = tuple(shard for shard in books.shards if shard.name not in down)
    if books.options.require_standby:
        for shard in up:
            await check_standby_is_visible(shard)
    await growth.check_journals(dataclasses.replace(books, shards=up))
