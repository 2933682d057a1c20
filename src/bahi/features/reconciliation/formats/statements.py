"""Defines what every format is read into. Amounts are minor units, and money in is positive."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any, Literal

from msgspec import Struct

Format = Literal["camt053", "bai2", "mt940", "stripe", "adyen", "razorpay", "table"]

# `transfer` moves money between a provider's own batches or reserves, so no ledger has it.
LineKind = Literal["payment", "refund", "dispute", "fee", "payout", "transfer", "other"]

MAX_FILE_BYTES = 2**30
MAX_LINES = 5_000_000
MAX_STATEMENTS = 10_000
MAX_REFERENCES = 20  # Of a line.
MAX_REFERENCE_BYTES = 255
MAX_TEXT_LENGTH = 1000

# What senders write where they have no reference. So is a row of zeros.
_PLACEHOLDERS = {"", "NOTPROVIDED", "NOT PROVIDED", "NONREF", "N/A", "NA", "NULL"}


class Line(Struct, frozen=True, gc=False):
    """One movement. It changes its statement's balance by `amount - fee - tax`."""

    statement: int  # Its place among the file's statements, from 0.
    place: int  # The line or row of the file on which it begins.
    day: date  # When a bank booked it, or when a provider took it.
    amount: int  # Before fees. 0 for a line that is only a fee.
    fee: int = 0  # Positive if it is charged.
    tax: int = 0  # On the fee, and not included in it.
    kind: LineKind = "other"
    id: str | None = None  # The sender's own, if every file that has this line has the same.
    references: tuple[str, ...] = ()  # What a ledger may know it by, the most particular first.
    text: str = ""  # The narrative.
    # A provider's payout or settlement. For a bank, the batch entry that this is one part of.
    batch: str | None = None
    batch_reference: str | None = None  # What the bank will show for that payout, such as a UTR.
    batch_day: date | None = None  # When that payout was sent, or is to arrive.


class Statement(Struct, frozen=True):
    """One account in one currency. `lines` counts a batch entry once, however it was split."""

    account: str | None
    currency: str
    opening: int | None
    closing: int | None
    lines: int
    net: int
    first_day: date | None  # The days that it covers, with or without lines.
    last_day: date | None
    flaws: tuple[str, ...] = ()  # Each way in which its balances or control totals disagree.


@dataclass(frozen=True, kw_only=True)
class StatementReading:
    format: Format | None = None
    "Default: recognised from the content."
    encoding: str = "utf-8-sig"
    "Of CSV, BAI2 and MT940, such as cp1252 or utf-16."
    sheet: str | None = None
    "Of a workbook. Default: the one that has the columns."
    column: list[str] | None = None
    "`date=Booked on`: the file has another name for a column."
    decimal: Literal["point", "comma"] | None = None
    "What marks the decimals in a table, if the file does not show it."
    dates: Literal["day-first", "month-first", "year-first"] | None = None
    "The order in a date such as 01/02/2024, if the file does not show it."
    units: Literal["whole", "minor"] | None = None
    "A table's amounts are like 12.50, or like 1250. Default: whole."

    def told(self) -> dict[str, Any]:
        """Return the options that are not at their defaults."""
        unsaid = asdict(StatementReading())
        return {name: value for name, value in asdict(self).items() if value != unsaid[name]}


def label(text: str | None) -> str | None:
    """Cut an id or a name to what can be stored. Return None if it is blank."""
    if not text:
        return None
    if len(text) > MAX_REFERENCE_BYTES or not text.isascii() or "\0" in text:
        encoded = text.replace("\0", "").strip().encode(errors="replace")
        text = encoded[:MAX_REFERENCE_BYTES].decode(errors="ignore")
    return text.strip() or None


def reference(text: str | None) -> str | None:
    """Return a reference as it can be stored, or None if it is blank or a placeholder."""
    text = label(text)
    return text if text and text.strip("0-").upper() not in _PLACEHOLDERS else None


def references(texts: Iterable[str | None]) -> tuple[str, ...]:
    """Return the real references among these, in order and each once."""
    return tuple(dict.fromkeys(filter(None, map(reference, texts))))[:MAX_REFERENCES]


def narrative(*parts: str | None) -> str:
    """Join texts into one line that can be stored."""
    text = " ".join(" ".join(filter(None, parts)).replace("\0", "").split())
    text = text[:MAX_TEXT_LENGTH]
    return text if text.isascii() else text.encode(errors="replace").decode()
