"""The options of the commands that go to the database themselves, and not through a server."""

import getpass
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from cyclopts import Group, Parameter, validators

from bahi.cli.arguments import UsageError
from bahi.server.folder import data_folder

if TYPE_CHECKING:
    from bahi.domain.access.callers import Caller
    from bahi.features.audit.auditor import Auditor
    from bahi.ledger import Books, Sites

Outcome = TypeVar("Outcome")

LOCK_DAYS = 3653  # Ten years.
LockDays = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=36_500))]

LOCATION = Group("Where the ledger is, as `serve` has it", sort_key=1)


@Parameter(name="*", group=LOCATION)
@dataclass(frozen=True, kw_only=True)
class Local:
    """Where the ledger's databases, vault and data folder are."""

    data: Annotated[Path | None, Parameter(env_var="BAHI_DATA")] = None
    "The data folder. Default: your user data folder."
    database: Annotated[str | None, Parameter(env_var="BAHI_DATABASE")] = None
    "The URL of a PostgreSQL of your own, in place of the embedded one."
    owner_database: Annotated[str | None, Parameter(env_var="BAHI_OWNER_DATABASE")] = None
    "The URL of the role that owns the tables, if --database is a lesser role."
    replica_database: Annotated[str | None, Parameter(env_var="BAHI_REPLICA_DATABASE")] = None
    "The URL of a replica."
    shard_file: Annotated[Path | None, Parameter(env_var="BAHI_SHARD_FILE")] = None
    "The TOML file that names the shards and their databases."
    vault: Annotated[str | None, Parameter(env_var="BAHI_VAULT")] = None
    "Where seals and the archive are kept: a folder, or s3://BUCKET/PREFIX."
    vault_lock_days: Annotated[LockDays, Parameter(env_var="BAHI_VAULT_LOCK_DAYS")] = LOCK_DAYS
    "For how long Object Lock keeps each new file in S3."
    require_standby: Annotated[bool, Parameter(env_var="BAHI_REQUIRE_STANDBY")] = False
    "Take no write, and show none, unless a synchronous standby has it."

    def sites(self) -> "Sites":
        """Return where each shard's database is."""
        from bahi.server.databases import Databases

        urls = (self.database or None, self.owner_database or None, self.replica_database or None)
        return Databases(*urls, self.shard_file).sites(data_folder(self.data))

    def audit(self, work: "Callable[[Auditor], Awaitable[Outcome]]") -> Outcome:
        """Run some work on the books, after checking that the vault's keys belong to them."""
        from bahi.features.audit.binding import check_key

        async def checked(auditor: "Auditor") -> Outcome:
            await check_key(auditor)
            return await work(auditor)

        return self.inspect(checked)

    def inspect(
        self, work: "Callable[[Auditor], Awaitable[Outcome]]", *, uses_keys: bool = True
    ) -> Outcome:
        """Run work that only reads, and that judges the vault's keys for itself.

        If it does not use the data folder's keys, the folder may be any ledger's.
        """
        import uvloop

        from bahi.domain.errors import Fault
        from bahi.features.audit.auditor import open_auditor
        from bahi.features.audit.signing_keys import EvidenceError
        from bahi.server.identity import check_command
        from bahi.server.logs import configure_logs
        from bahi.storage.postgres.connections import StartupError, describe
        from bahi.storage.vault.vault import open_vault

        async def run() -> Outcome:
            data = data_folder(self.data)
            vault = open_vault(data, self.vault, self.vault_lock_days)
            sites = self.sites()
            await check_command(sites, data if uses_keys else None, vault)
            opening = open_auditor(sites, data, vault, require_standby=self.require_standby)
            async with opening as auditor:
                return await work(auditor)

        configure_logs("error")
        try:
            return uvloop.run(run())
        except (StartupError, EvidenceError, OSError) as error:
            raise UsageError(str(error)) from None
        except Fault as fault:
            cause = f" ({describe(fault.__cause__)})" if fault.__cause__ else ""
            raise UsageError(fault.detail + cause) from None

    @asynccontextmanager
    async def books(self, auditor: "Auditor") -> "AsyncIterator[Books]":
        """Open the books with writers of their own, which may run beside any server's."""
        from bahi.ledger.books import open_ledger
        from bahi.ledger.setup.databases import Identity
        from bahi.ledger.shard import Options

        identity = Identity(bytes.fromhex(auditor.id), auditor.zone)
        options = Options(require_standby=auditor.require_standby, vault=auditor.vault)
        async with open_ledger(self.sites(), identity, options) as ledger:
            yield ledger.last_known

    async def note(self, auditor: "Auditor", action: str, subject: str) -> None:
        """Record in the log of actions what this command is doing."""
        from bahi.ledger.access import actions

        async with self.books(auditor) as books:
            await actions.note(books, system_user(), action, subject)


def system_user() -> "Caller":
    """Return the operating system's user as an operator, for the log of actions."""
    from bahi.domain.access.callers import Caller

    return Caller(f"local:{getpass.getuser()}", "operator")


LOCAL = Local()
