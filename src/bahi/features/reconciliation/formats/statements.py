"""What every format is turned into. Amounts are minor units, and money in is positive."""

from datetime import date
from typing import Literal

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
