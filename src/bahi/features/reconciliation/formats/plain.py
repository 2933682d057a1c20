"""Reads any other table, which has a row for each line. Money into the account is positive."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from bahi.domain.errors import quoted
from bahi.domain.money import Currency
from bahi.features.reconciliation.formats import rows
from bahi.features.reconciliation.formats.headings import (
    COLUMNS,
    MOVEMENTS,
    REFERENCES,
    TEXTS,
    currency_in,
)
from bahi.features.reconciliation.formats.rows import text_of
from bahi.features.reconciliation.formats.running_balances import RunningBalance
from bahi.features.reconciliation.formats.statements import (
    Line,
    LineKind,
    label,
    narrative,
    reference,
    references,
)
from bahi.features.reconciliation.formats.tallies import Tallies, Tally
from bahi.files.errors import BadValue, FileError, RowError
from bahi.files.options import column_name
from bahi.files.table import Row, Table

_AS_OF = r"( (as (of|at|on)|on|at) .{1,30})?[ .:]*"
_OPENING = re.compile(
    rf"((opening|beginning|starting|previous) bal(ance)?|(balance )?(b/f|brought forward)){_AS_OF}",
    re.IGNORECASE,
)
_CLOSING = re.compile(
    rf"((closing|ending) bal(ance)?|(balance )?(c/f|carried forward)){_AS_OF}", re.IGNORECASE
)
_WHOLE_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_SUMMARY = re.compile(r"(statement |account )?summary[ :-]*", re.IGNORECASE)
_SIGNS = dict.fromkeys(("debit", "dr", "d", "db", "dbit", "out", "withdrawal"), -1)
_SIGNS |= dict.fromkeys(("credit", "cr", "c", "crdt", "in", "deposit"), 1)
_DEBITS = ("dr", "dr.", "dbit")
_PERHAPS_DEBITS = ("debit", "d", "db", "withdrawal")  # Or a kind of card, say.
_STATUSES = ("status", "state", "transaction_status", "payment_status")
_NOT_MOVED = ("pending", "failed", "declined", "rejected", "reverted", "cancelled", "canceled")
_KINDS: dict[str, LineKind] = {
    **dict.fromkeys(("payment", "sale", "capture"), "payment"),
    **dict.fromkeys(("dispute", "chargeback"), "dispute"),
    **dict.fromkeys(("payout", "settlement"), "payout"),
    "refund": "refund",
    "fee": "fee",
}


def lines(table: Table, tallies: Tallies) -> Iterator[Line]:
    """Yield a table's lines, and take its balances and totals from the rows around them."""
    return _PlainTable(table, tallies).lines()


