"""Reads a file of balances, which has one account to a row."""

from collections import Counter
from datetime import datetime
from typing import Literal

from bahi.domain.money import Currency
from bahi.features.imports.sources import cells
from bahi.features.imports.sources.source import Accounts
from bahi.features.imports.sources.staging import Fields, Line, only_line
from bahi.files.errors import FileError
from bahi.files.options import Columns
from bahi.files.table import Row

Positive = Literal["normal", "debit", "credit"]

COLUMNS = Columns(
    needed=["account", ("balance", "debit", "credit")],
    optional=["currency", *cells.SIDE],
    amounts=["balance", "debit", "credit"],
)


class Balances:
    """Reads the balance of each row, with debits positive."""

    def __init__(self, columns: list[str] | None, positive: Positive | None) -> None:
        self._columns = columns
        self._positive = positive
        self._signs: Counter[tuple[str, bool]] = Counter()  # By normal side, and whether negative.
        self._entered: Counter[tuple[str, bool]] = Counter()  # The same, by column.
        self._marked: set[str] = set()  # The normal sides that some row spells out.
        if columns and "balance" not in columns:
            _check_not_turnover(columns)

    def read(self, row: Row, currency: Currency, normal: str | None) -> int:
        """Return a row's balance. `normal` is its account's normal side, if that is known."""
        columns = set(self._columns or row.cells)
        if "balance" not in columns and columns & {"debit", "credit"}:
            for column in ("debit", "credit"):
                if column in row and (amount := row.amount(column, currency)):
                    self._entered[column, amount < 0] += 1
            return cells.debit_less_credit(row, currency)
        amount, side = cells.sided(row, "balance", currency)
        if side:
            if amount and side == normal:
                self._marked.add(side)
            return cells.signed(amount, side)
        if self._positive in ("debit", "credit"):
            return cells.signed(amount, self._positive)
        if amount and normal:
            self._signs[normal, amount < 0] += 1
        return cells.signed(amount, normal or "debit")

    def check_signs(self) -> None:
        """Once all rows are read, refuse signs by which most accounts would be overdrawn."""
        for normal, other in (("credit", "debit"), ("debit", "credit")):
            negative, positive = self._signs[normal, True], self._signs[normal, False]
            if self._positive is None and negative and negative >= positive:
                raise FileError(
                    f"{negative:,} of the {negative + positive:,} balances of {normal}-normal "
                    f"accounts are negative: give --positive {other} if the file shows every "
                    f"{normal} balance with a minus, or --positive normal if those accounts "
                    "really are below zero"
                )
            if self._positive is None and normal in self._marked and negative + positive:
                raise FileError(
                    f"some balances of {normal}-normal accounts are marked as {normal}s, and "
                    f"{negative + positive:,} have no mark: give --positive {other} if no mark "
                    f"means a {other}, or --positive normal if it means the account's own side"
                )
            negative, positive = self._entered[normal, True], self._entered[normal, False]
            if self._positive != "normal" and negative and negative >= positive:
                raise FileError(
                    f"{negative:,} of the {negative + positive:,} amounts in the column {normal} "
                    f"are negative: drop the minus if it only marks a {normal}, or give "
                    f"--positive normal if those really are {other} balances"
                )


def _check_not_turnover(columns: list[str]) -> None:
    for column in columns:
        if column in ("entry", "entry_id"):
            raise FileError(
                f"with the column {column}, this table is history and not balances: use "
                "`bahi import history`, or choose a workbook's other sheet with --sheet"
            )
        if {"closing", "ending", "balance"}.intersection(column.split("_")):
            raise FileError(
                f"beside the column {column}, debit and credit may be turnover and not balances: "
                "name the column that has the balance, with --column balance=HEADING"
            )


class BalancesFile:
    """The `Source` for a file of opening balances."""

    columns = COLUMNS
    account_columns: tuple[str, ...] = ("account",)

    def __init__(self, currencies: cells.Currencies, balances: Balances, as_of: datetime) -> None:
        self._currencies = currencies
        self._balances = balances
        self._as_of = as_of.isoformat()

    def identity(self, row: Row) -> str:
        return cells.account_name(row, "account")

    def fields(self, row: Row, accounts: Accounts) -> Fields:
        name = self.identity(row)
        if name not in accounts:
            raise row.error(f"there is no account {name}")
        currency = cells.currency_of(row, self._currencies, accounts[name].currency)
        amount = self._balances.read(row, currency, accounts[name].normal)
        return {"account": name, "amount": amount, "currency": currency.code, "as_of": self._as_of}

    def item(self, lines: list[Line]) -> Fields:
        return only_line(lines)
