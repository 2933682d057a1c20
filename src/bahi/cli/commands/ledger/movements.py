"""The commands that move or reserve money."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import App, Parameter

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.options import DryRun, EffectiveAt, Force, Key, MaxRows
from bahi.cli.remote import REMOTE, Remote
from bahi.client import Condition, Conversion, Draw, Share

holds = App(name="holds", help="Reserve money, then capture or free it.")

_CONDITION = re.compile(r"(?:(posted|available)/)?([^<>]+)([<>])=(.+)")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class WriteOptions:
    """The options of every command that moves money."""

    key: Key = None
    metadata: str | None = None
    "Your own data, as a JSON object."
    dry_run: DryRun = False

    def fields(self) -> dict[str, Any]:
        """Return the key and the metadata, as the client takes them."""
        metadata = arguments.json_object(self.metadata, "--metadata")
        return {"idempotency_key": self.key, "metadata": metadata}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Details:
    """The options of a new entry or hold."""

    effective_at: EffectiveAt = None
    kind: str | None = None
    "Your own class of entry, such as `top_up`."
    reference: str | None = None
    "Your own reference, such as an order's number."
    source: str | None = None
    "Where the entry came from, as a JSON object."
    expect: list[str] | None = None
    "`ACCOUNT=VERSION`: refuse unless the account is at this version."
    condition: list[str] | None = None
    "`ACCOUNT>=AMOUNT` or `posted/ACCOUNT<=AMOUNT`: a bound on the resulting balance."
    draw: str | None = None
    "`ACCOUNT,ACCOUNT=AMOUNT`: take the amount from these accounts in order, for a --split."
    sweep: str | None = None
    "`ACCOUNT,ACCOUNT=CAP`: take whatever they have available, up to the cap, for a --split."
    split: list[str] | None = None
    "`ACCOUNT` or `ACCOUNT=SHARE`: share what the other postings leave unbalanced."
    fx: str | None = None
    "`BASE_ACCOUNT/QUOTE_ACCOUNT=RATE`: convert through these FX accounts."
    quote_id: str | None = None
    rounding_account: str | None = None
    force: Force = False

    def fields(self, remote: Remote) -> dict[str, Any]:
        """Return these options as the client takes them."""
        versions = [arguments.pair(text, "ACCOUNT=VERSION") for text in self.expect or ()]
        return {
            "effective_at": self.effective_at,
            "kind": self.kind,
            "reference": self.reference,
            "source": arguments.json_object(self.source, "--source"),
            "expected_versions": {name: arguments.whole_number(text) for name, text in versions},
            "conditions": [_condition(remote, text) for text in self.condition or ()],
            "draw": self._draw(remote),
            "split": [_share(text) for text in self.split or ()] or None,
            "fx": self._conversion(),
            "force": self.force,
        }

    def _draw(self, remote: Remote) -> Draw | None:
        if self.draw and self.sweep:
            raise UsageError("give --draw or --sweep, not both")
        if not (text := self.draw or self.sweep):
            return None
        joined, size = arguments.pair(text, "ACCOUNT,ACCOUNT=AMOUNT")
        names = joined.split(",")
        amount = remote.leg(f"{names[0]}={size}").amount
        return Draw(names, amount=amount) if self.draw else Draw(names, up_to=amount)

    def _conversion(self) -> Conversion | None:
        if not self.fx:
            if self.quote_id or self.rounding_account:
                raise UsageError("--quote-id and --rounding-account need --fx")
            return None
        names, rate = arguments.pair(self.fx, "BASE_ACCOUNT/QUOTE_ACCOUNT=RATE")
        base, _, quote = names.partition("/")
        return Conversion(base, quote, rate, self.quote_id, self.rounding_account)


DEFAULT_WRITE = WriteOptions()
_NO_DETAILS = Details()


def post(
    *postings: str,
    corrects: str | None = None,
    reason: str | None = None,
    reason_code: str | None = None,
    details: Details = _NO_DETAILS,
    write: WriteOptions = DEFAULT_WRITE,
    remote: Remote = REMOTE,
) -> None:
    """Post an entry.

    Parameters
    ----------
    postings
        `ACCOUNT=AMOUNT`, such as `bank=1249.50 sales=-1249.50`. Debits are positive.
    corrects
        The id of the entry that this one adjusts. It needs a --reason.
    """
    legs = [remote.leg(text) for text in postings]
    fields = details.fields(remote) | write.fields()
    entry = remote.writer(write.dry_run).post(
        legs, corrects=corrects, reason=reason, reason_code=reason_code, **fields
    )
    output.show_entry(remote, entry)


def reverse(
    entry_id: str,
    /,
    *,
    reason: str,
    reason_code: str | None = None,
    effective_at: EffectiveAt = None,
    force: Force = False,
    write: WriteOptions = DEFAULT_WRITE,
    remote: Remote = REMOTE,
) -> None:
    """Undo a mistaken entry with a new one that mirrors it."""
    entry = remote.writer(write.dry_run).reverse(
        entry_id,
        reason,
        reason_code=reason_code,
        effective_at=effective_at,
        force=force,
        **write.fields(),
    )
    output.show_entry(remote, entry)


def refund(
    entry_id: str,
    /,
    *part: str,
    reason: str | None = None,
    effective_at: EffectiveAt = None,
    force: Force = False,
    write: WriteOptions = DEFAULT_WRITE,
    remote: Remote = REMOTE,
) -> None:
    """Return some or all of an entry's money.

    PART is an AMOUNT, which is shared pro rata, or ACCOUNT=AMOUNT postings. Without it, all that is
    left is refunded.
    """
    fields = _part(remote, entry_id, part) | write.fields()
    entry = remote.writer(write.dry_run).refund(
        entry_id, reason=reason, effective_at=effective_at, force=force, **fields
    )
    output.show_entry(remote, entry)


@holds.command
def create(
    *postings: str,
    expires_at: str | None = None,
    details: Details = _NO_DETAILS,
    write: WriteOptions = DEFAULT_WRITE,
    remote: Remote = REMOTE,
) -> None:
    """Reserve ACCOUNT=AMOUNT postings, for 7 days or until --expires-at, which may be `never`."""
    legs = [remote.leg(text) for text in postings]
    fields = details.fields(remote) | write.fields() | _deadline(expires_at)
    output.show_entry(remote, remote.writer(write.dry_run).hold(legs, **fields))


@holds.command
def capture(
    hold_id: str,
    /,
    *part: str,
    keep_rest: Annotated[bool, Parameter(help="Keep what is not captured reserved.")] = False,
    effective_at: EffectiveAt = None,
    force: Annotated[bool, Parameter(help="Allow one late or larger capture.")] = False,
    write: WriteOptions = DEFAULT_WRITE,
    remote: Remote = REMOTE,
) -> None:
    """Post a hold, in full or in part.

    PART is an AMOUNT, or ACCOUNT=AMOUNT postings. Without it, all that is left is captured.
    """
    fields = _part(remote, hold_id, part) | write.fields()
    entry = remote.writer(write.dry_run).capture(
        hold_id, final=not keep_rest, effective_at=effective_at, force=force, **fields
    )
    output.show_entry(remote, entry)


@holds.command
def adjust(
    hold_id: str,
    /,
    *total: str,
    expires_at: str | None = None,
    write: WriteOptions = DEFAULT_WRITE,
    remote: Remote = REMOTE,
) -> None:
    """Give a hold a new total, as an AMOUNT or ACCOUNT=AMOUNT postings, or a new deadline."""
    fields = _part(remote, hold_id, total) | write.fields() | _deadline(expires_at)
    output.show_entry(remote, remote.writer(write.dry_run).adjust_hold(hold_id, **fields))


@holds.command
def void(
    hold_id: str,
    /,
    *,
    reason: str | None = None,
    write: WriteOptions = DEFAULT_WRITE,
    remote: Remote = REMOTE,
) -> None:
    """End a hold, and free what it still reserves."""
    entry = remote.writer(write.dry_run).void(hold_id, reason, **write.fields())
    output.show_entry(remote, entry)


@holds.command(name="list")
def list_holds(account: str, /, *, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """List an account's open holds."""
    currency = remote.client.account(account).currency
    output.show_list(
        remote,
        output.first(remote.client.open_holds(account), limit),
        {
            "Hold": lambda hold: hold.id,
            "Made": lambda hold: remote.time(hold.created_at),
            "Expires": lambda hold: remote.time(hold.expires_at) or "never",
            "Reference": lambda hold: hold.reference,
            "Amount": lambda hold: remote.money(
                sum(leg.amount for leg in hold.remaining if leg.account == account), currency
            ),
        },
    )


