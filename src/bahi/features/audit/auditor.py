"""Opens the ledger's raw tables for the audit, on connections that nothing else waits for."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from zoneinfo import ZoneInfo

from bahi.ledger import Sites
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import FRESH_PLANS, ConnectionCheck, Pool, StartupError
from bahi.storage.postgres.schema import LEDGER_SCHEMA, latest, shard_schema
from bahi.storage.vault.vault import Vault

SQL = queries.load(__file__)

_WORK_SECONDS = 24 * 3600  # A full check may take hours.
_SETTINGS = {**FRESH_PLANS, "DateStyle": "ISO", "idle_in_transaction_session_timeout": "10min"}


@dataclass(frozen=True, eq=False)
class Journal:
    """The tables of one shard. Connections are made when they are first needed."""

    number: int
    name: str
    rows: Pool
    replica: Pool | None


@dataclass(frozen=True)
class Auditor:
    """What the audit reads: the ledger's databases, its vault and its signing keys."""

    id: str  # The id of the ledger.
    zone: ZoneInfo
    data: Path  # The folder that has the signing keys.
    vault: Vault
    common: Pool  # On the ledger's own schema.
    require_standby: bool
    _sites: Sites
    _stack: AsyncExitStack
    _journals: list[Journal] = field(default_factory=list)

    async def journals(self) -> list[Journal]:
        """Return the journal of every shard that the ledger has now."""
        for number, name in await self.common.fetch(SQL["shards"]):
            if number == len(self._journals):
                site, schema = self._sites.of(name), shard_schema(number)
                check = self._sites.gate.check_for(name, bytes.fromhex(self.id))
                rows = _pool(self._stack, site.database, schema, check, primary=True)
                url = site.replica_database
                replica = _pool(self._stack, url, schema, check, primary=False) if url else None
                self._journals.append(Journal(number, name, rows, replica))
        return list(self._journals)

    async def journal(self, number: int) -> Journal:
        """Return one shard's journal. Only a shard that is new to this auditor costs a query."""
        known = self._journals if number < len(self._journals) else await self.journals()
        return known[number]


@asynccontextmanager
async def open_auditor(
    sites: Sites, data: Path, vault: Vault, *, require_standby: bool = False
) -> AsyncIterator[Auditor]:
    """Open the books for reading. It migrates nothing, so it refuses books that need that."""
    async with AsyncExitStack() as stack:
        unchecked = _pool(stack, sites.first.database, LEDGER_SCHEMA, None, primary=True)
        [(id, zone)] = await unchecked.fetch(SQL["ledger"])
        await unchecked.close()
        check = sites.gate.check_for_ledger(id.bytes)
        common = _pool(stack, sites.first.database, LEDGER_SCHEMA, check, primary=True)
        [[applied]] = await common.fetch(SQL["migrated"])
        if applied < latest("ledger"):
            raise StartupError(
                "these books are from an earlier release: start `bahi serve` on them once, "
                "which upgrades them"
            )
        yield Auditor(id.hex, ZoneInfo(zone), data, vault, common, require_standby, sites, stack)


def _pool(
    stack: AsyncExitStack,
    url: str | None,
    schema: str,
    check: ConnectionCheck | None,
    *,
    primary: bool,
) -> Pool:
    assert url
    pool = Pool(
        url,
        schema,
        size=3,
        deadline_s=_WORK_SECONDS,
        settings=_SETTINGS,
        primary=primary,
        on_connect=check,
    )
    stack.push_async_callback(pool.close)
    return pool
