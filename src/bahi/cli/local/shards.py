"""The `bahi shards add` command."""

from contextlib import AsyncExitStack
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bahi.cli.arguments import UsageError
from bahi.server.folder import data_folder


def add(
    name: str | None = None,
    /,
    *,
    reserved: bool = False,
    data: Annotated[Path | None, Parameter(env_var="BAHI_DATA")] = None,
    database: Annotated[str | None, Parameter(env_var="BAHI_DATABASE")] = None,
    owner_database: Annotated[str | None, Parameter(env_var="BAHI_OWNER_DATABASE")] = None,
    shard_file: Annotated[Path | None, Parameter(env_var="BAHI_SHARD_FILE")] = None,
    require_standby: Annotated[bool, Parameter(env_var="BAHI_REQUIRE_STANDBY")] = False,
) -> None:
    """Add a shard. Give it the settings that `serve` has. Writes stop for about two seconds.

    Parameters
    ----------
    name
        The shard's name. Default: the next in the shard file, or else its number.
    reserved
        Keep it for owners that are pinned to it.
    """
    import uvloop

    from bahi.features.audit.signing_keys import EvidenceError
    from bahi.ledger.shard import Options
    from bahi.ledger.sharding.growth import add_shard
    from bahi.server.databases import Databases, opened
    from bahi.server.logs import configure_logs
    from bahi.storage.postgres.connections import StartupError

    async def run() -> str:
        databases = Databases(database or None, owner_database or None, None, shard_file)
        sites = databases.sites(data_folder(data))
        options = Options(require_standby=require_standby)
        given = data and data_folder(data)
        async with (
            AsyncExitStack() as stack,
            opened(stack, sites, options, data=given) as (ledger, first),
        ):
            taken = [shard.name for shard in ledger.last_known.shards]
            listed = (site.name for site in sites.listed() if site.name not in taken)
            chosen = next(listed, str(len(taken))) if name is None else name
            await add_shard(ledger, first, sites, chosen, reserved)
        return f"Added the shard {chosen}. The ledger now has {len(taken) + 1}."

    configure_logs("info")
    try:
        print(uvloop.run(run()))
    except (StartupError, EvidenceError, OSError) as error:
        raise UsageError(str(error)) from None
