"""Reads a file of accounts, which has one to a row."""

from typing import get_args

from bahi.domain.accounts import AccountType
from bahi.domain.errors import quoted
from bahi.features.imports.sources import cells
from bahi.features.imports.sources.source import Accounts
from bahi.features.imports.sources.staging import Fields, Line, only_line
from bahi.files.options import Columns
from bahi.files.table import Row

_NAME = ("account", "name")
_TEXTS = ("owner", "shard")
_FLAGS = ("shared", "clearing", "fx", "no_overdraft")
_AMOUNTS = ("overdraft_limit", "ceiling")

_TYPES: dict[str, str] = {name: name for name in get_args(AccountType)}
_TYPES |= {"assets": "asset", "liabilities": "liability", "expenses": "expense"}
_TYPES |= {"income": "revenue", "revenues": "revenue"}


class AccountsFile:
    """The `Source` for a file of accounts."""

    columns = Columns(
        needed=[_NAME, "type", "currency"],
        optional=[*_TEXTS, *_FLAGS, "metadata"],
        amounts=_AMOUNTS,
    )
    account_columns: tuple[str, ...] = ()  # None need exist yet.

    def __init__(self, currencies: cells.Currencies) -> None:
        self._currencies = currencies

    def identity(self, row: Row) -> str:
        return cells.account_name(row, cells.which(row, _NAME))

    def fields(self, row: Row, accounts: Accounts) -> Fields:
        currency = cells.currency_of(row, self._currencies)
        fields: Fields = {"name": self.identity(row), "type": _type(row), "currency": currency.code}
        fields |= {column: row.text(column) for column in _TEXTS if column in row}
        # A table says "no" where another leaves the cell empty, and both mean the default.
        fields |= {column: True for column in _FLAGS if column in row and row.flag(column)}
        fields |= {column: row.amount(column, currency) for column in _AMOUNTS if column in row}
        if "overdraft_limit" in fields and "no_overdraft" in row:
            fields["no_overdraft"] = row.flag("no_overdraft")
        if metadata := cells.metadata_of(row):
            fields["metadata"] = metadata
        return fields

    def item(self, lines: list[Line]) -> Fields:
        return only_line(lines)


def _type(row: Row) -> str:
    text = row.text("type")
    if text.lower() not in _TYPES:
        raise row.error(f"type {quoted(text)} is not one of {', '.join(get_args(AccountType))}")
    return _TYPES[text.lower()]
