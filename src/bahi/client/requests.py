"""What calls take. The names are the API's own, but `from` is `start` and `to` is `end`."""

from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Any, Literal, NotRequired, Required, TypedDict

from msgspec import Struct, field

AccountType = Literal["asset", "liability", "equity", "revenue", "expense"]
Status = Literal["open", "debits_frozen", "credits_frozen", "frozen", "closed"]
Role = Literal["reader", "service", "operator", "admin"]
Instant = datetime | str
When = datetime | date | str  # A date is that whole day in the ledger's zone.


class Leg(Struct, frozen=True):
    account: str
    amount: int
    currency: str


class Condition(Struct, frozen=True):
    account: str
    balance: Literal["available", "posted"] = "available"
    min: int | None = None
    max: int | None = None


class Draw(Struct, frozen=True):
    accounts: Sequence[str] = field(name="from")
    amount: int | None = None
    up_to: int | None = None
    to: str | None = None


class Share(Struct, frozen=True):
    account: str
    share: int = 1


class Conversion(Struct, frozen=True):
    base_account: str
    quote_account: str
    rate: str
    quote_id: str | None = None
    rounding_account: str | None = None


class NewLimit(TypedDict):
    direction: Literal["debit", "credit"]
    per: Literal["transaction", "day", "month"]
    kind: NotRequired[str]
    max_amount: NotRequired[int]
    max_count: NotRequired[int]


class AccountRules(TypedDict, total=False):
    shared: bool
    clearing: bool
    fx: bool
    no_overdraft: bool
    overdraft_limit: int
    ceiling: int | None
    limits: Sequence[NewLimit]
    clears_within: int | None  # Seconds.
    metadata: Mapping[str, Any] | None


class AccountOptions(AccountRules, total=False):
    owner: str
    shard: str  # Pins a new owner to it.


class AccountChanges(AccountRules, total=False):
    status: Status


class NewAccount(AccountOptions):
    name: str
    type: NotRequired[AccountType]
    currency: NotRequired[str]


class Keyed(TypedDict, total=False):
    idempotency_key: str | None  # Default: a new one, kept through this call's retries.


class VoidOptions(Keyed, total=False):
    metadata: Mapping[str, Any] | None


class _Dated(VoidOptions, total=False):
    effective_at: Instant | None
    force: bool


class ReversalOptions(_Dated, total=False):
    reason_code: str | None


class EntryOptions(ReversalOptions, total=False):
    kind: str | None
    reference: str | None
    source: Mapping[str, Any] | None
    expected_versions: Mapping[str, int] | None
    conditions: Sequence[Condition] | None
    draw: Draw | None
    split: Sequence[Share] | None
    fx: Conversion | None
    corrects: str | None
    reason: str | None


class HoldOptions(EntryOptions, total=False):
    expires_at: Instant | None  # Default: 7 days. None: never.


class PartOptions(VoidOptions, total=False):
    amount: int | None
    postings: Sequence[Leg] | None
    reason: str | None


class AdjustOptions(PartOptions, total=False):
    expires_at: Instant | None


class RefundOptions(PartOptions, _Dated, total=False):
    pass


class CaptureOptions(RefundOptions, total=False):
    final: bool


class EntryItem(HoldOptions, total=False):
    postings: Sequence[Leg]
    mode: Literal["posted", "pending"]


class SequelItem(CaptureOptions, AdjustOptions, ReversalOptions, total=False):
    operation: Required[Literal["post", "void", "adjust", "reverse", "refund"]]
    entry_id: Required[str]


class Moment(TypedDict, total=False):
    as_of: When | None
    known_at: When | None


class Period(Moment, total=False):
    start: When | None
    end: When | None
    replica: bool


class EntryFilters(TypedDict, total=False):
    idempotency_key: str | None
    reference: str | None
    kind: str | None
    type: str | None
    template: str | None
    account: str | None
    linked_to: str | None
    forced: bool | None
    start: When | None
    end: When | None
    recorded_from: When | None
    recorded_to: When | None
    metadata_key: str | None
    metadata_value: str | None
    order: Literal["asc", "desc"]
