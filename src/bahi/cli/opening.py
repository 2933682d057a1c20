"""Finding a ledger's databases from the settings, and opening it."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from bahi.books.ledger import Books, Ledger, open_ledger
from bahi.books.preparing import Roles, locked_layout, prepare
from bahi.books.shard import Options
from bahi.books.sharding import growing
from bahi.books.sites import Site, Sites, read_sites
from bahi.domain.errors import Fault
from bahi.storage import embedded, schema
from bahi.storage.connections import StartupError, check_url, describe


@dataclass(frozen=True)
class Databases:
    database: str | None
    owner_database: str | None
    replica_database: str | None
    shard_file: Path | None

    def is_embedded(self) -> bool:
        return not self._first().database

    def sites(self, data: Path) -> Sites:
        first = self._first()
        if not first.database:
            first = replace(
                first,
                database=embedded.cluster_url(data, embedded.SERVING),
                owner_database=embedded.cluster_url(data, embedded.OWNER),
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
) -> AsyncIterator[tuple[Ledger, Roles]]:
    """The ledger stays open for as long as `stack`. Its layout is locked only in this block."""
    try:
        async with locked_layout(sites) as first:
            identity = await prepare(first, sites, timezone, shards)
            ledger = await stack.enter_async_context(open_ledger(sites, identity, options))
            if options.require_standby:
                await _refuse_citus(ledger.last_known)
            await growing.check_journals(ledger.last_known)
            await growing.open_heads(ledger.last_known, first.owner)
            yield ledger, first
    except Fault as fault:
        cause = describe(fault.__cause__) if fault.__cause__ else fault.detail
        raise StartupError(f"cannot open the ledger: {cause}") from None


async def _refuse_citus(books: Books) -> None:
    for shard in books.shards:
        if await shard.lookups.fetch(schema.CITUS):
            raise StartupError(
                f"--require-standby cannot see the standbys of Citus's workers, and shard "
                f"{shard.name} is on Citus"
            )
