"""What `bahi import` and `bahi compare` share."""

import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Annotated, TypeVar
from zoneinfo import ZoneInfo

import tenacity
from cyclopts import Parameter

from bahi.cli import output
from bahi.cli.remote import Remote
from bahi.cli.typed import UsageError
from bahi.client.errors import OutcomeUnknown, Unavailable
from bahi.domain.errors import Refusal
from bahi.domain.money import Currency
from bahi.domain.times import TICK, parse_end
from bahi.files.reading import Columns
from bahi.imports.sources.balances import Positive
from bahi.imports.sources.source import unread
from bahi.imports.sources.staging import Problems

Result = TypeVar("Result")

PositiveSide = Annotated[
    Positive | None,
    Parameter(help="The side that a positive balance is on. Default: the account's normal side."),
]
Shown = Annotated[int, Parameter(help="The most rows to list; 0 lists all.")]

_PATIENCE_SECONDS = 120


def patiently(call: Callable[[], Result]) -> Result:
    """Ride out a restart or a failover. The call must be safe to repeat."""

    def say_so(attempt: tenacity.RetryCallState) -> None:
        if attempt.attempt_number == 1:
            note(f"The server is away; waiting up to {_PATIENCE_SECONDS} seconds for it.")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type((Unavailable, OutcomeUnknown)),
        wait=tenacity.wait_fixed(1),
        stop=tenacity.stop_after_delay(_PATIENCE_SECONDS),
        before_sleep=say_so,
        reraise=True,
    )
    return retrying(call)


def note(text: str) -> None:
    print(output.printable(text), file=sys.stderr)


def currencies_of(remote: Remote) -> dict[str, Currency]:
    return {it.code: Currency(it.code, it.scale) for it in remote.client.currencies()}


def last_instant(as_of: str, zone: ZoneInfo) -> datetime:
    try:
        return parse_end(as_of, "--as-of", zone, inclusive=True) - TICK
    except Refusal as refusal:
        raise UsageError(refusal.detail) from None


def note_unread(names: set[str], columns: Columns) -> None:
    if left := unread(names, columns):
        note(f"Columns that are not read: {', '.join(left)[:500]}.")


def list_problems(file: Path, problems: Problems, limit: int) -> None:
    for row, cause in output.first(problems, limit):
        note(f"{file}: row {row}: {cause}")


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
