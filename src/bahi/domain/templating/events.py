"""Turns an event into the command that books it."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from fractions import Fraction
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec import UNSET, Struct

from bahi.domain.accounts import MAX_NAME_BYTES
from bahi.domain.commands import Capture, Post, Void
from bahi.domain.entries.legs import Leg, Legs
from bahi.domain.errors import Code, Refusal, invalid, quoted, with_amounts
from bahi.domain.money import MAX_AMOUNT, MAX_AMOUNT_DIGITS
from bahi.domain.templating.model import (
    REMAINDER,
    Chart,
    Rounding,
    Template,
    TemplateLeg,
    TemplateUse,
    Value,
)
from bahi.domain.templating.values import parameters_of, parse_share
from bahi.domain.text import parse_text

_encode = msgspec.json.Encoder(order="sorted", decimal_format="number").encode


class Event(Struct, frozen=True, gc=False):
    """Something that happened in the caller's business, for a template to book."""

    type: str
    data: dict[str, object]  # Without nulls.
    effective_at: datetime | None = None
    metadata: str | None = None
    defer: bool = False  # To the first open day, if its own is closed.

    @property
    def fingerprint(self) -> bytes:
        """Return a stored hash that is the same under every version of the template.

        Numbers count as text, since a CSV file cannot tell them apart.
        """
        data = {
            name: str(value) if type(value) is int else value for name, value in self.data.items()
        }
        said = ["event", self.type, data, self.effective_at, self.metadata]
        return sha256(_encode(said)).digest()[:8]


class HoldName(NamedTuple):
    """The template and the reference by which an event finds its hold."""

    template: str
    reference: str


class HoldStep(Struct, frozen=True):
    """A command that lacks the id of its hold."""

    hold: HoldName
    command: Capture | Void


def template_of(chart: Chart, name: str) -> Template:
    """Return the template for a type of event, or refuse an unknown type."""
    if template := chart.template_named.get(name):
        return template
    raise Refusal(Code.UNKNOWN_TEMPLATE, f"the chart has no template {quoted(name)}")


def command_for(template: Template, event: Event, now: Callable[[], datetime]) -> Post | HoldStep:
    """Return the command that books an event. A capture or a void still needs its hold's id."""
    given = parameters_of(template, event.data)
    values = template.defaults | given
    use = TemplateUse(template.name, template.version, given)
    legs = legs_for(template, values)
    reference = template.reference and parse_text(
        template.reference.format_map(values), "the reference"
    )
    if template.hold is None:
        life = template.expires_in_seconds
        return Post(
            legs,
            event.effective_at,
            kind=template.name,
            reference=reference,
            metadata=event.metadata,
            pending=template.does == "hold",
            expires_at=now() + timedelta(seconds=life) if life else UNSET,
            template=use,
            defer=event.defer,
        )
    hold = HoldName(template.hold, reference or "")
    if template.does == "void":
        return HoldStep(hold, Void("", metadata=event.metadata, template=use))
    capture = Capture(
        "",
        event.effective_at,
        event.metadata,
        template=use,
        legs=legs,
        final=template.final,
        defer=event.defer,
    )
    return HoldStep(hold, capture)


def legs_for(template: Template, values: Mapping[str, Value]) -> Legs:
    """Return an event's legs in the template's order, without those that come to 0."""
    legs = []
    for leg, amount in zip(template.legs, _amounts(template, values), strict=True):
        account = leg.account.format_map(values)
        if abs(amount) > MAX_AMOUNT:
            raise invalid(f"a posting comes to more than {MAX_AMOUNT_DIGITS} digits")
        if len(account) > MAX_NAME_BYTES:
            raise invalid(f"{quoted(account)} is longer than {MAX_NAME_BYTES} bytes")
        if amount:
            legs.append(Leg(account, amount, leg.currency.format_map(values)))
    if template.legs and not legs:
        raise invalid("every posting comes to 0")
    return tuple(legs)


def _amounts(template: Template, values: Mapping[str, Value]) -> list[int]:
    """Return each leg's amount, with credits below 0."""
    amounts: list[int] = []
    remainders = []
    # By the template's currencies: an event may give two of them the same code.
    totals: dict[str, int] = {}
    for leg in template.legs:
        if leg.amount == REMAINDER:
            remainders.append(len(amounts))
            size = 0
        else:
            size = leg.amount if isinstance(leg.amount, int) else int(values[leg.amount[1:-1]])
        if leg.share:
            size = _share_of(size, parse_share(leg.share.format_map(values)), leg.rounding)
        amounts.append(size if leg.side == "debit" else -size)
        totals[leg.currency] = totals.get(leg.currency, 0) + amounts[-1]
    for index in remainders:
        leg = template.legs[index]
        amounts[index] = -totals.pop(leg.currency, 0)
        _check_remainder(template, leg, amounts[index], values)
    return amounts


def _share_of(amount: int, share: Fraction, rounding: Rounding) -> int:
    if amount < 0:  # So that it undoes the same amount's share exactly.
        return -_share_of(-amount, share, rounding)
    numerator, denominator = share.as_integer_ratio()
    whole, rest = divmod(amount * numerator, denominator)
    if rounding == "nearest":  # Halves go to the even unit.
        return whole + (2 * rest + whole % 2 > denominator)
    return whole + (rounding == "up" and rest > 0)


def _check_remainder(
    template: Template, leg: TemplateLeg, amount: int, values: Mapping[str, Value]
) -> None:
    is_reversed = amount < 0 if leg.side == "debit" else amount > 0
    if is_reversed and "signed_amount" not in template.parameters.values():
        raise with_amounts(
            Code.UNBALANCED,
            "the other postings leave {amount} to {side} to {account}",
            leg.currency.format_map(values),
            account=leg.account.format_map(values),
            amount=-abs(amount),
            side=leg.side,
        )
