"""Finding PostgreSQL's programs: BAHI_PG_BIN, else the newest installed, else conda-forge's."""

import fcntl
import os
import re
import shutil
import subprocess
from pathlib import Path

import platformdirs
import structlog

from bahi.storage.postgres.connections import SUPPORTED_VERSIONS, StartupError, describe

_INSTALLED = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql@*/bin",
    "usr/local/opt/postgresql@*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)

log = structlog.get_logger()


async def find_binaries(major: int | None = None) -> Path:
    """Return the folder with `postgres` and `initdb`. An existing cluster needs its `major`."""
    wanted = [major] if major else list(SUPPORTED_VERSIONS)
    if chosen := os.environ.get("BAHI_PG_BIN"):
        if _version(Path(chosen)) not in wanted:
            versions = " or ".join(map(str, wanted))
            why = ", which made this data folder" if major else ""
            raise StartupError(f"BAHI_PG_BIN ({chosen}) does not hold PostgreSQL {versions}{why}")
        return Path(chosen).resolve()

    folders = [folder for pattern in _INSTALLED for folder in Path("/").glob(pattern)]
    if on_path := shutil.which("postgres"):
        folders.append(Path(on_path).resolve().parent)
    installed = {_version(folder): folder for folder in folders}
    for version in reversed(wanted):
        if version in installed:
            return installed[version]
    return await fetch_binaries(wanted[-1])


async def fetch_binaries(major: int) -> Path:
    """Download PostgreSQL from conda-forge, once, and return the folder of its programs."""
    prefix = platformdirs.user_cache_path("bahi", ensure_exists=True) / f"postgresql-{major}"
    complete = prefix / "complete"
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            log.info("fetching_postgresql", version=major, source="conda-forge", to=str(prefix))
            await _install(major, prefix)
            complete.touch()
    return prefix / "bin"


async def _install(major: int, prefix: Path) -> None:
    import rattler

    try:
        records = await rattler.solve(
            [os.environ.get("BAHI_CONDA_MIRROR") or "conda-forge"],
            [f"postgresql {major}.*"],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, show_progress=os.isatty(2))
    except Exception as error:  # Its errors share no narrower class.
        raise StartupError(
            f"PostgreSQL {major} is not installed, and fetching it from conda-forge failed "
            f"({describe(error)}): install it, set BAHI_PG_BIN, set BAHI_CONDA_MIRROR to the URL "
            f"of a mirror of that channel, or pass --database"
        ) from None


def _version(folder: Path) -> int | None:
    if not all(os.access(folder / program, os.X_OK) for program in ("postgres", "initdb")):
        return None
    banner = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True)
    match = re.search(r"\(PostgreSQL\) (\d+)", banner.stdout)
    return int(match[1]) if match else None
