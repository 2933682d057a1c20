"""Defines what `bahi serve` is told, and checks it before anything starts."""

import re
import sys
from dataclasses import dataclass
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from bahi.ledger.setup.databases import check_timezone
from bahi.ledger.shard import Options
from bahi.server.databases import Databases
from bahi.storage.postgres.connections import StartupError
from bahi.storage.vault.vault import ReadOnly, Vault, open_vault


@dataclass(frozen=True)
class Settings:
    """The flags and variables of `bahi serve`."""

    data: Path
    databases: Databases
    options: Options
    shards: int | None
    host: str
    port: int
    grpc_port: int | None
    idle_seconds: int
    timezone: str | None
    admin_key: str | None
    key_retention: timedelta | None
    allow_private_webhooks: bool
    kafka_topic: str | None
    kafka_config: Path | None
    vault: str | None
    vault_lock_days: int
    without_seals: bool
    lost_key: str | None
    seal_interval: timedelta
    hot_window: timedelta | None  # None: nothing is pruned.
    role: Literal["all", "api", "worker"]
    sandbox: bool
    processes: int | None  # None: as many as suit the machine.
    log_level: str

    @property
    def log_requests(self) -> bool:
        """Return whether each request gets a line in the log."""
        return self.log_level in ("debug", "info")


def check_settings(settings: Settings) -> None:
    """Refuse settings that contradict each other, or a data folder that cannot be used."""
    check_timezone(settings.timezone)
    if settings.shards and settings.databases.shard_file:
        raise StartupError("give --shards or --shard-file, not both")
    if settings.options.sandbox_database and not settings.sandbox:
        raise StartupError("--sandbox-database needs --sandbox")
    if settings.grpc_port is not None and not find_spec("grpc_tools"):
        raise StartupError('gRPC needs an extra: run `pip install ".[grpc]"` in Bahi\'s clone')
    if settings.grpc_port and settings.grpc_port == settings.port:
        raise StartupError("--grpc-port must differ from --port")
    if settings.processes not in (None, 1) and sys.platform != "linux":
        raise StartupError("--processes needs Linux, which alone shares a port among processes")
    if settings.admin_key and not re.fullmatch(r"[!-~]{1,1000}", settings.admin_key):
        raise StartupError("BAHI_ADMIN_KEY must be up to 1,000 ASCII characters, with no space")
    try:
        settings.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        (settings.data / "serve.lock").touch()
    except OSError as error:
        raise StartupError(f"cannot use {settings.data} for data: {error.strerror}") from None


def vault_of(settings: Settings) -> Vault:
    """Return the server's vault."""
    vault = open_vault(settings.data, settings.vault, settings.vault_lock_days)
    return ReadOnly(vault) if settings.without_seals else vault
