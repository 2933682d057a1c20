"""Where each shard's database is: from the flags, or from a shard file."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.errors import quoted
from bahi.domain.sharding.placement import MAX_SHARDS
from bahi.ledger.setup.gate import Gate
from bahi.storage.postgres.connections import StartupError

_MAX_FILE_BYTES = 1_000_000
_NAME = re.compile(r"[A-Za-z0-9_.-]{1,40}")


class Site(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    database: str | None = None  # None: the first shard's.
    owner_database: str | None = None
    replica_database: str | None = None
    reserved: bool = False  # For owners that are pinned to it.


class _File(Struct, forbid_unknown_fields=True):
    shards: list[Site]


@dataclass(frozen=True)
class Sites:
    first: Site  # Its database also has what the ledger has once: API keys and the directory.
    file: Path | None
    gate: Gate = field(default_factory=Gate, compare=False)

    def listed(self) -> list[Site]:
        """Read afresh, so that a running server can find a shard that is added."""
        return read_sites(self.file)

    def of(self, name: str) -> Site:
        site = next((site for site in self.listed() if site.name == name), Site(name))
        return site if site.database else replace(self.first, name=name, reserved=site.reserved)

    def label(self, site: Site, setting: str) -> str:
        """How the user gave a URL, for a message about it."""
        if any(other.name == site.name and other.database for other in self.listed()):
            return f"the {setting} of shard {site.name}"
        return "--" + setting.replace("_", "-")

    def explain_absence(self, name: str) -> str:
        """Why a shard of the ledger is not where these settings put it."""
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
    if not _NAME.fullmatch(name):
        raise StartupError(
            f"a shard's name is up to 40 letters, digits and _ . -, not {quoted(name)}"
        )


def read_sites(file: Path | None) -> list[Site]:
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
