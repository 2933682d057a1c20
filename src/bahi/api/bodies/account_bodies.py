"""Turns the bodies of requests that open and change accounts into commands."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, UnsetType

from bahi.api.decoding import (
    Amount,
    CurrencyCode,
    Json,
    Label,
    Name,
    Strict,
    optional_document,
    optional_text,
    unsigned_amount,
)
from bahi.domain.accounts import MAX_LIMITS, AccountType, Limit, Side, Status, parse_name
from bahi.domain.commands import ChangeAccount, OpenAccount
from bahi.domain.errors import invalid, invalid_field
from bahi.domain.money import parse_currency
from bahi.domain.text import parse_document


class NewLimit(Strict):
    """A limit on how much may move one way through an account, or how often."""

    direction: Side
    per: Literal["transaction", "day", "month"]
    kind: Annotated[Label | None, Meta(description="Default: entries of every kind")] = None
    max_amount: Amount | None = None
    max_count: Annotated[int, Meta(ge=0, le=10**12)] | None = None

    def parsed(self) -> Limit:
        """Return the limit, or refuse it."""
        if self.max_amount is None and self.max_count is None:
            raise invalid("a limit needs a max_amount or a max_count")
        if self.per == "transaction" and self.max_count is not None:
            raise invalid_field("limits.max_count", "is for a day or a month")
        kind = optional_text(self.kind, "limits.kind")
        max_amount = _optional(self.max_amount, "limits.max_amount")
        return Limit(self.direction, self.per, kind, max_amount, self.max_count)


Limits = Annotated[list[NewLimit], Meta(max_length=MAX_LIMITS)]
Shared = Annotated[bool, Meta(description="Has no version, running balance or rules")]
Clearing = Annotated[bool, Meta(description="Holds money in transit, and should return to 0")]
Fx = Annotated[bool, Meta(description="Takes one side of conversions")]


ClearsWithin = Annotated[
    int, Meta(ge=1, le=10**9, description="Seconds, after which an uncleared item is a warning")
]


class NewAccount(Strict, kw_only=True):
    """An account to open."""

    name: Name
    type: Annotated[AccountType | None, Meta(description="Needed unless the chart says")] = None
    currency: Annotated[CurrencyCode | None, Meta(description="The same")] = None
    owner: Annotated[Label | None, Meta(description="Default: the name")] = None
    shard: Annotated[Label | None, Meta(description="Pin a new owner to this shard")] = None
    shared: Shared = False
    clearing: Clearing = False
    fx: Fx = False
    no_overdraft: bool | None = None
    overdraft_limit: Annotated[Amount | None, Meta(description="Implies no_overdraft")] = None
    ceiling: Annotated[Amount | None, Meta(description="Counts pending amounts")] = None
    limits: Limits = []
    clears_within: ClearsWithin | None = None
    metadata: Json | None = None

    def command(self) -> OpenAccount:
        """Return the command that opens the account, or refuse a malformed field."""
        return OpenAccount(
            name=parse_name(self.name, "name"),
            type=self.type,
            currency=None if self.currency is None else parse_currency(self.currency, "currency"),
            owner=optional_text(self.owner, "owner"),
            shared=self.shared,
            clearing=self.clearing,
            fx=self.fx,
            no_overdraft=self.no_overdraft,
            overdraft_limit=_optional(self.overdraft_limit, "overdraft_limit"),
            ceiling=_optional(self.ceiling, "ceiling"),
            limits=_limits(self.limits),
            metadata=optional_document(self.metadata, "metadata"),
            shard=self.shard,
            clears_within=self.clears_within,
        )


class AccountChange(Strict, kw_only=True):
    """A field that is left out stays as it is. `limits` and `metadata` are replaced whole."""

    status: Status | UnsetType = UNSET
    shared: Shared | UnsetType = UNSET
    clearing: Clearing | UnsetType = UNSET
    fx: Fx | UnsetType = UNSET
    no_overdraft: bool | UnsetType = UNSET
    overdraft_limit: Amount | UnsetType = UNSET
    ceiling: Annotated[Amount | UnsetType | None, Meta(description="null: none")] = UNSET
    limits: Limits | UnsetType = UNSET
    clears_within: ClearsWithin | UnsetType | None = UNSET
    metadata: Annotated[Json | UnsetType | None, Meta(description="null: erase it")] = UNSET

    def command(self, name: str) -> ChangeAccount:
        """Return the command that changes the account, or refuse an empty change."""
        limit, metadata = self.overdraft_limit, self.metadata
        command = ChangeAccount(
            name=name,
            status=None if self.status is UNSET else self.status,
            shared=None if self.shared is UNSET else self.shared,
            clearing=None if self.clearing is UNSET else self.clearing,
            fx=None if self.fx is UNSET else self.fx,
            no_overdraft=None if self.no_overdraft is UNSET else self.no_overdraft,
            overdraft_limit=None if limit is UNSET else unsigned_amount(limit, "overdraft_limit"),
            ceiling=UNSET if self.ceiling is UNSET else _optional(self.ceiling, "ceiling"),
            limits=None if self.limits is UNSET else _limits(self.limits),
            clears_within=self.clears_within,
            metadata=None if metadata is UNSET else parse_document(metadata or {}, "metadata"),
        )
        if command == ChangeAccount(name):
            raise invalid("the body names nothing to change")
        return command


def _optional(value: int | str | None, field: str) -> int | None:
    return None if value is None else unsigned_amount(value, field)


def _limits(bodies: list[NewLimit]) -> tuple[Limit, ...]:
    limits = tuple(body.parsed() for body in bodies)
    if len({limit.scope for limit in limits}) < len(limits):
        raise invalid_field("limits", "has two with the same direction, per and kind")
    return limits
