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
Shown = Annotated[int, Parameter(help="The most rows to list; 0 lists all.")]


def last_instant(as_of: str, zone: ZoneInfo) -> datetime:
    try:
        return parse_end(as_of, "--as-of", zone, inclusive=True) - TICK
    except Refusal as refusal:
        raise UsageError(refusal.detail) from None


def note_unread(names: set[str], columns: Columns) -> None:
    if left := unread(names, columns):
        output.note(f"Columns that are not read: {', '.join(left)[:500]}.")


def list_problems(file: Path, problems: Problems, limit: int) -> None:
    for row, cause in output.first(problems, limit):
        output.note(f"{file}: row {row}: {cause}")


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