class _PlainTable:
    def __init__(self, table: Table, tallies: Tallies) -> None:
        self._table = table
        self._tallies = tallies
        self._columns = set(table.columns or ())
        self._date = "date" if "date" in self._columns else "value_date"
        self._references = rows.present(table, *REFERENCES, "id")
        self._texts = rows.present(table, *TEXTS)
        self._unknown_columns = self._columns - set(COLUMNS.names)
        self._statuses = rows.present(table, *_STATUSES)
        self._code = self._only_currency()
        self._tally: Tally | None = None  # That of the last row.
        self._balances: dict[Tally, RunningBalance] = {}
        self._sums: Counter[str] = Counter()  # Of each column as it is written, for a total row.
        self._column_signs: dict[str, int] = {}
        self._has_summary = False

    def lines(self) -> Iterator[Line]:
        held, held_to = None, 0  # Its text may go on in the rows below.
        for row in self._table.rows():
            self._tallies.progress = row.progress
            row.check()
            if held and row.number == held_to + 1 and row.cells.keys() <= set(self._texts):
                text = narrative(held.text, *rows.texts_of(row, self._texts))
                held, held_to = replace(held, text=text), row.number
            elif line := self._read(row):
                if held:
                    yield held
                held, held_to = line, row.number
        if held:
            yield held
        if not self._tallies.all and self._code and "account" not in self._columns:
            self._tallies.of(None, self._code)
        for balance in self._balances.values():
            balance.finish()

    def _read(self, row: Row) -> Line | None:
        is_dated = rows.is_dated(row, self._date)
        if not is_dated:
            self._has_summary = self._has_summary or rows.says(row, _SUMMARY)
            if self._has_summary or not rows.has_figures(row, COLUMNS.amounts):
                return None
        if (is_opening := rows.says(row, _OPENING)) or rows.says(row, _CLOSING):
            self._read_balance(row, is_opening, is_dated)
        elif not is_dated and rows.says(row, rows.TOTAL):  # A dated "Total" may be a payee.
            self._check_total(row)
        elif "balance" in row and not any(column in row for column in (*MOVEMENTS, "fee")):
            tally = self._tally_of(row)
            self._balances[tally].between_lines(row.number, _balance(row, tally.currency))
        else:
            return self._line(row)
        return None

    def _line(self, row: Row) -> Line:
        day = row.day(self._date)
        for column in ("currency", "account"):
            if column in self._columns and column not in row and len(self._tallies.all) > 1:
                raise row.error(f"{column} is empty")
        if "balance" not in row:  # Or else that shows whether the money moved.
            self._check_status(row)
        tally = self._tally_of(row)
        currency = tally.currency
        amount = self._amount(row, currency)
        fee, tax = self._size(row, "fee", currency), self._size(row, "tax", currency)
        net = amount - fee - tax
        if "net" in row:
            tally.check_sum(f"the net of row {row.number}", row.amount("net", currency), net)
        tally.count(day, net)
        balance = _balance(row, currency) if "balance" in row else None
        self._balances[tally].after_line(row.number, day, net, balance)

        kind = _KINDS.get((text_of(row, "type") or "").lower(), "other")
        own_id, batch = reference(text_of(row, "id")), reference(text_of(row, "batch"))
        known_by = references(rows.texts_of(row, self._references))
        if kind == "fee" and "fee" in self._columns:  # To a bank, its fee is a line like any other.
            amount, fee = 0, fee - amount
        elif kind == "payout" and amount < 0:
            batch = batch or own_id or next(iter(known_by), None)
        elif kind == "payout":
            kind = "other"
        return Line(
            statement=tally.index,
            place=row.number,
            day=day,
            amount=amount,
            fee=fee,
            tax=tax,
            kind=kind,
            id=own_id,
            references=known_by,
            text=narrative(*rows.texts_of(row, self._texts)),
            batch=batch,
        )

    def _amount(self, row: Row, currency: Currency) -> int:
        if "debit" in row or "credit" in row:
            return self._size(row, "credit", currency) - self._size(row, "debit", currency)
        if "amount" not in self._columns and "fee" not in row:
            raise row.error("debit and credit are both empty")
        if "amount" not in row and "fee" in row:
            return 0
        amount, mark = row.figure("amount", currency)
        self._sums["amount"] += amount
        sign = self._sign(row)
        if mark and sign not in (None, _SIGNS[mark]):
            raise row.error(f"amount is marked {mark}, but the row says otherwise")
        sign = _SIGNS[mark] if mark else sign
        if sign == 1 and amount < 0:
            raise row.error("amount is negative, but the row says that it is a credit")
        if sign is None and amount > 0:
            self._check_no_side(row)
        return sign * abs(amount) if sign else amount

    def _sign(self, row: Row) -> int | None:
        if "side" not in self._columns:
            return _SIGNS.get((text_of(row, "type") or "").lower().rstrip("."))
        side = row.text("side")
        if sign := _SIGNS.get(side.lower().rstrip(".")):
            return sign
        raise row.error(f"side {quoted(side)} is not Dr or Cr")

    def _check_no_side(self, row: Row) -> None:
        for column in self._unknown_columns:
            word = str(row.cells.get(column)).lower()
            if word in _DEBITS or (word in _PERHAPS_DEBITS and not self._has_signs):
                raise row.error(
                    f"{column} seems to mark a debit: give --column side={column}, "
                    f"or --column memo={column} if it does not"
                )

    def _check_status(self, row: Row) -> None:
        for column in self._statuses:
            if (status := text_of(row, column) or "").lower() in _NOT_MOVED:
                raise row.error(
                    f"{column} is {quoted(status)}, so its money may not have moved: export only "
                    f"completed rows, or give --column memo={column} to count them all"
                )

    @cached_property
    def _has_signs(self) -> bool:
        return self._has_figure("amount", -1)

    def _size(self, row: Row, column: str, currency: Currency) -> int:
        """Return a column's amount. A minus is a reversal, unless the whole column has one."""
        if column not in row:
            return 0
        amount, mark = row.figure(column, currency)
        if mark and mark != ("credit" if column == "credit" else "debit"):
            raise row.error(f"{column} is marked {mark}")
        self._sums[column] += amount
        if amount >= 0 or column == "credit":
            return amount
        if column not in self._column_signs:
            self._column_signs[column] = 1 if self._has_figure(column, 1) else -1
        return amount * self._column_signs[column]

    def _has_figure(self, column: str, sign: int) -> bool:
        for row in self._table.rows():
            with suppress(RowError, BadValue):  # It is reported when that row is read.
                if column in row and rows.is_dated(row, self._date):
                    currency = self._tallies.currency(text_of(row, "currency") or self._code or "")
                    if row.figure(column, currency).amount * sign > 0:
                        return True
        return False

    def _read_balance(self, row: Row, is_opening: bool, is_dated: bool) -> None:
        if not rows.has_figures(row, ("balance", *MOVEMENTS)):
            return
        tally = self._tally_of(row)
        if "balance" in row:
            balance = _balance(row, tally.currency)
        else:
            sums = self._sums.copy()
            balance, self._sums = self._amount(row, tally.currency), sums
        self._balances[tally].stated(balance, is_opening)
        if is_dated and not is_opening:
            tally.cover(row.day(self._date))

    def _check_total(self, row: Row) -> None:
        if len(self._tallies.all) != 1 or not rows.says(row, _WHOLE_TOTAL):
            return
        [tally] = self._tallies.all
        for column in MOVEMENTS:
            if rows.has_figures(row, [column]):
                stated, found = row.figure(column, tally.currency).amount, self._sums[column]
                if column != "amount" or stated != tally.net:
                    tally.check_sum(f"the total {column} in row {row.number}", stated, found)

    def _tally_of(self, row: Row) -> Tally:
        """Return a row's statement. A blank currency or account is that of the row above."""
        last = self._tally
        code = text_of(row, "currency") or (last.currency.code if last else self._code)
        if not code:
            raise row.error("currency is empty: fill it in, or give --currency")
        account = label(text_of(row, "account"))
        if last and not account and code.upper() == last.currency.code:
            return last
        self._tally = tally = rows.tally_of(row, self._tallies, account, code)
        if tally not in self._balances:
            self._balances[tally] = RunningBalance(tally)
        return tally

    def _only_currency(self) -> str | None:
        header, given = self._table.header, self._tallies.given_currency
        pairs = zip(header.names, header.headings, strict=True) if header else ()
        named = {
            currency_in(column_name(heading)) for name, heading in pairs if name in COLUMNS.amounts
        }
        codes = sorted(filter(None, named))
        place = f"row {header.number if header else 1}"
        if len(codes) > 1:
            raise FileError(f"{place}: the amounts are in both {codes[0]} and {codes[1]}")
        if not codes and not given and "currency" not in self._columns:
            raise FileError(
                f"{place}: the table names no currency: give its --source or --currency"
            )
        return codes[0] if codes else given.code if given else None


def _balance(row: Row, currency: Currency) -> int:
    """Return a row's balance, which is negative if the account is in debit."""
    amount, mark = row.figure("balance", currency)
    return -amount if mark == "debit" else amount
