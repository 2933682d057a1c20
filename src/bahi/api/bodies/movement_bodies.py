"""Turns the bodies of requests that move or reserve money into commands."""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import replace

from bahi.api.decoding import (
    Amount,
    CurrencyCode,
    Instant,
    Json,
    Label,
    Name,
    Reason,
    ReasonCode,
    Strict,
    optional_document,
    optional_instant,
    optional_name,
    optional_text,
    positive_amount,
)
from bahi.domain.accounts import Condition, parse_name
from bahi.domain.commands import (
    Amend,
    Capture,
    Draw,
    Post,
    Refund,
    Reverse,
    Share,
    Void,
)
from bahi.domain.entries.legs import MAX_LEGS, MIN_LEGS, Leg, Legs
from bahi.domain.errors import Refusal, invalid, invalid_field
from bahi.domain.journal import Conversion
from bahi.domain.money import parse_amount, parse_currency, parse_rate
from bahi.domain.text import parse_reason

_Several = Meta(min_length=1, max_length=MAX_LEGS)
Force = Annotated[bool, Meta(description="Waive funds, ceilings and limits, if the key may force")]


class NewPosting(Strict):
    """One account's part in an entry."""

    account: Name
    amount: Annotated[Amount, Meta(description="Debits are positive, credits negative. Never 0")]
    currency: CurrencyCode


class NewCondition(Strict):
    """Bounds on the balance in which the entry leaves an account."""

    account: Name
    balance: Literal["available", "posted"] = "available"
    min: Amount | None = None
    max: Amount | None = None

    def parsed(self) -> Condition:
        """Return the condition, or refuse one that has no bound."""
        low = None if self.min is None else parse_amount(self.min, "conditions.min")
        high = None if self.max is None else parse_amount(self.max, "conditions.max")
        if low is None and high is None:
            raise invalid("a condition needs a min or a max")
        return Condition(parse_name(self.account, "conditions.account"), self.balance, low, high)


class NewDraw(Strict):
    """Take `amount`, or whatever is available `up_to` a cap, from accounts in their order."""

    accounts: Annotated[list[Name], _Several] = field(name="from")
    amount: Amount | None = None
    up_to: Amount | None = None
    to: Name | None = None

    def parsed(self) -> Draw:
        """Return the draw, or refuse a malformed one."""
        accounts = tuple(parse_name(name, "draw.from") for name in self.accounts)
        to = optional_name(self.to, "draw.to")
        if len({*accounts, to}) <= len(accounts):
            raise invalid_field("draw", "names an account twice")
        if self.amount is not None and self.up_to is None:
            return Draw(accounts, positive_amount(self.amount, "draw.amount"), to=to)
        if self.up_to is not None and self.amount is None:
            return Draw(accounts, positive_amount(self.up_to, "draw.up_to"), sweep=True, to=to)
        raise invalid_field("draw", "needs either an amount or an up_to")


class NewShare(Strict):
    """An account's weight in a split."""

    account: Name
    share: Annotated[int, Meta(ge=1, le=10**18)] = 1


class NewConversion(Strict):
    """The ledger adds the two FX accounts' postings, or checks them against the rate."""

    base_account: Name
    quote_account: Name
    rate: Annotated[str, Meta(description='Quote units for one base unit, such as "84.00"')]
    quote_id: Label | None = None
    rounding_account: Name | None = None

    def parsed(self) -> Conversion:
        """Return the conversion, or refuse a malformed field."""
        return Conversion(
            parse_name(self.base_account, "fx.base_account"),
            parse_name(self.quote_account, "fx.quote_account"),
            parse_rate(self.rate, "fx.rate"),
            optional_text(self.quote_id, "fx.quote_id"),
            optional_name(self.rounding_account, "fx.rounding_account"),
        )


Postings = Annotated[list[NewPosting], Meta(max_length=MAX_LEGS)]
Version = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class NewEntry(Strict, kw_only=True):
    """An entry to post, or a hold to make."""

    postings: Annotated[Postings, Meta(description="At least 2, unless the ledger adds some")] = []
    effective_at: Instant | None = None
    kind: Label | None = None
    reference: Label | None = None
    source: Json | None = None
    metadata: Json | None = None
    mode: Annotated[Literal["posted", "pending"], Meta(description="pending: a hold")] = "posted"
    expires_at: Annotated[
        Instant | UnsetType | None, Meta(description="Of a hold. Default: 7 days; null: never")
    ] = UNSET
    expected_versions: Annotated[dict[str, Version], Meta(max_length=MAX_LEGS)] | None = None
    conditions: Annotated[list[NewCondition], Meta(max_length=MAX_LEGS)] | None = None
    draw: NewDraw | None = None
    split: Annotated[
        Annotated[list[NewShare], _Several] | None,
        Meta(description="Accounts that share whatever the other postings leave unbalanced"),
    ] = None
    fx: NewConversion | None = None
    corrects: Annotated[Label | None, Meta(description="The id of the entry to adjust")] = None
    reason: Reason | None = None
    reason_code: ReasonCode | None = None
    force: Force = False

    def command(self) -> Post:
        """Return the command that posts the entry, or refuse a malformed field."""
        pending = self.mode == "pending"
        if len(self.postings) < MIN_LEGS and not (self.draw or self.split):
            raise invalid_field("postings", f"must hold {MIN_LEGS} to {MAX_LEGS} postings")
        if self.expires_at is not UNSET and not pending:
            raise invalid_field("expires_at", 'is for holds: add "mode": "pending"')
        if self.corrects is not None and (pending or self.reason is None):
            raise invalid("an entry that corrects another needs a reason, and cannot be pending")
        for name in self.expected_versions or ():
            parse_name(name, "expected_versions")
        return Post(
            legs=parse_legs(self.postings),
            effective_at=optional_instant(self.effective_at, "effective_at"),
            kind=optional_text(self.kind, "kind"),
            reference=optional_text(self.reference, "reference"),
            source=optional_document(self.source, "source"),
            metadata=optional_document(self.metadata, "metadata"),
            pending=pending,
            expires_at=_deadline(self.expires_at),
            expected_versions=self.expected_versions or None,
            conditions=tuple(bound.parsed() for bound in self.conditions)
            if self.conditions
            else (),
            draw=self.draw.parsed() if self.draw else None,
            split=_shares(self.split) if self.split else (),
            fx=self.fx.parsed() if self.fx else None,
            corrects=optional_text(self.corrects, "corrects"),
            reason=_reason(self.reason),
            reason_code=optional_text(self.reason_code, "reason_code"),
            force=self.force,
        )


