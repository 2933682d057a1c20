"""The records that the ledger returns. Amounts are in minor units, and debits are positive."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct

from bahi.client.requests import Conversion, Leg

# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Limit(Struct, frozen=True):
    """A limit on how much may move one way through an account, or how often."""

    direction: str
    per: str
    kind: str | None
    max_amount: int | None  # In minor units.
    max_count: int | None


class _OptionalTerms(Struct, frozen=True, kw_only=True):
    """The optional fields of `Terms`, which are given by keyword."""

    managed_by: str | None = None  # What alone may post to it.


class Terms(_OptionalTerms, frozen=True):
    """An account's definition and rules."""

    name: str
    type: str
    currency: str
    normal: str
    status: str
    owner: str
    shared: bool
    clearing: bool
    fx: bool
    no_overdraft: bool
    overdraft_limit: int | None  # In minor units.
    ceiling: int | None  # In minor units.
    limits: list[Limit]
    clears_within: int | None
    quarantined: bool


class Account(Terms, frozen=True):
    """An account, without its balance."""

    gl_code: str | None  # From the chart.
    shard: str
    metadata: dict[str, Any] | None
    created_at: datetime


class AccountRecord(Struct, frozen=True):
    """A change to an account, and the terms in which it left the account."""

    type: str
    created_at: datetime
    principal: str
    account: Terms


class Balance(Struct, frozen=True):
    """An account's balance.

    On the account's normal side. A past balance has only `posted`.
    """

    account: str
    currency: str
    normal: str
    posted: int  # In minor units.
    pending_debits: int | None  # In minor units.
    pending_credits: int | None  # In minor units.
    available: int | None  # In minor units.
    version: int | None


class Posting(Leg, frozen=True):
    """One line of an entry.

    `version` and `balance_after` are the account's, and null if shared or in transit.
    """

    version: int | None
    balance_after: int | None  # In minor units.


class TemplateUse(Struct, frozen=True, omit_defaults=True):
    """The template and the parameters from which an entry was made."""

    name: str
    version: int
    parameters: dict[str, int | str]
    deferred_from: datetime | None = None  # The event's own time, if its period was closed.


class Entry(Struct, frozen=True, omit_defaults=True):
    """An entry or a hold, with what has become of it.

    The fields after `postings` appear only where they apply.
    """

    id: str  # Empty after a dry run.
    type: str
    status: str
    effective_at: datetime
    created_at: datetime
    principal: str
    idempotency_key: str | None
    kind: str | None
    reference: str | None
    source: dict[str, Any] | None
    metadata: dict[str, Any] | None
    postings: list[Posting]  # For a hold, what it first reserved.
    reason: str | None = None
    reason_code: str | None = None
    approver: str | None = None
    template: TemplateUse | None = None
    reverses: str | None = None
    reversed_by: str | None = None
    corrects: str | None = None
    refunds: str | None = None
    refunded: list[Leg] = []
    fx: Conversion | None = None
    forced: bool = False
    shortfalls: list[Leg] = []
    redrives: str | None = None
    redrive_reason: str | None = None
    expires_at: datetime | None = None
    remaining: list[Leg] = []
    captured: list[Leg] = []
    ended_by: str | None = None
    hold_id: str | None = None
    reserved: list[Posting] = []
    released: list[Posting] = []
    ends_hold: bool = False
    balances: list[Balance] = []  # Given after a dry run.
    managed_by: str | None = None  # The payment, payout or the like that alone may act on it.


class Booked(Struct, frozen=True):
    """The entry that an item made."""

    id: str  # Empty after a dry run.
    status: str


class StatementLine(Struct, frozen=True):
    """One posting, with the balance after it."""

    entry_id: str
    type: str
    amount: int  # In minor units.
    balance: int  # In minor units.
    effective_at: datetime
    created_at: datetime
    kind: str | None
    reference: str | None
    metadata: dict[str, Any] | None


class CurrencyTotal(Struct, frozen=True):
    """A trial balance's figures for one currency.

    Debits are positive. Over the whole ledger, opening and closing are 0.
    """

    currency: str
    opening: int  # In minor units.
    debits: int  # In minor units.
    credits: int  # In minor units.
    closing: int  # In minor units.


