"""bahi recon inspect"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cyclopts import Group, Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.progress import progress
from bahi.cli.table_options import naming
from bahi.domain.money import Currency, format_amount
from bahi.features.reconciliation.formats.currencies import CURRENCIES
from bahi.features.reconciliation.formats.statements import Line, Statement, StatementReading

# In a command: `reading: StatementOptions = AS_SENT`.
StatementOptions = Annotated[
    StatementReading, Parameter(name="*", group=Group("Reading the file", sort_key=0))
]
AS_SENT = StatementReading()

_FIGURES = ("account", "currency", "opening", "closing", "lines", "net")


def inspect(
    file: Path,
    /,
    *,
    lines: bool = False,
    limit: int = 100,
    currency: str | None = None,
    account: str | None = None,
    timezone: str = "UTC",
    json: Annotated[bool, Parameter(env_var="BAHI_JSON")] = False,
    reading: StatementOptions = AS_SENT,
) -> None:
    """Show how a bank statement or a provider's report is read. It needs no server.

    Parameters
    ----------
    lines
        Show the lines too.
    limit
        How many lines to show. 0 shows all.
    currency
        Of a table that names none.
    account
        Only this account's statements, as the file names it.
    timezone
        The ledger's, in which a time falls on a day.
    json
        Print JSON, with amounts in minor units.
    """
    from bahi.features.reconciliation.formats.reader import StatementFile

    shown: list[Line] = []
    count = 0
    with naming(file), progress("Reading", "lines") as report:
        source = StatementFile(file, reading, _zone(timezone), _currency(currency), account)
        for count, line in enumerate(source.lines(), 1):
            if lines and not 0 < limit < count - 1:
                shown.append(line)
            if count % 1000 == 0:
                report(count, source.progress)
    shown = output.first(shown, limit)
    statements = source.statements
    if json:
        figures = [{name: getattr(it, name) for name in _FIGURES} for it in statements]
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
    return "" if amount is None else format_amount(amount, scale, grouped=True)


def _show_statements(statements: Sequence[Statement]) -> None:
    rows = [
        {
            "Statement": number,
            "Account": it.account,
            "Currency": it.currency,
            "From": it.first_day,
            "To": it.last_day,
            "Opening": _money(it.opening, it),
            "Lines": f"{it.lines:,}",
            "Net": _money(it.net, it),
            "Closing": _money(it.closing, it),
        }
        for number, it in enumerate(statements, 1)
    ]
    _print_filled(rows)


def _show_lines(lines: Sequence[Line], statements: Sequence[Statement]) -> None:
    rows = [
        {
            "Statement": it.statement + 1 if len(statements) > 1 else None,
            "Line": it.place,
            "Day": it.day,
            "Kind": None if it.kind == "other" else it.kind,
            "Amount": _money(it.amount, statements[it.statement]),
            "Fee": _money(it.fee or None, statements[it.statement]),
            "Tax": _money(it.tax or None, statements[it.statement]),
            "Batch": it.batch,
            "References": ", ".join(it.references),
            "Text": it.text,
        }
        for it in lines
    ]
    _print_filled(rows)


def _print_filled(rows: Sequence[Mapping[str, object]]) -> None:
    """Without the columns that are empty throughout."""
    if not rows:
        print("The file has no lines.")
        return
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    output.print_table(columns, ([row[name] for name in columns] for row in rows))
