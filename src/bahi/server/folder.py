"""Finds the data folder, and reads and writes the small files that a server keeps in it."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

ADMIN_KEY_FILE = "admin.key"
LEDGER_FILE = "ledger.id"


def data_folder(chosen: Path | None) -> Path:
    """Return the chosen data folder, or the user's default one."""
    return (chosen.expanduser() if chosen else platformdirs.user_data_path("bahi")).resolve()


def read_note(data: Path, name: str) -> str | None:
    """Return the text of a small file in the data folder, or None if it is missing."""
    with suppress(FileNotFoundError):
        return (data / name).read_text().strip()
    return None


def write_once(path: Path, text: str) -> None:
    """Create a file durably and whole, for its owner alone. An existing file is kept."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
        draft.write(text + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