class TrialRow(CurrencyTotal, frozen=True):
    """A trial balance's figures for one prefix, type of account and currency.

    Opening and closing are on the normal side.
    """

    prefix: str
    type: str
    normal: str


class Total(Struct, frozen=True):
    """The sum of the accounts under a prefix, in one currency."""

    currency: str
    accounts: int
    normal: str  # debit, unless every account is credit-normal.
    posted: int  # In minor units.
    pending_debits: int | None  # In minor units.
    pending_credits: int | None  # In minor units.
    # With `replica`, on the first page: nothing recorded before this is missing.
    fresh_as_of: datetime | None = None


class BranchTotal(Struct, frozen=True):
    """The sum of a branch's accounts of one type and currency."""

    type: str
    currency: str
    accounts: int
    posted: int  # In minor units.


class Branch(Struct, frozen=True):
    """A node in the tree of account names.

    One account, or else all the accounts whose names go on from this one.
    """

    name: str
    is_account: bool
    totals: list[BranchTotal]


class Position(Struct, frozen=True):
    """The FX accounts' net in one currency."""

    currency: str
    position: int  # Positive: bought more than sold.


class RefusedRequest(Struct, frozen=True):
    """A refusal that used up its idempotency key."""

    idempotency_key: str
    code: str
    detail: str
    principal: str
    created_at: datetime
    operation: str | None  # None if it would have moved no money.
    entry_id: str | None  # The entry that it acted on.
    postings: list[Leg]
    redrives: str | None  # The key of which it was a later attempt.
    redriven_as: str | None  # The id of the attempt that posted.
    message: str | None = None  # The detail for people, with amounts in decimals.
    account: str | None = None  # The account that it concerns.
    field: str | None = None  # Such as postings[1].amount.
    currency: str | None = None  # Of `amount` and `amounts`.
    amount: int | None = None  # The figure that was refused.
    amounts: dict[str, int] | None = None  # What it was judged against, such as `available`.


class Currency(Struct, frozen=True):
    """A currency's code, and how many decimal places it has."""

    code: str
    scale: int


class MetadataKey(Struct, frozen=True):
    """A key of entries' metadata that can be searched."""

    name: str


class ApiKey(Struct, frozen=True):
    """An API key and its rights."""

    id: str
    principal: str
    role: str
    prefixes: list[str]
    may_force: bool
    templates: list[str]
    created_at: datetime
    created_by: str
    revoked_at: datetime | None
    revoked_by: str | None
    secret: str | None = None  # Shown once, when it is issued.


class Shard(Struct, frozen=True):
    """Whether a shard answers, and how long its journal is."""

    name: str
    reserved: bool
    up: bool
    records: int | None
    last_commit_at: datetime | None


class Transit(Struct, frozen=True):
    """What one shard has begun and another has not finished."""

    source: str
    destination: str
    entries: int  # Decided at the source, and not known to be booked.
    oldest_entry_id: str | None
    uncleared: dict[str, int]  # By currency, their net debit at the destination.
    reserves: int  # Set aside at the destination, and not yet settled.
    since: datetime
    overdue: bool  # For more than five minutes.


class Ledger(Struct, frozen=True):
    """A ledger's identity, and the caller's."""

    id: str
    timezone: str
    version: str
    principal: str
    role: str


class InProgress(Struct, frozen=True):
    """How far a request's work has come. Send the request again, with `run`, to go on waiting."""

    run: str
    step: str  # What it is doing, for a person.
    done: int  # How many of the step's things it has dealt with.
    percent: int | None  # Of the step, if its size is known.


# End of the generated section.


class Statement(Struct, frozen=True):
    """An account's postings over a period, between its opening and closing balances."""

    account: str
    currency: str
    normal: str
    opening_balance: int
    closing_balance: int
    lines: Iterator[StatementLine]  # Fetched a page at a time, all from one moment.
    fresh_as_of: datetime | None = None  # If a replica was asked for.


class TrialBalance(Struct, frozen=True):
    """A trial balance's totals by currency, and its rows, which are fetched page by page."""

    totals: list[CurrencyTotal]
    rows: Iterator[TrialRow]
    fresh_as_of: datetime | None = None
