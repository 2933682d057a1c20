"""What the clients asked and were told, and what the database holds afterwards."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial


@dataclass(frozen=True)
class Write:
    key: str
    kind: str  # transfer, hold, capture or void.
    postings: dict[str, int]  # What it posts if it succeeds. Debits are positive.
    reserves: dict[str, int]  # What a hold makes pending.
    hold_key: str | None
    attempts: tuple[str, ...]  # Each answer in turn: ok, in_transit, or an error's code.
    answered_at: float


@dataclass(frozen=True)
class Read:
    account: str
    asked_at: float
    version: int
    posted: int


@dataclass(frozen=True)
class Row:
    """A posting or a reservation."""

    shard: int
    seq: int
    created_at: datetime
    key: str | None  # From the entry's metadata. An expiry has none.
    account: str
    effect: str  # posted, reserved or released.
    amount: int


@dataclass
class History:
    wallets: list[str]  # Liabilities that must never be overdrawn.
    money: int  # What the wallets hold together, at every moment.
    began_at: datetime = field(default_factory=partial(datetime.now, UTC))
    writes: list[Write] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    totals: list[int] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
