"""Numbered, forward-only migrations, and the serving role's grants."""

import asyncio
from importlib.resources import files
from importlib.resources.abc import Traversable
from typing import Literal

import asyncpg
import structlog

from bahi.storage.postgres.connections import Connection, StartupError, describe

LEDGER_SCHEMA = "bahi"
MIGRATIONS = files("bahi.storage") / "migrations"
CITUS = "SELECT FROM pg_extension WHERE extname = 'citus'"

_LOCK = 0x62616869  # "bahi" in ASCII.
_ATTEMPTS = 120
_IS_OWNER = "SELECT has_table_privilege('migrations', 'UPDATE')"

log = structlog.get_logger()


def shard_schema(shard: int) -> str:
    """Return the name of a shard's schema."""
    return f"bahi_{shard}"


async def migrate(
    owner: Connection, schema: str, serving_role: str | None, migrations: Traversable = MIGRATIONS
) -> None:
    """Bring the ledger's schema, or a shard's, up to date in one transaction."""
    folder = migrations / ("ledger" if schema == LEDGER_SCHEMA else "shard")
    for _ in range(_ATTEMPTS):
        try:
            async with owner.transaction():
                # Writers queue behind a migration that waits for a lock, so it must not wait long.
                await owner.execute("SET LOCAL lock_timeout = '500ms'")
                await owner.execute(f"SET LOCAL search_path = {schema}, pg_temp")
                await _apply(owner, schema, folder)
                await _suit_citus(owner, schema, folder / "citus.sql")
                if serving_role:
                    await _grant(owner, schema, folder, serving_role)
            return
        except (asyncpg.LockNotAvailableError, asyncpg.DeadlockDetectedError):
            log.info("migration_waiting", cause="a long transaction is in the way; trying again")
            await asyncio.sleep(2)
        except asyncpg.InsufficientPrivilegeError as error:
            raise StartupError(
                f"cannot set up the schema: {describe(error)}; give this role CREATE on the "
                f"database, or pass the owner's URL as --owner-database"
            ) from None
    raise StartupError("cannot migrate: a long transaction has held the ledger's tables throughout")


async def lock_layout(first_database: Connection) -> None:
    """Keep others from migrating the ledger or adding a shard, until this connection closes."""
    await first_database.execute("SELECT pg_advisory_lock($1)", _LOCK)


async def try_to_lock_layout(first_database: Connection) -> bool:
    """Take the same lock until this transaction ends. Return False if another holds it."""
    return bool(await first_database.fetchval("SELECT pg_try_advisory_xact_lock($1)", _LOCK))


async def _apply(owner: Connection, schema: str, folder: Traversable) -> None:
    # Each step looks before it creates, so that a role with no right to create can start too.
    if not await owner.fetchval("SELECT to_regnamespace($1)", schema):
        await owner.execute(f"CREATE SCHEMA {schema}")
    if not await owner.fetchval("SELECT to_regclass($1)", f"{schema}.migrations"):
        await owner.execute(
            "CREATE TABLE migrations "
            "(number integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now())"
        )
    applied: int = await owner.fetchval("SELECT coalesce(max(number), 0) FROM migrations")
    steps = numbered(folder)
    if applied > max(steps):
        raise StartupError(
            f"the schema {schema} is at migration {applied}, and this Bahi knows only "
            f"{max(steps)}: upgrade Bahi"
        )
    for number in range(applied + 1, max(steps) + 1):
        await owner.execute(steps[number].read_text("utf-8"))
        await owner.execute("INSERT INTO migrations (number) VALUES ($1)", number)
        log.debug("migrated", schema=schema, step=steps[number].name)


async def is_behind(first_database: Connection) -> bool:
    """Return whether this Bahi has migrations that an existing ledger lacks."""
    applied: int = await first_database.fetchval(
        f"SELECT max(number) FROM {LEDGER_SCHEMA}.migrations"
    )
    return applied < latest("ledger")


def latest(kind: Literal["ledger", "shard"]) -> int:
    """Return the number of the last migration that this Bahi has for such a schema."""
    return max(numbered(MIGRATIONS / kind))


def numbered(folder: Traversable) -> dict[int, Traversable]:
    """Return the migrations in a folder, by their numbers."""
    return {int(file.name[:4]): file for file in folder.iterdir() if file.name[0].isdigit()}


async def _suit_citus(owner: Connection, schema: str, script: Traversable) -> None:
    if script.is_file() and await owner.fetch(CITUS) and await owner.fetchval(_IS_OWNER):
        await owner.execute(script.read_text("utf-8").replace("own_schema", schema))


async def _grant(owner: Connection, schema: str, folder: Traversable, serving_role: str) -> None:
    role = await owner.fetchval("SELECT quote_ident($1)", serving_role)
    grants = (folder / "grants.sql").read_text("utf-8")
    await owner.execute(
        f"GRANT USAGE ON SCHEMA {schema} TO {role};"
        f"REVOKE ALL ON ALL TABLES IN SCHEMA {schema} FROM {role};"
        + grants.replace("serving_role", role)
    )
