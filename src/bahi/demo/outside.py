"""The bank's and the card provider's own records of the past, and the files that they send.

The sandbox lives in the present, so it cannot write these.
"""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import groupby
from typing import NamedTuple

_FEE_PERCENT = 2  # The same as the sandbox's provider takes.


class BankLine(NamedTuple):
    """A line of the bank's statement."""

    day: date
    reference: str
    text: str
    amount: int  # Money in is positive.


class CardLine(NamedTuple):
    """A charge or a refund, as the card provider has it."""

    at: datetime  # In the ledger's zone.
    reference: str
    amount: int  # A refund is negative.

    @property
    def fee(self) -> int:
        """The provider's fee, which a refund does not give back."""
        return max(self.amount, 0) * _FEE_PERCENT // 100

    @property
    def paid_on(self) -> date:
        """The day on which the provider pays this into the bank."""
        return self.at.date() + timedelta(days=1)


class Settlement(NamedTuple):
    """One day's payout from the card provider."""

    id: str
    day: date
    gross: int
    fee: int


@dataclass(frozen=True)
class Outside:
    """The bank's and the provider's records, which grow as the story is played."""

    bank: list[BankLine] = field(default_factory=list)
    cards: list[CardLine] = field(default_factory=list)

    def settlements(self) -> Iterator[Settlement]:
        """Yield the provider's payouts, oldest first."""
        for day, group in groupby(sorted(self.cards), lambda line: line.paid_on):
            lines = list(group)
            gross, fee = sum(line.amount for line in lines), sum(line.fee for line in lines)
            yield Settlement(_payout_id(day), day, gross, fee)

    def card_report(self) -> str:
        """Return the provider's report, in the form of Stripe's itemised payout report."""
        headings = (
            *("balance_transaction_id", "created_utc", "currency", "gross", "fee", "net"),
            *("reporting_category", "source_id"),
            *("automatic_payout_id", "automatic_payout_effective_at_utc"),
        )
        rows = [
            (
                *(f"txn_{number:05}", _utc(line.at), "inr"),
                *map(_rupees, (line.amount, line.fee, line.amount - line.fee)),
                *("charge" if line.amount > 0 else "refund", line.reference),
                *(_payout_id(line.paid_on), f"{line.paid_on} 00:00:00"),
            )
            for number, line in enumerate(sorted(self.cards), 1)
        ]
        return _table(headings, rows)

    def bank_statement(self) -> str:
        """Return the bank's statement as CSV, with the provider's payouts in it."""
        arrivals = [
            BankLine(paid.day, paid.id, "NEFT CARD SETTLEMENT", paid.gross - paid.fee)
            for paid in self.settlements()
        ]
        rows, balance = [], 0
        for line in sorted(arrivals + self.bank, key=lambda line: line.day):
            balance += line.amount
            rows.append(
                (line.day, line.reference, line.text, *map(_rupees, (line.amount, balance)))
            )
        return _table(("Date", "Reference", "Narration", "Amount", "Balance"), rows)


def _payout_id(day: date) -> str:
    return f"po_{day:%Y%m%d}"


def _utc(at: datetime) -> str:
    return f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _rupees(paise: int) -> Decimal:
    return Decimal(paise).scaleb(-2)


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([headings, *rows])
    return text.getvalue()
