"""Defines what a chart holds. It is journalled: add fields with defaults, and rename none."""

from datetime import datetime
from functools import cached_property
from typing import Literal

from msgspec import Struct

from bahi.domain.accounts import AccountType, Limit, Side
from bahi.domain.templating.placeholders import NameIndex

ParameterType = Literal["amount", "signed_amount", "name", "text", "currency", "share"]
Action = Literal["post", "hold", "capture", "void"]
Rounding = Literal["nearest", "down", "up"]
Value = int | str

AMOUNT_TYPES: tuple[ParameterType, ...] = ("amount", "signed_amount")
REMAINDER = "remainder"
ENVELOPE = ("id", "type", "effective_at", "metadata")  # An event's own fields, beside its data.


class Pattern(Struct, frozen=True, omit_defaults=True):
    """The terms on which every account with such a name opens."""

    name: str
    type: AccountType
    currency: str  # This and the owner may use the name's placeholders.
    owner: str | None = None
    gl_code: str | None = None
    shared: bool = False
    clearing: bool = False
    fx: bool = False
    overdraft_limit: int | None = None  # None: the balance may fall without limit.
    ceiling: int | None = None
    limits: tuple[Limit, ...] = ()
    clears_within: int | None = None
    opens_on_first_use: bool = True


class TemplateLeg(Struct, frozen=True, omit_defaults=True):
    """One posting of a template, which may have placeholders."""

    side: Side
    account: str
    amount: Value  # Minor units, a placeholder, or REMAINDER.
    share: str | None = None  # Of that amount.
    rounding: Rounding = "nearest"
    currency: str = ""  # Taken from the account's pattern when the chart is checked.


class Template(Struct, frozen=True, omit_defaults=True):
    """The rule by which events of one type are booked."""

    name: str  # The type of the events that it books.
    version: int
    does: Action = "post"
    parameters: dict[str, ParameterType] = {}
    defaults: dict[str, Value] = {}
    ignore_other_data: bool = False
    legs: tuple[TemplateLeg, ...] = ()
    reference: str | None = None
    expires_in_seconds: int | None = None  # Of a hold.
    hold: str | None = None  # The template that made the hold which this captures or voids.
    final: bool = True


class Difference(Struct, frozen=True):
    """An account or a template in which two versions of the chart differ."""

    change: Literal["added", "changed", "removed"]
    of: Literal["account", "template"]
    name: str
    details: tuple[str, ...] = ()


class Chart(Struct, frozen=True, dict=True):
    """One version of the ledger's account patterns and templates."""

    version: int = 0
    accounts: tuple[Pattern, ...] = ()
    templates: tuple[Template, ...] = ()
    retired: dict[str, int] = {}  # The last version of each template that was removed.
    differences: tuple[Difference, ...] = ()  # From the version before.

    @cached_property
    def template_named(self) -> dict[str, Template]:
        """Return the templates by their names."""
        return {template.name: template for template in self.templates}

    @cached_property
    def patterns(self) -> NameIndex[Pattern]:
        """Return the account patterns, indexed for searches."""
        return NameIndex((pattern.name, pattern) for pattern in self.accounts)

    def pattern_for(self, name: str) -> Pattern | None:
        """Return the pattern that an account's name fits, if there is one."""
        return next(self.patterns.fitted_by(name), None)


class TemplateUse(Struct, frozen=True, omit_defaults=True, gc=False):
    """What an entry keeps of its event, which is enough to run it through another version."""

    name: str
    version: int
    parameters: dict[str, Value]  # As given, without defaults.
    deferred_from: datetime | None = None  # The event's own time, if its period was closed.
