"""Adds up each statement of a file while its lines are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from decimal import Decimal

from bahi.domain.errors import quoted
from bahi.domain.money import Currency, format_amount
from bahi.features.reconciliation.formats.currencies import CURRENCIES
from bahi.features.reconciliation.formats.statements import MAX_STATEMENTS, Statement, label
from bahi.files import amounts
from bahi.files.errors import BadValue, FileError

MAX_FLAWS = 10  # Of a statement. The rest are only counted.
UNWANTED = -1  # The index of a statement of some other account.


class Tally:
    """A statement that is being read."""

    def __init__(self, index: int, account: str | None, currency: Currency) -> None:
        self.index = index
        self.account = account
        self.currency = currency
        self.opening: int | None = None
        self.closing: int | None = None
        self.lines = 0
        self.net = 0
        self.first_day: date | None = None
        self.last_day: date | None = None
        self._flaws: list[str] = []
        self._flaw_count = 0

    def count(self, day: date, net: int) -> None:
        """Count a line in."""
        self.lines += 1
        self.net += net
        if day != self.last_day:
            self.cover(day)

    def cover(self, day: date) -> None:
        """Extend the statement's days to include this one."""
        self.first_day = min(self.first_day or day, day)
        self.last_day = max(self.last_day or day, day)

    def span(self, previous_close: date, close: date) -> None:
        """Cover the days between two closing balances.

        Some banks date the first by the day it opens.
        """
        opens_that_day = self.first_day == previous_close
        first_day = previous_close if opens_that_day else previous_close + timedelta(days=1)
        self.first_day, self.last_day = min(first_day, close), close

    def minor_units(self, number: Decimal) -> int:
        """Convert an amount to minor units, or raise BadValue."""
        try:
            amount = amounts.minor_units(number, self.currency.scale)
        except BadValue as error:
            raise BadValue(f"the amount {error}") from None
        if amount is None:
            raise BadValue(f"{number} has more decimal places than {self.currency.code}")
        return amount

    def money(self, amount: int) -> str:
        """Format an amount for a message."""
        return format_amount(amount, self.currency.scale, grouped=True)

    def flaw(self, flaw: str) -> None:
        """Note a way in which the statement disagrees with itself."""
        self._flaw_count += 1
        if self._flaw_count <= MAX_FLAWS:
            self._flaws.append(flaw)

    def check_sum(self, what: str, stated: int, found: int) -> None:
        """Note a flaw if a stated amount is not the one that was found."""
        if stated != found:
            self.flaw(f"{what} is given as {self.money(stated)}, but comes to {self.money(found)}")

    def check_count(self, what: str, stated: int, found: int) -> None:
        """Note a flaw if a stated count is not the one that was found."""
        if stated != found:
            self.flaw(f"{what} is given as {stated}, but comes to {found}")

    def statement(self) -> Statement:
        """Return the finished statement, with a flaw if its lines and balances disagree."""
        flaws = list(self._flaws)
        if self._flaw_count > MAX_FLAWS:
            flaws.append(f"{self._flaw_count - MAX_FLAWS:,} more figures disagree")
        opening, closing = self.opening, self.closing
        if opening is not None and closing is not None and opening + self.net != closing:
            flaws.append(
                f"the opening balance {self.money(opening)} and lines of {self.money(self.net)} "
                f"make {self.money(opening + self.net)}, "
                f"but the closing balance is {self.money(closing)}"
            )
        return Statement(
            account=self.account,
            currency=self.currency.code,
            opening=opening,
            closing=closing,
            lines=self.lines,
            net=self.net,
            first_day=self.first_day,
            last_day=self.last_day,
            flaws=tuple(flaws),
        )


class Tallies:
    """One pass over a file: its statements so far, and how far it has come."""

    def __init__(self, currency: Currency | None, account: str | None) -> None:
        self.given_currency = currency
        self.progress = 0.0
        self.all: list[Tally] = []
        self.wanted: list[Tally] = []
        self._account = account
        self._by_name: dict[tuple[str | None, str], Tally] = {}

    def currency(self, code: str) -> Currency:
        """Return the currency with this code, or raise BadValue."""
        given, code = self.given_currency, code.strip().upper()
        if given and given.code == code:
            return given
        if code not in CURRENCIES:
            raise BadValue(f"{quoted(code)} is not a currency")
        return CURRENCIES[code]

    def begin(self, account: str | None, code: str) -> Tally:
        """Start the tally of a new statement."""
        if len(self.all) == MAX_STATEMENTS:
            raise FileError(f"the file has over {MAX_STATEMENTS:,} statements: split it")
        account = label(account) or self._account
        is_wanted = not self._account or bare_account(account) == bare_account(self._account)
        tally = Tally(len(self.wanted) if is_wanted else UNWANTED, account, self.currency(code))
        self.all.append(tally)
        if is_wanted:
            self.wanted.append(tally)
        return tally

    def of(self, account: str | None, code: str) -> Tally:
        """Return or start a statement's tally, for a table in which several may be mixed."""
        key = (account, code.strip().upper())
        if key not in self._by_name:
            self._by_name[key] = self.begin(account, code)
        return self._by_name[key]

    def statements(self) -> list[Statement]:
        """Return the wanted statements, and refuse a file that has only others."""
        if self.all and not self.wanted:
            others = ", ".join(dict.fromkeys(str(tally.account) for tally in self.all))
            raise FileError(
                f"the file has no statement of the account {quoted(self._account)}, "
                f"only of {others[:200]}"
            )
        return [tally.statement() for tally in self.wanted]


@contextmanager
def at_line(place: int) -> Iterator[None]:
    """Turn a BadValue into a FileError that names this line."""
    try:
        yield
    except BadValue as error:
        raise FileError(f"line {place}: {error}") from None


def bare_account(account: str | None) -> str:
    """Return an account's number without spaces, since an IBAN is written both ways."""
    return "".join((account or "").split()).upper()
