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


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Leg(Struct, frozen=True):
    """One account's part in an entry."""

    account: str
    amount: int  # Debits are positive, credits negative. Never 0.
    currency: str  # Such as INR.


class Condition(Struct, frozen=True):
    """A condition that an entry must meet, or else be refused.

    Bounds on the balance in which the entry leaves an account.
    """

    account: str
    balance: Literal["available", "posted"] = "available"
    min: int | None = None  # In minor units.
    max: int | None = None  # In minor units.


class Draw(Struct, frozen=True):
    """Where an entry takes its money from, when that may be several accounts.

    Take `amount`, or whatever is available `up_to` a cap, from accounts in their order.
    """

    accounts: Sequence[str] = field(name="from")
    amount: int | None = None  # In minor units.
    up_to: int | None = None  # In minor units.
    to: str | None = None


class Share(Struct, frozen=True):
    """An account's weight in a split."""

    account: str
    share: int = 1


class Conversion(Struct, frozen=True):
    """The terms on which an entry changes one currency for another.

    The ledger adds the two FX accounts' postings, or checks them against the rate.
    """

    base_account: str
    quote_account: str
    rate: str  # Quote units for one base unit, such as "84.00".
    quote_id: str | None = None  # At most 255 bytes.
    rounding_account: str | None = None


# End of the generated section.


class NewLimit(TypedDict):
    """A cap on an account's debits or credits, for each transaction, day or month."""

    direction: Literal["debit", "credit"]
    per: Literal["transaction", "day", "month"]
    kind: NotRequired[str]
    max_amount: NotRequired[int]
    max_count: NotRequired[int]


class AccountRules(TypedDict, total=False):
    """The rules that an account may be given, when it is opened or later."""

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
    """The options of `Client.open_account`."""

    owner: str
    shard: str  # Pins a new owner to it.


class AccountChanges(AccountRules, total=False):
    """What `Client.change_account` may change."""

    status: Status


class NewAccount(AccountOptions):
    """One account for `Client.open_accounts`."""

    name: str
    type: NotRequired[AccountType]
    currency: NotRequired[str]


class Keyed(TypedDict, total=False):
    """The option that every movement of money has."""

    idempotency_key: str | None  # Default: a new one, kept through this call's retries.


class VoidOptions(Keyed, total=False):
    """The options of `Client.void`."""

    metadata: Mapping[str, Any] | None


class _Dated(VoidOptions, total=False):
    effective_at: Instant | None
    force: bool


class ReversalOptions(_Dated, total=False):
    """The options of `Client.reverse`."""

    reason_code: str | None


class EntryOptions(ReversalOptions, total=False):
    """The options of `Client.post`."""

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
    """The options of `Client.hold`."""

    expires_at: Instant | None  # Default: 7 days. None: never.


class PartOptions(VoidOptions, total=False):
    """The options that name a part of an earlier entry."""

    amount: int | None
    postings: Sequence[Leg] | None
    reason: str | None


class AdjustOptions(PartOptions, total=False):
    """The options of `Client.adjust_hold`."""

    expires_at: Instant | None


class RefundOptions(PartOptions, _Dated, total=False):
    """The options of `Client.refund`."""


class CaptureOptions(RefundOptions, total=False):
    """The options of `Client.capture`."""

    final: bool


class EntryItem(HoldOptions, total=False):
    """A new entry or hold, as an item of `Client.post_batch`."""

    postings: Sequence[Leg]
    mode: Literal["posted", "pending"]


class SequelItem(CaptureOptions, AdjustOptions, ReversalOptions, total=False):
    """An operation on an earlier entry, as an item of `Client.post_batch`. `post` captures."""

    operation: Required[Literal["post", "void", "adjust", "reverse", "refund"]]
    entry_id: Required[str]


class Moment(TypedDict, total=False):
    """A past moment: what was effective by `as_of`, as it was recorded by `known_at`."""

    as_of: When | None
    known_at: When | None


class Period(Moment, total=False):
    """The period of a statement or a report, and whether a replica may answer."""

    start: When | None
    end: When | None
    replica: bool


class EntryFilters(TypedDict, total=False):
    """The filters of `Client.entries`."""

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
