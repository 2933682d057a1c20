"""Defines what an import brings in. An item has the same identity whichever file it comes in."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct

from bahi.domain.access.four_eyes import IMPORT_KEY_PREFIX
from bahi.domain.commands import OpenAccount, Post
from bahi.domain.entries.legs import Leg

Kind = Literal["accounts", "balances", "history"]

MAX_WINDOWS = 20_000
MAX_WINDOW_ITEMS = 1000
MAX_ID_BYTES = 200

MIGRATION_EQUITY = "migration_equity"


class Opening(Struct, frozen=True):
    """An account's balance, which stands for all that happened to it up to a moment."""

    account: str
    amount: int  # A debit balance is positive. It may be 0.
    currency: str
    as_of: datetime  # Inclusive.

    @property
    def key(self) -> str:
        """Return the idempotency key of its entry."""
        return opening_key(self.account)

    @property
    def post(self) -> Post:
        """Return the entry that books it against migration equity.

        It has no legs if the amount is 0.
        """
        own = Leg(self.account, self.amount, self.currency)
        other = Leg(equity_account(self.currency).name, -self.amount, self.currency)
        return Post((own, other) if self.amount else (), self.as_of, kind="opening_balance")


class PastEntry(Struct, frozen=True):
    """An entry from the old system's history."""

    id: str  # In the old system.
    post: Post

    @property
    def key(self) -> str:
        """Return the idempotency key of its entry."""
        return f"{IMPORT_KEY_PREFIX}entry:{entry_identity(self.id)}"


Item = OpenAccount | Opening | PastEntry


class Total(Struct, frozen=True, array_like=True):
    """The debits and credits of a window in one currency."""

    currency: str
    debits: int
    credits: int


def opening_key(account: str) -> str:
    """Return the idempotency key of an account's opening balance."""
    return f"{IMPORT_KEY_PREFIX}opening:{account}"


def entry_identity(id: str) -> str:
    """Drop a numeric id's leading zeros, since a spreadsheet saves 007 as 7."""
    return (id.lstrip("0") or "0") if id.isdigit() else id


def equity_account(currency: str) -> OpenAccount:
    """Return the account for the other side of opening balances.

    It is shared, so that each of them stays on its own account's shard.
    """
    return OpenAccount(f"{MIGRATION_EQUITY}:{currency}", "equity", currency, shared=True)


def control_totals(amounts: Iterable[tuple[str, int]]) -> list[Total]:
    """Sum signed amounts into debits and credits by currency."""
    sums: dict[str, list[int]] = {}
    for currency, amount in amounts:
        sums.setdefault(currency, [0, 0])[amount < 0] += abs(amount)
    return [Total(currency, *sums[currency]) for currency in sorted(sums)]
