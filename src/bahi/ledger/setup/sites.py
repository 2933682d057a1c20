"""Where each shard's database is, by the flags or a shard file, and connecting to it safely."""

import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import asyncpg
import msgspec
import structlog
from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.errors import Code, Fault, quoted
from bahi.domain.sharding.placement import MAX_SHARDS
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import (
    DATABASE_ERRORS,
    Connection,
    ConnectionCheck,
    StartupError,
    Unreachable,
    connect,
    describe,
    is_same_database,
)

SQL = queries.load(__file__, "databases")

_MAX_FILE_BYTES = 1_000_000
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,40}")
# The database went away, filled its disk or became read-only. The settings may well be right.
_MAY_PASS = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.ReadOnlySQLTransactionError,
)

log = structlog.get_logger()


class Site(Struct, frozen=True, forbid_unknown_fields=True):
    """One shard's name and the URLs of its database."""

    name: str
    database: str | None = None  # None: the first shard's.
    owner_database: str | None = None
    replica_database: str | None = None
    reserved: bool = False  # For owners that are pinned to it.


class _File(Struct, forbid_unknown_fields=True):
    shards: list[Site]


@dataclass(frozen=True)
class Roles:
    """One database, as each of its two roles."""

    serving: Connection
    owner: Connection
    serving_role: str | None  # None: it is the owner too.


class Gate:
    """The checks that keep work off another ledger's database and off an unchecked shard."""

    def __init__(self) -> None:
        self.unchecked: set[str] = set()  # The shards that were down when this server started.

    def check_for(self, shard: str, ledger: bytes) -> ConnectionCheck:
        """Return the check of a new connection to a shard, or to its replica."""

        async def check(connection: Connection) -> None:
            if shard in self.unchecked:
                detail = f"this server has not yet taken in shard {shard}; nothing happened"
                raise Fault(Code.UNAVAILABLE, detail)
            await _check_owner(f"a database of shard {shard}", SQL["head"], ledger, connection)

        return check

    def check_for_ledger(self, ledger: bytes) -> ConnectionCheck:
        """Return the check of a new connection to the ledger's own schema."""
        return partial(_check_owner, "the database", SQL["ledger"], ledger)


async def _check_owner(label: str, sql: str, ledger: bytes, connection: Connection) -> None:
    """Refuse another ledger's database, to which a URL can come to lead while a server runs."""
    owner = await connection.fetchval(sql)
    if owner is None:  # It is still being restored or replicated.
        raise Fault(Code.UNAVAILABLE, f"{label} holds no ledger yet; nothing happened")
    if owner.bytes != ledger:
        log.error("wrong_database", of=label, holds=owner.hex, expected=ledger.hex())
        detail = f"{label} holds another ledger, so correct its URL; nothing happened"
        raise Fault(Code.UNAVAILABLE, detail)


@dataclass(frozen=True)
class Sites:
    """Where the databases of all of a ledger's shards are."""

    first: Site  # Its database also has what the ledger has once: API keys and the directory.
    file: Path | None
    gate: Gate = field(default_factory=Gate, compare=False)

    def listed(self) -> list[Site]:
        """Read the shard file afresh, so that a running server can find a shard that is added."""
        return read_sites(self.file)

    def of(self, name: str) -> Site:
        """Return a shard's site. A shard with no database of its own is in the first."""
        site = next((site for site in self.listed() if site.name == name), Site(name))
        return site if site.database else replace(self.first, name=name, reserved=site.reserved)

    def label(self, site: Site, setting: str) -> str:
        """Return the name under which the user gave a URL, for a message about it."""
        if any(other.name == site.name and other.database for other in self.listed()):
            return f"the {setting} of shard {site.name}"
        return "--" + setting.replace("_", "-")

    @asynccontextmanager
    async def connected(self, site: Site) -> AsyncIterator[Roles]:
        """Connect to a shard's database as its serving role and as its owner."""
        assert site.database
        labels = [self.label(site, setting) for setting in ("database", "owner_database")]
        async with AsyncExitStack() as stack:
            owner = serving = await connect(site.database, labels[0])
            stack.callback(serving.terminate)
            if site.owner_database:
                owner = await connect(site.owner_database, labels[1])
                stack.callback(owner.terminate)
            try:
                role, owner_role = [
                    await each.fetchval("SELECT current_user") for each in (serving, owner)
                ]
                if owner is not serving and not await is_same_database(owner, serving):
                    raise StartupError(f"{' and '.join(labels)} must name the same database")
                yield Roles(serving, owner, role if role != owner_role else None)
            except DATABASE_ERRORS as error:
                failure = Unreachable if isinstance(error, _MAY_PASS) else StartupError
                raise failure(f"cannot prepare the database: {describe(error)}") from None

    def explain_absence(self, name: str) -> str:
        """Say why a shard of the ledger is not where these settings put it."""
        listed = {site.name: site for site in self.listed()}
        if name in listed and listed[name].database:
            return f"{self.file} gives shard {name} a database that does not hold it"
        if self.file:
            return (
                f"shard {name} is not in the first database, and {self.file} gives it no other: "
                f"that lists {', '.join(listed)}"
            )
        return f"shard {name} is not in the first database: name its own in --shard-file"


def check_name(name: str) -> None:
    """Refuse a name that a shard cannot have."""
    if not _NAME.fullmatch(name):
        raise StartupError(
            f"a shard's name is up to 40 letters, digits and _ . -, not {quoted(name)}"
        )


def read_sites(file: Path | None) -> list[Site]:
    """Read and check a shard file."""
    if file is None:
        return []
    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is over {_MAX_FILE_BYTES:,} bytes")
        sites = msgspec.toml.decode(file.read_text("utf-8-sig"), type=_File).shards
    except OSError as error:
        raise StartupError(f"cannot read {file}: {error.strerror}") from None
    except msgspec.ValidationError as error:
        raise StartupError(f"{file} is not a shard file: {error}") from None
    except (ValueError, RecursionError) as error:
        raise StartupError(f"{file} is not a shard file, which is TOML in UTF-8: {error}") from None

    if not 1 <= len(sites) <= MAX_SHARDS:
        raise StartupError(f"{file} must list 1 to {MAX_SHARDS} shards")
    if len({site.name for site in sites}) < len(sites):
        raise StartupError(f"{file} gives two shards one name")
    for site in sites:
        check_name(site.name)
        if not site.database and (site.owner_database or site.replica_database):
            raise StartupError(
                f"shard {site.name} has an owner's or a replica's URL, but no database"
            )
    return sites