class NewReversal(Strict, kw_only=True):
    """The reversal of a mistaken entry."""

    reason: Reason
    reason_code: ReasonCode | None = None
    effective_at: Instant | None = None
    metadata: Json | None = None
    force: Force = False

    def command(self, entry_id: str) -> Reverse:
        """Return the command that reverses this entry."""
        return Reverse(
            entry_id,
            effective_at=optional_instant(self.effective_at, "effective_at"),
            metadata=optional_document(self.metadata, "metadata"),
            reason=_reason(self.reason),
            reason_code=optional_text(self.reason_code, "reason_code"),
            force=self.force,
        )


class NewVoid(Strict, kw_only=True):
    """The end of a hold, which frees what it still reserves."""

    reason: Reason | None = None
    metadata: Json | None = None

    def command(self, entry_id: str) -> Void:
        """Return the command that voids this hold."""
        metadata = optional_document(self.metadata, "metadata")
        return Void(entry_id, metadata=metadata, reason=_reason(self.reason))


class _Part(Strict, kw_only=True):
    amount: Amount | None = None
    postings: Annotated[Postings, Meta(min_length=MIN_LEGS)] | None = None
    reason: Reason | None = None
    metadata: Json | None = None

    def fields(self) -> dict[str, Any]:
        """Return the fields that a refund, a capture and an amendment have in common."""
        if self.amount is not None and self.postings:
            raise invalid("give an amount or postings, not both")
        return {
            "amount": None if self.amount is None else positive_amount(self.amount, "amount"),
            "legs": parse_legs(self.postings or []),
            "reason": _reason(self.reason),
            "metadata": optional_document(self.metadata, "metadata"),
        }


class NewRefund(_Part, kw_only=True):
    """An `amount`, shared pro rata; `postings`, opposite to the original's; or all that is left."""

    effective_at: Instant | None = None
    force: Force = False

    def command(self, entry_id: str) -> Refund:
        """Return the command that refunds this entry."""
        effective_at = optional_instant(self.effective_at, "effective_at")
        return Refund(entry_id, effective_at=effective_at, force=self.force, **self.fields())


class NewCapture(_Part, kw_only=True):
    """An `amount` of a two-leg hold; `postings` on the hold's accounts; or all that is left."""

    effective_at: Instant | None = None
    final: Annotated[bool, Meta(description="false keeps the rest reserved")] = True
    force: Annotated[bool, Meta(description="Allow one late or larger capture")] = False

    def command(self, entry_id: str) -> Capture:
        """Return the command that captures this hold."""
        effective_at = optional_instant(self.effective_at, "effective_at")
        capture = Capture(entry_id, effective_at=effective_at, **self.fields())
        return replace(capture, final=self.final, force=self.force)


class NewAmendment(_Part, kw_only=True):
    """A new total, as an `amount` or `postings` that include what is captured; a new deadline."""

    expires_at: Annotated[Instant | UnsetType | None, Meta(description="null: never")] = UNSET

    def command(self, entry_id: str) -> Amend:
        """Return the command that amends this hold."""
        if self.amount is None and not self.postings and self.expires_at is UNSET:
            raise invalid("give a new amount, postings or expires_at")
        return Amend(entry_id, expires_at=_deadline(self.expires_at), **self.fields())


def parse_legs(postings: list[NewPosting]) -> Legs:
    """Return postings as legs, or refuse the first malformed one by its index."""
    legs: list[Leg] = []
    try:
        for posting in postings:
            if not (amount := parse_amount(posting.amount, "amount")):
                raise invalid_field("amount", "must not be 0")
            account = parse_name(posting.account, "account")
            legs.append(Leg(account, amount, parse_currency(posting.currency, "currency")))
    except Refusal as refusal:
        path = f"postings[{len(legs)}]."
        raise invalid(path + refusal.detail, field=f"{path}{refusal.facts.field}") from None
    return tuple(legs)


def _shares(split: list[NewShare]) -> tuple[Share, ...]:
    return tuple(Share(parse_name(part.account, "split.account"), part.share) for part in split)


def _deadline(text: str | UnsetType | None) -> datetime | UnsetType | None:
    return text if text is UNSET else optional_instant(text, "expires_at")


def _reason(text: str | None) -> str | None:
    return None if text is None else parse_reason(text, "reason")
