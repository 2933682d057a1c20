"""The commands `bahi serve` and `bahi db`."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter, config, validators

from bahi.cli.arguments import UsageError
from bahi.cli.local.options import LOCK_DAYS, LockDays
from bahi.domain.sharding.placement import MAX_SHARDS
from bahi.server.folder import data_folder

serve = App(name="serve", config=config.Env("BAHI_", command=False))
db = App(name="db", help="Reach the embedded database.", config=config.Env("BAHI_", command=False))


@serve.default
def run(
    *,
    data: Path | None = None,
    database: str | None = None,
    owner_database: str | None = None,
    replica_database: str | None = None,
    require_standby: bool = False,
    shards: Annotated[
        int | None, Parameter(validator=validators.Number(gte=1, lte=MAX_SHARDS))
    ] = None,
    shard_file: Path | None = None,
    host: str = "127.0.0.1",
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 8470,
    grpc_port: Annotated[
        int | None, Parameter(validator=validators.Number(gte=0, lte=65535))
    ] = None,
    timezone: str | None = None,
    admin_key: str | None = None,
    role: Literal["all", "api", "worker"] = "all",
    processes: Annotated[int | None, Parameter(validator=validators.Number(gte=1, lte=64))] = None,
    queue_limit: Annotated[int, Parameter(validator=validators.Number(gte=1))] = 10_000,
    idle_seconds: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=3600))] = 30,
    key_retention_days: Annotated[
        int | None, Parameter(validator=validators.Number(gte=35, lte=36_500))
    ] = None,
    allow_private_webhooks: bool = False,
    kafka_topic: str | None = None,
    kafka_config: Path | None = None,
    vault: str | None = None,
    vault_lock_days: LockDays = LOCK_DAYS,
    without_seals: bool = False,
    lost_key: str | None = None,
    seal_every_minutes: Annotated[
        int, Parameter(validator=validators.Number(gte=1, lte=1440))
    ] = 30,
    prune: bool = False,
    hot_days: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=36_500))] = 90,
    sandbox: bool = False,
    sandbox_database: str | None = None,
    log_level: Literal["debug", "info", "warning", "error"] = "info",
) -> None:
    """Migrate the database, and then run the API and all background work.

    Parameters
    ----------
    data
        The folder of the embedded PostgreSQL and of keys. Default: your user data folder.
    database
        The URL of a PostgreSQL of your own, in place of the embedded one.
    owner_database
        The URL of the role that owns the tables and migrates, if --database is a lesser role.
    replica_database
        The URL of a replica, for the statements and reports that ask for one.
    require_standby
        Take no write, and show none, unless a synchronous standby has it.
    shards
        How many shards a new ledger has, all in one database. Default: 1.
    shard_file
        A TOML file that names the shards, and can give each a database of its own.
    host
        The address to listen on.
    port
        The port to listen on. 0 takes any free port.
    grpc_port
        Serve gRPC too, on this port. It needs the extra `grpc`.
    timezone
        The IANA zone in which a new ledger counts its days. It can never be changed. Default: UTC.
    admin_key
        An admin key to accept. Prefer the variable: other users can see a command line.
    role
        `api` leaves background work, such as expiring holds, to another server. `worker` does
        only that, and serves only health and metrics.
    processes
        How many processes answer requests. With 2 or more, writing and background work get
        processes of their own too. Default: half the cores, up to 8.
    queue_limit
        How many requests may wait for the writer before more get 429.
    idle_seconds
        For how long a caller may keep a connection waiting, before it is closed.
    key_retention_days
        Forget idempotency keys after 35 days or more. Default: never.
    allow_private_webhooks
        Let webhooks reach private, loopback and link-local addresses.
    kafka_topic
        Publish the feed to this topic. It needs --kafka-config, and the extra `kafka`.
    kafka_config
        A file of librdkafka's properties, such as `bootstrap.servers=HOST:9092`.
    vault
        Where seals and the archive are kept: a folder, or s3://BUCKET/PREFIX with the extra `s3`.
        Default: `vault` in the data folder.
    vault_lock_days
        For how long Object Lock keeps each new file in S3. Nobody can shorten it afterwards.
    without_seals
        Serve although the vault or the signing key is lost. Nothing can be sealed or closed.
    lost_key
        Give up the signing key that a refusal names, if it has sealed nothing, and make another.
    seal_every_minutes
        How long a record may wait for its seal.
    prune
        Take sealed ranges that are older than --hot-days out of PostgreSQL.
    hot_days
        For how many days records stay in PostgreSQL, with --prune.
    sandbox
        Add a simulated payment provider and bank, on loopback. Never for real books.
    sandbox_database
        The URL of another database for the sandbox's own books, so that they outlive a restore.
    log_level
        `info` logs every request.
    """
    import uvloop

    from bahi.features.audit.signing_keys import EvidenceError
    from bahi.ledger.shard import Options
    from bahi.server.databases import Databases
    from bahi.server.logs import configure_logs
    from bahi.server.settings import Settings
    from bahi.server.startup import run_server
    from bahi.storage.postgres.connections import StartupError

    configure_logs(log_level)
    settings = Settings(
        data=data_folder(data),
        databases=Databases(
            database or None, owner_database or None, replica_database or None, shard_file
        ),
        options=Options(queue_limit, require_standby, sandbox_database=sandbox_database or None),
        shards=shards,
        host=host,
        port=port,
        grpc_port=grpc_port,
        idle_seconds=idle_seconds,
        timezone=timezone or None,
        admin_key=admin_key or None,
        key_retention=timedelta(days=key_retention_days) if key_retention_days else None,
        allow_private_webhooks=allow_private_webhooks,
        kafka_topic=kafka_topic or None,
        kafka_config=kafka_config,
        vault=vault or None,
        vault_lock_days=vault_lock_days,
        without_seals=without_seals,
        lost_key=lost_key or None,
        seal_interval=timedelta(minutes=seal_every_minutes),
        hot_window=timedelta(days=hot_days) if prune else None,
        role=role,
        sandbox=sandbox,
        processes=processes,
        log_level=log_level,
    )
    try:
        uvloop.run(run_server(settings))
    except (StartupError, EvidenceError, OSError) as error:
        raise UsageError(str(error)) from None


@db.command
def url(*, data: Path | None = None) -> None:
    """Print a superuser URL of the running embedded database, for psql and backups."""
    from bahi.storage.embedded.supervisor import SUPERUSER, cluster_url
    from bahi.storage.postgres.connections import StartupError

    try:
        print(cluster_url(data_folder(data), SUPERUSER))
    except (StartupError, OSError) as error:
        raise UsageError(str(error)) from None
