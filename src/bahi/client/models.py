"""What the ledger answers. Amounts are integers in minor units; debits are positive."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from msgspec import Struct

from bahi.client.requests import Conversion, Leg


class Limit(Struct, frozen=True):
    direction: str
    per: str
    kind: str | None
    max_amount: int | None
    max_count: int | None


class Terms(Struct, frozen=True):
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
    overdraft_limit: int | None
    ceiling: int | None
    limits: list[Limit]
    clears_within: int | None
    quarantined: bool


class Account(Terms, frozen=True):
    gl_code: str | None
    shard: str
    metadata: dict[str, Any] | None
    created_at: datetime
    managed_by: str | None = None  # What alone may post to it.


class AccountRecord(Struct, frozen=True):
    type: str
    created_at: datetime
    principal: str
    account: Terms


class Balance(Struct, frozen=True):
    account: str
    currency: str
    normal: str
    posted: int
    pending_debits: int | None
    pending_credits: int | None
    available: int | None
    version: int | None


class Posting(Leg, frozen=True):
    version: int | None
    balance_after: int | None


class TemplateUse(Struct, frozen=True, omit_defaults=True):
    name: str
    version: int
    parameters: dict[str, int | str]
    deferred_from: datetime | None = None


class Entry(Struct, frozen=True, omit_defaults=True):
    id: str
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
    postings: list[Posting]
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
    balances: list[Balance] = []  # After a dry run.
    managed_by: str | None = None  # The payment, payout or the like that alone may act on it.


class Booked(Struct, frozen=True):
    """An item of a batch that was applied."""

    id: str
    status: str


class StatementLine(Struct, frozen=True):
    entry_id: str
    type: str
    amount: int
    balance: int
    effective_at: datetime
    created_at: datetime
    kind: str | None
    reference: str | None
    metadata: dict[str, Any] | None


class Statement(Struct, frozen=True):
    account: str
    currency: str
    normal: str
    opening_balance: int
    closing_balance: int
    lines: Iterator[StatementLine]  # Fetched a page at a time, all from one moment.
    fresh_as_of: datetime | None = None  # If a replica was asked for.


class CurrencyTotal(Struct, frozen=True):
    currency: str
    opening: int
    debits: int
    credits: int
    closing: int


class TrialRow(CurrencyTotal, frozen=True):
    prefix: str
    type: str
    normal: str


class TrialBalance(Struct, frozen=True):
    totals: list[CurrencyTotal]
    rows: Iterator[TrialRow]
    fresh_as_of: datetime | None = None


class Total(Struct, frozen=True):
    currency: str
    accounts: int
    normal: str
    posted: int
    pending_debits: int | None
    pending_credits: int | None
    fresh_as_of: datetime | None = None


class BranchTotal(Struct, frozen=True):
    type: str
    currency: str
    accounts: int
    posted: int


class Branch(Struct, frozen=True):
    name: str
    is_account: bool
    totals: list[BranchTotal]


class Position(Struct, frozen=True):
    currency: str
    position: int


class RefusedRequest(Struct, frozen=True):
    idempotency_key: str
    code: str
    detail: str
    principal: str
    created_at: datetime
    operation: str | None
    entry_id: str | None
    postings: list[Leg]
    redrives: str | None
    redriven_as: str | None


class Currency(Struct, frozen=True):
    code: str
    scale: int


class MetadataKey(Struct, frozen=True):
    name: str


class ApiKey(Struct, frozen=True):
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
    secret: str | None = None  # Only when it is issued.


class Shard(Struct, frozen=True):
    name: str
    reserved: bool
    up: bool
    records: int | None
    last_commit_at: datetime | None


class Transit(Struct, frozen=True):
    source: str
    destination: str
    entries: int
    oldest_entry_id: str | None
    uncleared: dict[str, int]
    reserves: int
    since: datetime
    overdue: bool


class Ledger(Struct, frozen=True):
    id: str
    timezone: str
    version: str
    principal: str
    role: str
