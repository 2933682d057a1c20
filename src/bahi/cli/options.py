"""The options of every command that reads a table from a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from bahi.cli.arguments import UsageError
from bahi.files.errors import FileError, RowError
from bahi.files.options import Reading

# In a command: `reading: FileOptions = AS_SAVED`.
FileOptions = Annotated[Reading, Parameter(name="*", group=Group("Reading the file", sort_key=0))]
AS_SAVED = Reading()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """What is wrong with the file ends the command, with a message that names it."""
    try:
        yield
    except (FileError, RowError) as error:
        raise UsageError(f"{path}: {error}") from None
