"""Converts a chart to and from the shape of its file, which the API takes and gives."""

from typing import Annotated, Literal

from msgspec import Meta

from bahi.api import views
from bahi.api.bodies.account_bodies import (
    Clearing,
    ClearsWithin,
    Fx,
    Limits,
    NewAccount,
    NewLimit,
    Shared,
)
from bahi.api.decoding import Amount, Label, Strict, described, optional_text, positive_amount
from bahi.domain.accounts import AccountType, Side
from bahi.domain.chart import overdraft_limit_of
from bahi.domain.entries.legs import MAX_LEGS
from bahi.domain.errors import invalid, invalid_field, quoted
from bahi.domain.templating.checks import about, checked
from bahi.domain.templating.model import (
    REMAINDER,
    Action,
    Chart,
    ParameterType,
    Pattern,
    Rounding,
    Template,
    TemplateLeg,
    Value,
)
from bahi.domain.templating.placeholders import SEGMENT, word_in
from bahi.domain.text import parse_text

MAX_PATTERNS = 500
MAX_TEMPLATES = 500
MAX_PARAMETERS = 50
_LONGEST_HOLD_SECONDS = 10 * 366 * 86_400

Worded = Annotated[str, described("It may hold {placeholders}", minLength=1, maxLength=255)]


class ChartAccount(Strict, kw_only=True, omit_defaults=True):
    """The terms on which accounts with such a name open."""

    name: Worded
    type: AccountType
    currency: Worded
    owner: Worded | None = None
    gl_code: Label | None = None
    shared: Shared = False
    clearing: Clearing = False
    fx: Fx = False
    no_overdraft: bool | None = None
    overdraft_limit: Amount | None = None
    ceiling: Amount | None = None
    limits: Limits = []
    clears_within: ClearsWithin | None = None
    opens_on_first_use: bool = True

    def parsed(self) -> Pattern:
        """Return the pattern, or refuse a malformed field."""
        rules = NewAccount(
            name="sample",
            no_overdraft=self.no_overdraft,
            overdraft_limit=self.overdraft_limit,
            ceiling=self.ceiling,
            limits=self.limits,
        ).command()
        return Pattern(
            name=self.name,
            type=self.type,
            currency=self.currency,
            owner=optional_text(self.owner, "owner"),
            gl_code=optional_text(self.gl_code, "gl_code"),
            shared=self.shared,
            clearing=self.clearing,
            fx=self.fx,
            overdraft_limit=overdraft_limit_of(rules, current=None),
            ceiling=rules.ceiling,
            limits=rules.limits,
            clears_within=self.clears_within,
            opens_on_first_use=self.opens_on_first_use,
        )


class ChartPosting(Strict, kw_only=True, omit_defaults=True):
    """One posting of a template."""

    debit: Worded | None = None
    credit: Worded | None = None
    amount: Annotated[int | str, Meta(description='Minor units, "{parameter}" or "remainder"')]
    share: Annotated[Label | None, Meta(description='"2.5%", "1/3" or "{parameter}"')] = None
    round: Rounding = "nearest"
    currency: Annotated[Worded | None, Meta(description="Default: its account's")] = None

    def parsed(self) -> TemplateLeg:
        """Return the template's leg, or refuse a malformed field."""
        if (self.debit is None) == (self.credit is None):
            raise invalid("each posting names one account, as its debit or its credit")
        if self.round != "nearest" and self.share is None:
            raise invalid_field("round", "is for a posting that has a share")
        side: Side = "credit" if self.debit is None else "debit"
        amount = self.amount
        if isinstance(amount, int) or amount.isdigit():
            amount = positive_amount(amount, "a fixed amount")
        elif amount != REMAINDER and not word_in(amount):
            raise invalid(
                f'an amount is minor units, "{{parameter}}" or "{REMAINDER}", not {quoted(amount)}'
            )
        account = self.debit or self.credit or ""
        return TemplateLeg(side, account, amount, self.share, self.round, self.currency or "")


