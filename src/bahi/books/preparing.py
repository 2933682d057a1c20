"""Making a database ready to be served."""

from contextlib import AsyncExitStack
from zoneinfo import ZoneInfo, available_timezones

import asyncpg
import iso4217
import structlog
from msgspec import Struct

from bahi.domain.errors import quoted
from bahi.storage import queries, schema
from bahi.storage.connections import DATABASE_ERRORS, Connection, StartupError, connect, describe

SQL = queries.load("bahi.books", "preparing")

log = structlog.get_logger()


class Identity(Struct, frozen=True):
    id: bytes
    zone: ZoneInfo


def check_timezone(timezone: str | None) -> None:
    if timezone is not None and timezone not in available_timezones() - {"localtime"}:
        raise StartupError(
            f"--timezone must be an IANA zone, such as Asia/Kolkata, not {quoted(timezone)}"
        )


async def prepare(url: str, owner_url: str | None, timezone: str | None) -> Identity:
    """Migrate, and check that the ledger is the one that the settings describe."""
    async with AsyncExitStack() as stack:
        owner = serving = await connect(url, "--database")
        stack.push_async_callback(serving.close)
        if owner_url:
            owner = await connect(owner_url, "--owner-database")
            stack.push_async_callback(owner.close)
        try:
            return await _prepare(serving, owner, timezone)
        except DATABASE_ERRORS as error:
            raise StartupError(f"cannot prepare the database: {describe(error)}") from None


async def _prepare(serving: Connection, owner: Connection, timezone: str | None) -> Identity:
    role, database = await serving.fetchval(SQL["whereabouts"])
    owner_role, owner_database = await owner.fetchval(SQL["whereabouts"])
    if database != owner_database:
        raise StartupError("--database and --owner-database must name the same database")
    serving_role = role if role != owner_role else None
    await schema.migrate(owner, timezone=timezone or "UTC", serving_role=serving_role)

    await serving.execute(f"SET search_path = {schema.shard_schema(0)}, {schema.LEDGER_SCHEMA}")
    [ledger] = await serving.fetch(SQL["ledger"])
    if timezone not in (None, ledger["timezone"]):
        raise StartupError(
            f"this ledger's days are cut in {ledger['timezone']}, which was fixed when it was "
            f"created; --timezone {timezone} cannot change that"
        )
    if ledger["can_rewrite"]:
        log.warning(
            "single_database_role",
            meaning="the serving role owns the tables, so the database's guards stop accidents "
            "only; give the owner's URL as --owner-database and a lesser role as --database",
        )
    if ledger["fsync"] != "on":
        log.warning("fsync_is_off", meaning="a power cut can lose acknowledged entries")
    await _add_iso_currencies(serving)
    return Identity(ledger["id"].bytes, ZoneInfo(ledger["timezone"]))


async def _add_iso_currencies(connection: Connection) -> None:
    """A ledger keeps the scale that it first saw: a later edition of ISO 4217 only adds codes."""
    scales = {each.code: each.exponent for each in iso4217.Currency if each.exponent is not None}
    statement = queries.bind(SQL["currencies"], codes=list(scales), scales=list(scales.values()))
    try:
        await connection.execute(*statement)
    except asyncpg.ReadOnlySQLTransactionError:
        log.warning("database_is_read_only", meaning="writes will get 503 until that ends")
