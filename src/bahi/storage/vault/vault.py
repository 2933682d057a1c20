"""Where seals and the archive are kept, outside the database. Nothing in it is ever replaced.

Names are paths such as `shard-0/seals/000000001.json`. Every call blocks, and fails with OSError.
"""

import hashlib
import os
import shutil
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Protocol

from bahi.storage.postgres.connections import StartupError


class Vault(Protocol):
    """A store of named files, each of which can be written only once."""

    def put(self, name: str, content: bytes | IO[bytes]) -> bool:
        """Store a file durably, whole or not at all. Return False if the name is taken."""

    def get(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""

    def names(self, folder: str) -> list[str]:
        """Return the whole names of all that is under a folder, such as `keys`, sorted."""

    def open(self, name: str) -> IO[bytes]:
        """Open a file for random reads, or raise FileNotFoundError."""


@dataclass(frozen=True)
class Folder:
    """A `Vault` in a local folder."""

    path: Path
    private: bool = False  # For the owner alone, and not for the group too.

    def __str__(self) -> str:
        return str(self.path)

    def put(self, name: str, content: bytes | IO[bytes]) -> bool:
        target = self.path / name
        _make_folder(target.parent)
        with tempfile.NamedTemporaryFile(dir=target.parent, prefix=".draft-") as draft:
            if isinstance(content, bytes):
                draft.write(content)
            else:
                content.seek(0)
                shutil.copyfileobj(content, draft)
            draft.flush()
            os.fchmod(draft.fileno(), 0o400 if self.private else 0o440)
            os.fsync(draft.fileno())
            try:
                os.link(draft.name, target)
            except FileExistsError:
                return False
            finally:
                _sync(target.parent)  # A loser goes on to rely on the winner's file.
        return True

    def get(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except FileNotFoundError:
            return None

    def names(self, folder: str) -> list[str]:
        found = (self.path / folder).rglob("[!.]*")
        return sorted(path.relative_to(self.path).as_posix() for path in found if path.is_file())

    def open(self, name: str) -> IO[bytes]:
        return (self.path / name).open("rb")


@dataclass(frozen=True)
class ReadOnly:
    """A vault that takes nothing, for a server that has not shown it to be whole."""

    vault: Vault

    def __str__(self) -> str:
        return str(self.vault)

    def put(self, name: str, content: bytes | IO[bytes]) -> bool:
        raise OSError("this server was started with --without-seals")

    def get(self, name: str) -> bytes | None:
        return self.vault.get(name)

    def names(self, folder: str) -> list[str]:
        return self.vault.names(folder)

    def open(self, name: str) -> IO[bytes]:
        return self.vault.open(name)


def open_vault(data: Path, place: str | None, lock_days: int = 3653) -> Vault:
    """Return the vault that `--vault` names, or by default the data folder's."""
    if not place:
        return Folder(data / "vault")
    if "://" not in place:
        return Folder(Path(place).expanduser().resolve())
    if not place.startswith("s3://"):
        raise StartupError("--vault must be a folder, or look like s3://BUCKET/PREFIX")
    if not find_spec("boto3"):
        raise StartupError('S3 needs an extra: run `pip install ".[s3]"` in Bahi\'s clone')
    from bahi.storage.vault.bucket import Bucket

    return Bucket(place, lock_days)


def sha256_of(file: IO[bytes]) -> str:
    """Return the hash of a whole file, in hexadecimal."""
    digest = hashlib.sha256()
    file.seek(0)
    while block := file.read(8 * 2**20):
        digest.update(block)
    return digest.hexdigest()


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(mode=0o750, exist_ok=True)
        _sync(path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
