"""Making a ledger's databases ready to be served."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Iterable
from contextlib import asynccontextmanager
from zoneinfo import ZoneInfo, available_timezones

import asyncpg
import iso4217
import structlog
from msgspec import Struct

from bahi.domain.errors import quoted
from bahi.domain.money import Currency
from bahi.ledger import clock
from bahi.ledger.setup.sites import Roles, Site, Sites
from bahi.storage.postgres import queries, schema
from bahi.storage.postgres.connections import (
    DATABASE_ERRORS,
    Connection,
    Pool,
    Row,
    StartupError,
    Unreachable,
    connect,
    describe,
)

SQL = queries.load(__file__)


log = structlog.get_logger()


class Identity(Struct, frozen=True):
    """What is fixed when a ledger is created: its id and its time zone."""

    id: bytes
    zone: ZoneInfo


def check_timezone(timezone: str | None) -> None:
    """Refuse a name that is not an IANA time zone."""
    if timezone is not None and timezone not in available_timezones() - {"localtime"}:
        raise StartupError(
            f"--timezone must be an IANA zone, such as Asia/Kolkata, not {quoted(timezone)}"
        )


@asynccontextmanager
async def locked_layout(sites: Sites) -> AsyncIterator[Roles]:
    """Connect to the first database, and keep others from migrating or adding a shard meanwhile."""
    async with sites.connected(sites.first) as first:
        await schema.lock_layout(first.owner)
        await first.owner.execute(f"SET search_path = {schema.LEDGER_SCHEMA}")
        yield first


async def reach(sites: Sites, site: Site) -> None:
    """Raise `Unreachable` if a shard's database is down, or if preparing it would wait for ever."""
    async with sites.connected(site) as roles:
        # Granting the serving role its rights commits, and no time-out ends a wait for a standby.
        if roles.serving_role and await roles.owner.fetchval(SQL["lacks_standby"]):
            raise Unreachable(f"{sites.label(site, 'database')} has lost its synchronous standby")


async def ledger_id(first: Connection) -> str | None:
    """Return the id of the ledger that a first database holds, however old its schema is."""
    has_table = await first.fetchval("SELECT to_regclass('ledger')")
    found = await first.fetchval(SQL["ledger"]) if has_table else None
    return found.hex if found else None


async def has_api_key(first: Connection | Pool, secret: str) -> bool:
    """Return whether the ledger has ever had this key, even if it is revoked."""
    return bool(await first.fetch(*queries.bind(SQL["api_key"], secret=secret.encode())))


async def prepare(
    first: Roles, sites: Sites, timezone: str | None, shards: int | None, *, needs_all: bool
) -> Identity:
    """Migrate, and check that the ledger is the one that the settings describe.

    Unless it `needs_all`, a shard that is down is left in `sites.gate.unchecked`.
    """
    is_new = await ledger_id(first.owner) is None
    if is_new:
        await _check_unused(sites)
        await _check_clock(first.owner)
    await schema.migrate(first.owner, schema.LEDGER_SCHEMA, first.serving_role)
    if is_new:
        founders = sites.listed() or [Site(str(number)) for number in range(shards or 1)]
        await _found(first.owner, founders, timezone or "UTC")
    [ledger] = await first.owner.fetch(SQL["ledger"])
    if timezone not in (None, ledger["timezone"]):
        raise StartupError(
            f"this ledger's days are cut in {ledger['timezone']}, which was fixed when it was "
            f"created; --timezone {timezone} cannot change that"
        )
    identity = Identity(ledger["id"].bytes, ZoneInfo(ledger["timezone"]))

    rows = await first.owner.fetch(SQL["shards"])
    if shards not in (None, len(rows), sum(row["is_founder"] for row in rows)):
        raise StartupError(
            f"--shards is for a new ledger, and this one has {len(rows)}: see `bahi shards add`"
        )
    if (listed := sites.listed()) and listed[0].name != rows[0]["name"]:
        raise StartupError(
            f"the shard file must begin with the first shard, {quoted(rows[0]['name'])}"
        )
    if needs_all or not all(row["is_made"] for row in rows):
        await _prepare_all(first, sites, rows, identity)
    else:
        await _prepare_those_up(sites, rows, identity)
    return identity


async def _prepare_all(first: Roles, sites: Sites, rows: list[Row], identity: Identity) -> None:
    await check_databases(sites, [row["name"] for row in rows], identity)
    for row in rows:
        await prepare_shard(sites, row["name"], row["number"], identity, is_made=row["is_made"])
        if not row["is_made"]:
            await first.owner.execute(*queries.bind(SQL["note_made"], number=row["number"]))


async def _prepare_those_up(sites: Sites, rows: list[Row], identity: Identity) -> None:
    async def unless_down(name: str, step: Awaitable[None]) -> None:
        try:
            await step
        except Unreachable as error:
            if sites.of(name).database == sites.first.database:
                raise
            log.warning("shard_is_down", shard=name, cause=str(error))
            sites.gate.unchecked.add(name)

    def up() -> dict[str, int]:
        return {row["name"]: row["number"] for row in rows if row["name"] not in down}

    down = sites.gate.unchecked
    # All at once, since each database that is silent takes seconds to give up on.
    apart = [site for site in map(sites.of, up()) if site.database != sites.first.database]
    await asyncio.gather(*(unless_down(site.name, reach(sites, site)) for site in apart))
    await check_databases(sites, list(up()), identity)
    for name, number in up().items():
        await unless_down(name, prepare_shard(sites, name, number, identity, is_made=True))