class ChartTemplate(Strict, kw_only=True, omit_defaults=True):
    """The rule by which events of one type are booked."""

    name: Annotated[Label, Meta(description="The type of the events that it books")]
    version: Annotated[int, Meta(ge=1, le=10**9)]
    does: Action = "post"
    parameters: Annotated[dict[str, ParameterType], Meta(max_length=MAX_PARAMETERS)] = {}
    defaults: dict[str, int | str] = {}
    other_data: Literal["refuse", "ignore"] = "refuse"
    reference: Worded | None = None
    postings: Annotated[list[ChartPosting], Meta(max_length=MAX_LEGS)] = []
    expires_in_seconds: Annotated[int, Meta(ge=1, le=_LONGEST_HOLD_SECONDS)] | None = None
    hold: Annotated[Label | None, Meta(description="The template that made the hold")] = None
    final: bool = True

    def parsed(self) -> Template:
        """Return the template, or refuse a malformed field."""
        return Template(
            name=parse_template_name(self.name, "its name"),
            version=self.version,
            does=self.does,
            parameters=self.parameters,
            defaults=self.defaults,
            ignore_other_data=self.other_data == "ignore",
            legs=tuple(posting.parsed() for posting in self.postings),
            reference=optional_text(self.reference, "reference"),
            expires_in_seconds=self.expires_in_seconds,
            hold=self.hold,
            final=self.final,
        )


class ChartFile(Strict, kw_only=True):
    """A chart of accounts and templates."""

    accounts: Annotated[list[ChartAccount], Meta(max_length=MAX_PATTERNS)] = []
    templates: Annotated[list[ChartTemplate], Meta(max_length=MAX_TEMPLATES)] = []

    def parsed(self) -> Chart:
        """Return the chart once every check of it has passed."""
        patterns, templates = [], []
        for account in self.accounts:
            with about("account", account.name):
                patterns.append(account.parsed())
        for template in self.templates:
            with about("template", template.name):
                templates.append(template.parsed())
        return checked(Chart(accounts=tuple(patterns), templates=tuple(templates)))


def parse_template_name(name: str, field: str) -> str:
    """Return a template's name, or refuse a malformed one."""
    if not SEGMENT.fullmatch(parse_text(name, field)):
        raise invalid_field(field, f"must be letters, digits and _ . @ -, not {quoted(name)}")
    return name


def account_of(pattern: Pattern) -> ChartAccount:
    """Return a pattern as its file would spell it."""
    return ChartAccount(
        name=pattern.name,
        type=pattern.type,
        currency=pattern.currency,
        owner=pattern.owner,
        gl_code=pattern.gl_code,
        shared=pattern.shared,
        clearing=pattern.clearing,
        fx=pattern.fx,
        no_overdraft=None if pattern.overdraft_limit is None else True,
        overdraft_limit=views.optional_amount(pattern.overdraft_limit or None),
        ceiling=views.optional_amount(pattern.ceiling),
        limits=[
            NewLimit(
                limit.direction,
                limit.per,
                limit.kind,
                views.optional_amount(limit.max_amount),
                limit.max_count,
            )
            for limit in pattern.limits
        ],
        clears_within=pattern.clears_within,
        opens_on_first_use=pattern.opens_on_first_use,
    )


def template_of(template: Template) -> ChartTemplate:
    """Return a template as its file would spell it."""
    return ChartTemplate(
        name=template.name,
        version=template.version,
        does=template.does,
        parameters=template.parameters,
        defaults=views.values_of(template.defaults),
        other_data="ignore" if template.ignore_other_data else "refuse",
        reference=template.reference,
        postings=[_posting_of(leg) for leg in template.legs],
        expires_in_seconds=template.expires_in_seconds,
        hold=template.hold,
        final=template.final,
    )


def _posting_of(leg: TemplateLeg) -> ChartPosting:
    amount: Value = views.amount(leg.amount) if isinstance(leg.amount, int) else leg.amount
    return ChartPosting(
        debit=leg.account if leg.side == "debit" else None,
        credit=leg.account if leg.side == "credit" else None,
        amount=amount,
        share=leg.share,
        round=leg.rounding,
        currency=leg.currency,
    )
