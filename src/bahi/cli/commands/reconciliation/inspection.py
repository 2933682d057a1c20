"""The `bahi recon inspect` command."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cyclopts import Group, Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.options import Json, MaxRows, errors_naming
from bahi.cli.progress import progress
from bahi.cli.remote import Figure
from bahi.domain.money import Currency, format_amount
from bahi.features.reconciliation.formats.currencies import CURRENCIES
from bahi.features.reconciliation.formats.statements import Line, Statement, StatementReading

StatementOptions = Annotated[
    StatementReading, Parameter(name="*", group=Group("Reading the file", sort_key=0))
]
STATEMENT_READING = StatementReading()

_JSON_FIELDS = ("account", "currency", "opening", "closing", "lines", "net")


def inspect(
    file: Path,
    /,
    *,
    lines: bool = False,
    limit: MaxRows = 100,
    currency: str | None = None,
    account: str | None = None,
    timezone: str = "UTC",
    json: Json = False,
    reading: StatementOptions = STATEMENT_READING,
) -> None:
    """Show how a bank statement or a provider's report is read. It needs no server.

    Parameters
    ----------
    lines
        Show the lines too.
    currency
        The currency of a table that names none.
    account
        Only this account's statements, as the file names it.
    timezone
        The ledger's zone, which decides on what day a time falls.
    """
    from bahi.features.reconciliation.formats.reader import StatementFile

    shown: list[Line] = []
    count = 0
    with errors_naming(file), progress("Reading", "lines") as report:
        source = StatementFile(file, reading, _zone(timezone), _currency(currency), account)
        for count, line in enumerate(source.lines(), 1):
            if lines and not 0 < limit < count - 1:
                shown.append(line)
            if count % 1000 == 0:
                report(count, source.progress)
    shown = output.first(shown, limit)
    statements = source.statements
    if json:
        figures = [
            {name: getattr(statement, name) for name in _JSON_FIELDS} for statement in statements
        ]
        output.print_json({"statements": figures} | ({"lines": shown} if lines else {}))
    else:
        print(f"Format: {source.format}\n")
        _show_statements(statements)
        if shown:
            print()
            _show_lines(shown, statements)
    for number, statement in enumerate(statements, 1):
        for flaw in statement.flaws:
            output.note(f"Warning: statement {number}: {flaw}")


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UsageError(f"--timezone {name} is not a zone such as Asia/Kolkata") from None


def _currency(code: str | None) -> Currency | None:
    if code and code.upper() not in CURRENCIES:
        raise UsageError(f"--currency {code} is not an ISO 4217 code such as INR")
    return CURRENCIES[code.upper()] if code else None


def _money(amount: int | None, statement: Statement) -> str:
    scale = CURRENCIES[statement.currency].scale
    return Figure("" if amount is None else format_amount(amount, scale, grouped=True))


def _show_statements(statements: Sequence[Statement]) -> None:
    rows = [
        {
            "Statement": number,
            "Account": statement.account,
            "Currency": statement.currency,
            "From": statement.first_day,
            "To": statement.last_day,
            "Opening": _money(statement.opening, statement),
            "Lines": output.count(statement.lines),
            "Net": _money(statement.net, statement),
            "Closing": _money(statement.closing, statement),
        }
        for number, statement in enumerate(statements, 1)
    ]
    _print_filled(rows)


def _show_lines(lines: Sequence[Line], statements: Sequence[Statement]) -> None:
    rows = [
        {
            "Statement": line.statement + 1 if len(statements) > 1 else None,
            "Line": line.place,
            "Day": line.day,
            "Kind": None if line.kind == "other" else line.kind,
            "Amount": _money(line.amount, statements[line.statement]),
            "Fee": _money(line.fee or None, statements[line.statement]),
            "Tax": _money(line.tax or None, statements[line.statement]),
            "Batch": line.batch,
            "References": ", ".join(line.references),
            "Text": line.text,
        }
        for line in lines
    ]
    _print_filled(rows)


def _print_filled(rows: Sequence[Mapping[str, object]]) -> None:
    """Print a table without the columns that are empty throughout."""
    if not rows:
        print("The file has no lines.")
        return
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    output.print_table(columns, ([row[name] for name in columns] for row in rows))