async def prepare_sandbox(url: str) -> None:
    """Make the sandbox's tables in a database of its own, by the ledger's own migrations."""
    owner = await connect(url, "--sandbox-database")
    try:
        await schema.lock_layout(owner)
        await schema.migrate(owner, schema.LEDGER_SCHEMA, serving_role=None)
    except DATABASE_ERRORS as error:
        raise StartupError(f"cannot prepare --sandbox-database: {describe(error)}") from None
    finally:
        owner.terminate()


async def check_databases(sites: Sites, names: list[str], identity: Identity) -> None:
    """Refuse a database that holds another ledger's shard. Call this before `prepare_shard`."""
    if database := await _used_by_another(sites, names, identity.id):
        raise StartupError(f"{database} holds a shard of another ledger")


async def prepare_shard(
    sites: Sites,
    name: str,
    number: int,
    identity: Identity,
    *,
    is_made: bool,
    currencies: Iterable[Currency] = (),
) -> None:
    """Migrate a shard, enlist it in the ledger, and give it the currencies.

    `currencies` are those of the ledger so far, some of which ISO 4217 may have withdrawn.
    """
    own_schema = schema.shard_schema(number)
    async with sites.connected(sites.of(name)) as roles:
        owner, serving = roles.owner, roles.serving
        if is_made and not await owner.fetchval("SELECT to_regnamespace($1)", own_schema):
            raise StartupError(sites.explain_absence(name))
        if not is_made:
            await _check_clock(owner)
        await schema.migrate(owner, own_schema, roles.serving_role)
        for connection in (owner, serving):
            await connection.execute(f"SET search_path = {own_schema}")
        [head] = await serving.fetch(SQL["head"])
        if head["ledger"] is None:
            await owner.execute(*queries.bind(SQL["enlist"], ledger=identity.id.hex()))

        [safety] = await serving.fetch(SQL["safety"])
        if safety["can_rewrite"]:
            log.warning(
                "single_database_role",
                shard=name,
                meaning="the serving role owns the tables, so the database's guards stop accidents "
                "only; give the owner's URL as --owner-database and a lesser role as --database",
            )
        if safety["fsync"] != "on":
            log.warning(
                "fsync_is_off", shard=name, meaning="a power cut can lose acknowledged entries"
            )
        await _add_currencies(serving, currencies)


async def _check_clock(owner: Connection) -> None:
    """Refuse a wrong clock, since a new head takes the database's time and never goes back."""
    asked = clock.elapsed()
    reading = clock.reading_of(await owner.fetchval(clock.SQL["now"]), asked)
    if cause := clock.CLOCK.objection_to(reading):
        raise StartupError(f"{cause}: set the one that is wrong")


async def _check_unused(sites: Sites) -> None:
    """Refuse to found a ledger beside an old one's shards, whose keys it would post again."""
    names = [site.name for site in sites.listed() or [sites.first]]
    if database := await _used_by_another(sites, names, own_id=None):
        raise StartupError(
            f"the first database has no ledger, but {database} holds a shard of one: "
            f"a shard file must begin with that ledger's first shard"
        )


async def _used_by_another(sites: Sites, names: list[str], own_id: bytes | None) -> str | None:
    """Return the label of the first of these shards' databases that another ledger uses."""
    databases: dict[str | None, Site] = {}
    for site in map(sites.of, names):
        databases.setdefault(site.database, site)
    for site in databases.values():
        async with sites.connected(site) as roles:
            if await _ledgers_in(roles.owner) - {own_id}:
                return sites.label(site, "database")
    return None


async def _ledgers_in(owner: Connection) -> set[bytes]:
    """Return the ids of the ledgers that have a shard in this database."""
    found = set()
    for [name] in await owner.fetch(SQL["shard_schemas"]):
        if ledger := await owner.fetchval(f"SELECT ledger FROM {name}.head"):
            found.add(ledger.bytes)
    return found


async def _found(owner: Connection, founders: list[Site], timezone: str) -> None:
    if all(site.reserved for site in founders):
        raise StartupError("a ledger needs a shard that is not reserved")
    names, reserved = [site.name for site in founders], [site.reserved for site in founders]
    await owner.execute(
        *queries.bind(SQL["found"], timezone=timezone, names=names, reserved=reserved)
    )


async def _add_currencies(connection: Connection, known: Iterable[Currency]) -> None:
    """Add the currencies that are missing. A ledger keeps the scale that it first saw."""
    scales = {each.code: each.exponent for each in iso4217.Currency if each.exponent is not None}
    scales |= {currency.code: currency.scale for currency in known}
    statement = queries.bind(SQL["currencies"], codes=list(scales), scales=list(scales.values()))
    try:
        await connection.execute(*statement)
    except asyncpg.ReadOnlySQLTransactionError:
        log.warning("database_is_read_only", meaning="writes will get 503 until that ends")
