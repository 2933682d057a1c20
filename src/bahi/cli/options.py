"""The options that several commands take, each with its help."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from cyclopts import Group, Parameter

from bahi.cli.arguments import UsageError
from bahi.files.errors import FileError, RowError
from bahi.files.options import Reading

Key = Annotated[
    str | None,
    Parameter(help="The idempotency key. Default: a new one, so running it twice does it twice."),
]
DryRun = Annotated[bool, Parameter(help="Show the outcome, and store nothing.")]
Force = Annotated[bool, Parameter(help="Waive funds, ceilings and limits, if the key may force.")]
Atomic = Annotated[bool, Parameter(help="Refuse every item if any is refused.")]
Defer = Annotated[bool, Parameter(help="Book an event of a closed period on the first open day.")]
EffectiveAt = Annotated[
    str | None,
    Parameter(help="When it takes effect, such as 2026-10-27T10:15:02+05:30. Default: now."),
]

From = Annotated[str | None, Parameter(name="--from", help="A date, or a time with an offset.")]
To = Annotated[str | None, Parameter(name="--to", help="A date, which is included, or a time.")]
AsOf = Annotated[str | None, Parameter(help="Count what was effective by this date or time.")]
KnownAt = Annotated[str | None, Parameter(help="Count what was recorded by this date or time.")]
Types = Annotated[
    list[str] | None,
    Parameter(help="Only events of this type, such as `entry.posted` or `hold.*`. Repeatable."),
]
Prefix = Annotated[str | None, Parameter(help="Only events on the accounts under this prefix.")]
CloseId = Annotated[
    str, Parameter(name="CLOSE", help="A close's id, or a day for the newest close through it.")
]

MaxRows = Annotated[int, Parameter(help="The most rows to show. 0 shows all.")]
Csv = Annotated[bool, Parameter(help="Print all of it as CSV.")]
Json = Annotated[bool, Parameter(env_var="BAHI_JSON", help="Print JSON.")]

FileOptions = Annotated[Reading, Parameter(name="*", group=Group("Reading the file", sort_key=0))]
DEFAULT_READING = Reading()


@contextmanager
def errors_naming(path: Path) -> Iterator[None]:
    """Turn a fault in a file into an error that names the file and ends the command."""
    try:
        yield
    except (FileError, RowError) as error:
        raise UsageError(f"{path}: {error}") from None
