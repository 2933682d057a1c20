"""What `bahi import` and `bahi compare` share."""

from datetime import datetime
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo

from cyclopts import Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.domain.errors import Refusal
from bahi.domain.times import TICK, parse_end
from bahi.features.imports.sources.balances import Positive
from bahi.features.imports.sources.source import unread
from bahi.features.imports.sources.staging import Problems
from bahi.files.options import Columns

PositiveSide = Annotated[
    Positive | None,
    Parameter(help="The side that a positive balance is on. Default: the account's normal side."),
]


def last_instant(as_of: str, zone: ZoneInfo) -> datetime:
    """Return the last instant that --as-of includes."""
    try:
        return parse_end(as_of, "--as-of", zone, inclusive=True) - TICK
    except Refusal as refusal:
        raise UsageError(refusal.detail) from None


def note_unread(names: set[str], columns: Columns) -> None:
    """Tell the user which of a file's columns are not read."""
    if left := unread(names, columns):
        output.note(f"Columns that are not read: {', '.join(left)[:500]}.")


def list_problems(file: Path, problems: Problems, limit: int) -> None:
    """Print up to `limit` of a file's problems, each with its row."""
    for row, cause in output.first(problems, limit):
        output.note(f"{file}: row {row}: {cause}")


def counted(count: int, one: str, many: str | None = None) -> str:
    """Return a count with its noun, such as "1 problem" or "1,200 problems"."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"
