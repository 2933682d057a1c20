"""What the databases have noted of the ledger's vault. It can be read before they are migrated."""

from msgspec import Struct

from bahi.ledger.setup.databases import connected
from bahi.ledger.setup.sites import Sites
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Pool, StartupError, Unreachable
from bahi.storage.postgres.schema import shard_schema

SQL = queries.load("bahi.features.audit", "binding")


class NotedSeal(Struct, frozen=True):
    shard: int
    shard_name: str
    number: int
    digest: str


class Notes(Struct, frozen=True):
    key: str | None  # That the vault must list. None: no server has bound a vault yet.
    latest_seals: list[NotedSeal]
    has_every_shard: bool  # False: one is down, and may have seals too.


async def read_notes(first: Connection, sites: Sites) -> Notes:
    seals, has_every_shard = [], not sites.gate.unchecked
    for number, name in await first.fetch(SQL["made_shards"]):
        if name not in sites.gate.unchecked:
            try:
                seals += await _latest_seal(sites, number, name)
            except Unreachable:
                has_every_shard = False
    has_table = await first.fetchval("SELECT to_regclass('signing_keys')")
    return Notes(await noted_key(first) if has_table else None, seals, has_every_shard)


async def noted_key(first: Connection | Pool) -> str | None:
    rows = await first.fetch(SQL["key"])
    return rows[0]["key"] if rows else None


async def note_key(first: Connection | Pool, key: str) -> None:
    """From now on, refuse a vault that does not list this key."""
    await first.fetch(*queries.bind(SQL["note_key"], key=key))


async def _latest_seal(sites: Sites, number: int, name: str) -> list[NotedSeal]:
    async with connected(sites, sites.of(name)) as roles:
        await roles.owner.execute(f"SET search_path = {shard_schema(number)}")
        if not await roles.owner.fetchval("SELECT to_regclass('seals')"):
            raise StartupError(sites.explain_absence(name))
        rows = await roles.owner.fetch(SQL["latest_seal"])
    return [NotedSeal(number, name, row["number"], row["digest"]) for row in rows]
