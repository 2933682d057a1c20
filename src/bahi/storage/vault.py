"""Where seals and the archive are kept, outside the database."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Vault:
    folder: Path


def open_vault(data: Path, place: str | None) -> Vault:
    return Vault(Path(place) if place else data / "vault")