def _part(remote: Remote, entry_id: str, words: tuple[str, ...]) -> dict[str, Any]:
    if len(words) == 1 and "=" not in words[0]:
        entry = remote.client.entry(entry_id)
        if not entry.postings:
            raise UsageError(f"{entry_id} has no postings")
        base_account = entry.fx and entry.fx.base_account  # A conversion's amount is in its base.
        in_base = (leg for leg in entry.postings if leg.account == base_account)
        return {"amount": remote.amount(words[0], next(in_base, entry.postings[0]).currency)}
    return {"postings": [remote.leg(word) for word in words] or None}


def _deadline(expires_at: str | None) -> dict[str, Any]:
    if expires_at is None:
        return {}
    return {"expires_at": None if expires_at == "never" else expires_at}


def _condition(remote: Remote, text: str) -> Condition:
    if not (match := _CONDITION.fullmatch(text)):
        raise UsageError(f"--condition {text!r} must look like ACCOUNT>=AMOUNT or ACCOUNT<=AMOUNT")
    balance, name, relation, size = match.groups()
    bound = remote.leg(f"{name}={size}").amount
    low, high = (bound, None) if relation == ">" else (None, bound)
    return Condition(name, "posted" if balance == "posted" else "available", low, high)


def _share(text: str) -> Share:
    name, _, share = text.partition("=")
    return Share(name, arguments.whole_number(share or "1"))
