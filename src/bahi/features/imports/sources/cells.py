"""Reads the cells that mean the same in every kind of file."""

import re
from collections.abc import Mapping
from typing import Any

from bahi.domain.accounts import Side, parse_name
from bahi.domain.errors import Refusal, quoted
from bahi.domain.money import Currency
from bahi.files.table import Figure, Row

Currencies = Mapping[str, Currency]

SIDE = ("side", "dr_cr", "direction")
METADATA_PREFIX = "metadata_"

_SIDES: dict[str, Side] = {
    **dict.fromkeys(("debit", "dr", "d"), "debit"),
    **dict.fromkeys(("credit", "cr", "c"), "credit"),
}
_TOTAL = re.compile(r"(grand |sub-? ?)?totals?:?", re.IGNORECASE)


def which(row: Row, names: tuple[str, ...]) -> str:
    """Return the one of a column's usual names that this row uses."""
    return next((name for name in names if name in row), names[0])


def optional_text(row: Row, *names: str) -> str | None:
    """Return the text under any of a column's usual names, or None if it is blank."""
    column = which(row, names)
    return row.text(column) if column in row else None


def account_name(row: Row, column: str) -> str:
    """Return the account that a cell names, and blame the row for a malformed name."""
    try:
        return parse_name(row.text(column), column)
    except Refusal as refusal:
        raise row.error(refusal.detail) from None


def is_total(row: Row, *account_columns: str) -> bool:
    """Return whether this is a report's row of totals, which says so and names no account."""

    def says_total(cell: object) -> bool:
        return isinstance(cell, str) and _TOTAL.fullmatch(cell) is not None

    accounts = [row.cells[column] for column in account_columns if column in row]
    return all(map(says_total, accounts)) and any(map(says_total, row.cells.values()))


def currency_of(row: Row, currencies: Currencies, default: str | None = None) -> Currency:
    """Return the row's currency, or the default if it names none."""
    code = default if default and "currency" not in row else row.text("currency").upper()
    if code not in currencies:
        raise row.error(f"there is no currency {quoted(code)}; see `bahi currencies list`")
    return currencies[code]


def debit_less_credit(row: Row, currency: Currency) -> int:
    """Return the row's debit less its credit. A blank is 0."""
    debit = row.amount("debit", currency) if "debit" in row else 0
    credit = row.amount("credit", currency) if "credit" in row else 0
    return debit - credit


def sided(row: Row, column: str, currency: Currency) -> Figure:
    """Return an amount, with the side that its own cell or a column beside it gives."""
    amount, side = row.figure(column, currency)
    if (text := optional_text(row, *SIDE)) is None:
        return Figure(amount, side)
    stated = _SIDES.get(text.lower().rstrip("."))
    if stated is None:
        raise row.error(f"{which(row, SIDE)} {quoted(text)} is not debit or credit")
    if amount < 0 or side not in (None, stated):
        raise row.error(f"{column} has a sign of its own, and the side {stated} too")
    return Figure(amount, stated)


def signed(amount: int, side: str) -> int:
    """Return the amount as it is for a debit, and negated for a credit."""
    return amount if side == "debit" else -amount


def metadata_of(row: Row) -> dict[str, Any]:
    """Return a row's metadata, from an object in JSON Lines and columns like `metadata.order`."""
    given = row.cells.get("metadata", {})
    if not isinstance(given, dict):
        raise row.error(
            "metadata must be a JSON object; in a table, use columns like metadata.tier"
        )
    columns = [column for column in row.cells if column.startswith(METADATA_PREFIX)]
    return given | {column.removeprefix(METADATA_PREFIX): row.text(column) for column in columns}
