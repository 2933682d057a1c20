"""Holds what the readers of tables have in common."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from bahi.domain.money import Currency
from bahi.features.reconciliation.formats.tallies import Tallies, Tally
from bahi.files import dates
from bahi.files.errors import BadValue, FileError
from bahi.files.table import Row, Table

TOTAL = re.compile(r"(grand |sub-? ?|page )?totals?\b.{0,40}", re.IGNORECASE)


def present(table: Table, *names: str) -> list[str]:
    """Return those of these columns that the table has."""
    columns = table.columns or ()
    return [name for name in names if name in columns]


def require(table: Table, report: str, *names: str) -> str:
    """Return the first of these columns that the table has, or refuse the file."""
    if found := present(table, *names):
        return found[0]
    raise FileError(
        f"row {table.header.number if table.header else 1}: this looks like {report}, but has no "
        f"column {' or '.join(names)}: add it to the export, or read it with --format table"
    )


def text_of(row: Row, column: str) -> str | None:
    """Return a cell's text, or None if it is blank."""
    return row.text(column) if column in row.cells else None


def texts_of(row: Row, columns: Sequence[str]) -> list[str]:
    """Return the texts of those of these cells that are not blank."""
    return [row.text(column) for column in columns if column in row.cells]


def amount_of(row: Row, column: str, currency: Currency) -> int:
    """Return a cell's amount, or 0 if it is blank."""
    return row.amount(column, currency) if column in row.cells else 0


def tally_of(row: Row, tallies: Tallies, account: str | None, code: str) -> Tally:
    """Return a row's statement, and blame the row for an unknown currency."""
    try:
        return tallies.of(account, code)
    except BadValue as error:
        raise row.error(str(error)) from None


def is_dated(row: Row, column: str) -> bool:
    """Return whether a cell holds a date."""
    cell = row.cells.get(column)
    if not isinstance(cell, str):
        return cell is not None and not isinstance(cell, float)
    with suppress(BadValue):
        return bool(dates.parse(cell))
    return False


def has_figures(row: Row, columns: Sequence[str]) -> bool:
    """Return whether any of these cells has a digit in it."""
    cells = (row.cells.get(column, "") for column in columns)
    return any(not isinstance(cell, str) or any(map(str.isdigit, cell)) for cell in cells)


def says(row: Row, words: re.Pattern[str]) -> bool:
    """Return whether any cell of the row is exactly these words."""
    return any(isinstance(cell, str) and words.fullmatch(cell) for cell in row.cells.values())


def report_rows(table: Table, tallies: Tallies, day: str) -> Iterator[Row]:
    """Yield a provider's rows, without the totals and notes that people add below them."""
    for row in table.rows():
        tallies.progress = row.progress
        if str(row.cells.get(day))[0].isdigit() or is_dated(row, day):
            yield row
        elif has_figures(row, table.layout.amounts) and not says(row, TOTAL):
            raise row.error(f"it has an amount, but no date under {day}")
        else:
            row.check()
