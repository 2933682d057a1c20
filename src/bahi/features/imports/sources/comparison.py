"""Compares the old system's balances with ours, account by account."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import Struct

from bahi.domain.accounts import is_under
from bahi.domain.money import Currency
from bahi.features.imports.items import MIGRATION_EQUITY
from bahi.features.imports.sources import cells
from bahi.features.imports.sources.balances import Balances
from bahi.features.imports.sources.staging import scratch
from bahi.files.errors import RowError
from bahi.files.table import Row

# Amounts are text, since they may pass 64 bits. Debits are positive.
_SCHEMA = """
CREATE TABLE ours (account PRIMARY KEY, currency, normal, amount) WITHOUT ROWID;
CREATE TABLE theirs (account PRIMARY KEY, row, currency, amount) WITHOUT ROWID;
"""
_SIDE_BY_SIDE = """
SELECT account, row, normal, ours.currency, ours.amount, theirs.currency, theirs.amount
FROM ours LEFT JOIN theirs USING (account)
UNION ALL
SELECT account, row, NULL, NULL, NULL, currency, amount
FROM theirs WHERE account NOT IN (SELECT account FROM ours)
ORDER BY account
"""


class Difference(Struct, frozen=True):
    """An account whose two balances differ. They are given on its normal side."""

    account: str
    finding: str  # differs, not_in_ledger, not_in_file or other_currency.
    row: int | None
    currency: str | None
    ours: int | None
    theirs: int | None  # None too where the file does not say in which currency.


class Totals(Struct):
    """The sums of the debit balances and of the credit balances in a currency."""

    currency: str
    our_debits: int = 0
    our_credits: int = 0
    their_debits: int = 0
    their_credits: int = 0


class Summary(Struct):
    """How many accounts agree and differ, and what each side comes to."""

    agree: int = 0
    differ: int = 0
    empty_on_one_side: int = 0  # Absent from the other, which is as good as 0.
    totals: dict[str, Totals] = {}
    migration_equity: dict[str, int] = {}  # Ours, by currency.


class Comparison:
    """Both sets of balances, in a temporary database so that their size does not matter."""

    def __init__(self, currencies: cells.Currencies, prefix: str | None) -> None:
        self._currencies = currencies
        self._prefix = prefix
        self._database = scratch(_SCHEMA)
        self.summary = Summary()

    def take_ours(self, trial_balance: Iterable[str]) -> Iterator[None]:
        """Load our balances from the chunks of a trial balance in CSV, and yield after each."""
        self._database.execute("DELETE FROM ours")  # An earlier attempt may have been cut short.
        for line in csv.DictReader(_lines(trial_balance)):
            if name := line["prefix"].removeprefix("'"):
                amount = cells.signed(int(line["closing"].replace(".", "")), line["normal"])
                found = (name, line["currency"], line["normal"], str(amount))
                self._database.execute("INSERT INTO ours VALUES (?, ?, ?, ?)", found)
                yield

    def take_theirs(self, row: Row, balances: Balances) -> None:
        """Load one row of the old system's file."""
        name = cells.optional_text(row, "account")
        query = "SELECT currency, normal FROM ours WHERE account = ?"
        code, normal = self._database.execute(query, [name]).fetchone() or (None, None)
        if not code and cells.is_total(row, "account"):
            return
        name = row.text("account")
        if self._prefix and not is_under(name, self._prefix):
            return
        theirs: tuple[str | None, str | None]
        if code or "currency" in row:
            currency = cells.currency_of(row, self._currencies, code)
            theirs = (currency.code, str(balances.read(row, currency, normal)))
        else:
            theirs = (None, "0" if _is_zero(row, balances) else None)
        query = "INSERT OR IGNORE INTO theirs VALUES (?, ?, ?, ?)"
        if not self._database.execute(query, (name, row.number, *theirs)).rowcount:
            query = "SELECT row FROM theirs WHERE account = ?"
            [first] = self._database.execute(query, [name]).fetchone()
            raise row.error(f"row {first} has the same account")

    def differences(self) -> Iterator[Difference]:
        """Yield the differences by account name. The summary is complete once they end."""
        summary = self.summary
        for name, row, normal, *sides in self._database.execute(_SIDE_BY_SIDE):
            our_currency, our_text, their_currency, their_text = sides
            ours = None if our_text is None else int(our_text)
            theirs = None if their_text is None else int(their_text)
            if ours is not None and not row and is_under(name, MIGRATION_EQUITY):
                summary.migration_equity[our_currency] = -ours
                continue
            self._add_up(our_currency, ours, their_currency, theirs)
            is_on_both = ours is not None and row is not None
            if is_on_both and (our_currency, ours) == (their_currency, theirs):
                summary.agree += 1
            elif not is_on_both and 0 in (ours, theirs):
                summary.empty_on_one_side += 1
            else:
                summary.differ += 1
                currency = our_currency or their_currency
                theirs = theirs if their_currency == currency else None
                if normal == "credit":
                    ours, theirs = (amount and -amount for amount in (ours, theirs))
                finding = _finding(our_currency, row, their_currency)
                yield Difference(name, finding, row, currency, ours, theirs)

    def _add_up(
        self, our_currency: str, ours: int | None, their_currency: str, theirs: int | None
    ) -> None:
        totals = self.summary.totals
        if ours:
            total = totals.setdefault(our_currency, Totals(our_currency))
            total.our_debits += max(ours, 0)
            total.our_credits += max(-ours, 0)
        if theirs:
            total = totals.setdefault(their_currency, Totals(their_currency))
            total.their_debits += max(theirs, 0)
            total.their_credits += max(-theirs, 0)


def _finding(our_currency: str | None, row: int | None, their_currency: str | None) -> str:
    if not our_currency:
        return "not_in_ledger"
    if not row:
        return "not_in_file"
    return "differs" if our_currency == their_currency else "other_currency"


def _is_zero(row: Row, balances: Balances) -> bool:
    """Return whether a balance is zero, which can be told even without its currency."""
    with suppress(RowError):
        return balances.read(row, Currency("", 0), None) == 0
    return False


def _lines(chunks: Iterable[str]) -> Iterator[str]:
    rest = ""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split("\n")
        yield from whole
