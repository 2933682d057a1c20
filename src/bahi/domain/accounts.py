"""Defines accounts, their rules and their balances."""

import re
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from bahi.domain.errors import invalid_field, quoted

MAX_NAME_BYTES = 200
MAX_LIMITS = 20
OWN_PREFIX = "bahi"  # Of the accounts that the ledger opens for itself.
NAME = re.compile(r"[A-Za-z0-9_.@-]+(?::[A-Za-z0-9_.@-]+)*")

AccountType = Literal["asset", "liability", "equity", "revenue", "expense"]
Status = Literal["open", "debits_frozen", "credits_frozen", "frozen", "closed"]
Side = Literal["debit", "credit"]


class Limit(Struct, frozen=True, omit_defaults=True):
    """A velocity limit: how much may move one way through an account, or how often."""

    direction: Side
    per: Literal["transaction", "day", "month"]
    kind: str | None = None  # None: entries of every kind.
    max_amount: int | None = None
    max_count: int | None = None

    @property
    def scope(self) -> str:
        """Return what the limit counts. An account has one limit and one tally for each scope."""
        return f"{self.direction}/{self.per}/{self.kind or ''}"


class Condition(Struct, frozen=True, omit_defaults=True):
    """Bounds on the balance in which an entry leaves an account."""

    account: str
    balance: Literal["available", "posted"] = "available"
    min: int | None = None
    max: int | None = None


class Tally(Struct, frozen=True):
    """What has counted against a limit in the present day or month."""

    since: datetime
    until: datetime
    amount: int = 0
    count: int = 0


class Terms(Struct, frozen=True, gc=False, omit_defaults=True):
    """An account's definition and rules. The journal records every change to them."""

    name: str
    type: AccountType
    currency: str
    owner: str
    shared: bool = False
    clearing: bool = False
    fx: bool = False
    overdraft_limit: int | None = None  # None: the balance may fall without limit.
    ceiling: int | None = None
    status: Status = "open"
    limits: tuple[Limit, ...] = ()
    clears_within: int | None = None  # Seconds, for an item on a clearing account.
    quarantined: bool = False  # Its counters are in doubt, so nothing may be spent from it.
    managed_by: str | None = None  # The one owner that may post to it.

    @property
    def normal(self) -> Side:
        """Return the side on which the account's balance is positive."""
        return normal_side(self.type)

    @property
    def sign(self) -> int:
        """Return the factor that turns debits less credits into a balance on the normal side."""
        return 1 if self.type in ("asset", "expense") else -1


class Account(Struct, frozen=True, gc=False):
    """An account as one shard knows it, without its balances."""

    id: int
    shard: int  # Where it lives. On any other, this is a bucket of a shared account.
    opened_seq: int
    terms: Terms
    metadata: str | None  # Canonical JSON. Never journalled, so that it can be erased.
    created_at: datetime


class Counters(Struct, frozen=True, gc=False):
    """All of an account that entries change. It can be rebuilt from the journal."""

    debits: int = 0
    credits: int = 0
    pending_debits: int = 0
    pending_credits: int = 0
    version: int = 0
    # These three let a read of the past skip the postings, or most of them.
    last_seq: int = 0  # Of the last posting.
    last_late_seq: int = 0  # Of the last posting that was effective before an earlier one.
    last_effective_at: datetime | None = None  # The latest of any posting.
    tallies: dict[str, Tally] | None = None  # By their limits' scopes.


def normal_side(account_type: AccountType) -> Side:
    """Return the side on which an account of this type has a positive balance."""
    return "debit" if account_type in ("asset", "expense") else "credit"


def combined(buckets: Sequence[Counters]) -> Counters:
    """Return a shared account's amounts, summed over its bucket on each shard."""
    return Counters(
        sum(bucket.debits for bucket in buckets),
        sum(bucket.credits for bucket in buckets),
        sum(bucket.pending_debits for bucket in buckets),
        sum(bucket.pending_credits for bucket in buckets),
    )


def posted_balance(terms: Terms, counters: Counters) -> int:
    """Return the balance of the posted entries, on the account's normal side."""
    return terms.sign * (counters.debits - counters.credits)


def available_balance(terms: Terms, counters: Counters) -> int:
    """Return what may still be spent. Pending amounts count only if they would lower it."""
    reserved = counters.pending_credits if terms.sign > 0 else counters.pending_debits
    return posted_balance(terms, counters) - reserved + (terms.overdraft_limit or 0)


def potential_balance(terms: Terms, counters: Counters) -> int:
    """Return what the balance may become. Pending amounts count only if they raise it."""
    promised = counters.pending_debits if terms.sign > 0 else counters.pending_credits
    return posted_balance(terms, counters) + promised


def parse_name(name: str, field: str) -> str:
    """Return an account's name, or refuse one that is malformed or too long."""
    if len(name) > MAX_NAME_BYTES:
        raise invalid_field(field, f"is longer than {MAX_NAME_BYTES} bytes")
    # "." and ".." would name an account that no URL can reach.
    if not NAME.fullmatch(name) or name in (".", ".."):
        raise invalid_field(
            field,
            f"must be segments of letters, digits and _ . @ - joined by ':', not {quoted(name)}",
        )
    return name


def is_under(name: str, prefix: str) -> bool:
    """Return whether a prefix of whole segments covers a name: wallet covers wallet:7 only."""
    return name == prefix or name.startswith(prefix + ":")
