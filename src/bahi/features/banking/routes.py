"""Banking: settings, interest and the end of the day"""

from datetime import date
from typing import Annotated, Literal

from msgspec import Meta

from bahi.api import views
from bahi.api.decoding import (
    Amount,
    CurrencyCode,
    Name,
    Strict,
    described,
    optional_name,
    positive_amount,
)
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import parse_name
from bahi.domain.money import parse_currency
from bahi.domain.times import check_day
from bahi.features.banking import account_rules, settings
from bahi.features.banking.interest import Cycle, DayCount, InterestTerms, Rate, parse_percent
from bahi.features.banking.settings import Bank, Fee, Product, Rail

routes = Routes()


_MAX_PRODUCTS = 50  # A day's accrual is one entry, with two legs for each.
_MAX_RAILS = 20
_MAX_RATES = 1000
_MAX_CHARGES = 10
_DAY_SECONDS = 86_400

_Percent = Annotated[str, described('Such as "3.5%"', pattern=r"^[0-9]{1,3}(\.[0-9]{1,6})?%$")]
_Seconds = Annotated[int, Meta(ge=1, le=_DAY_SECONDS)]
_Charges = Annotated[
    dict[Name, Amount], Meta(max_length=_MAX_CHARGES, description="What each account takes")
]


class NewRate(Strict, kw_only=True):
    """A yearly rate of interest, and the day from which it applies."""

    since: date
    rate: Annotated[_Percent, Meta(description="A year's")]


class NewInterest(Strict, kw_only=True):
    """How a product's interest is worked out, paid and taxed."""

    rates: Annotated[list[NewRate], Meta(min_length=1, max_length=_MAX_RATES)]
    day_count: DayCount
    paid_every: Cycle
    expense: Name
    payable: Name
    withholding: _Percent = "0%"
    tax: Annotated[Name | None, Meta(description="It takes what is withheld")] = None

    def parsed(self) -> InterestTerms:
        """Return the terms, with their names and rates checked."""
        return InterestTerms(
            [Rate(step.since, parse_percent(step.rate, "rate")) for step in self.rates],
            self.day_count,
            self.paid_every,
            parse_name(self.expense, "expense"),
            parse_name(self.payable, "payable"),
            parse_percent(self.withholding, "withholding"),
            optional_name(self.tax, "tax"),
        )


class NewFee(Strict, kw_only=True):
    """What a product charges each of its accounts, every month or quarter."""

    charges: Annotated[_Charges, Meta(min_length=1)]
    every: Cycle
    if_short: Literal["skip", "overdraw"] = "skip"


class NewProduct(Strict, kw_only=True):
    """The terms of the customers' accounts under one prefix."""

    prefix: Annotated[Name, Meta(description="Its accounts are the liabilities under this")]
    currency: CurrencyCode
    interest: NewInterest | None = None
    fee: NewFee | None = None
    statement_every: Cycle | Literal["never"] = "month"

    def parsed(self) -> Product:
        """Return the product, with its names and amounts checked."""
        fee = self.fee
        return Product(
            parse_name(self.prefix, "prefix"),
            parse_currency(self.currency, "currency"),
            self.interest.parsed() if self.interest else None,
            Fee(_charges(fee.charges), fee.every, fee.if_short) if fee else None,
            self.statement_every,
        )


class NewRail(Strict, kw_only=True):
    """A payment network that the bank uses, with its accounts, limits and charges."""

    currency: CurrencyCode
    suspense: Annotated[Name, Meta(description="It holds the transfers in flight")]
    settlement: Annotated[Name, Meta(description="The bank's account at the network")]
    unapplied: Annotated[Name, Meta(description="For money that no customer's account will take")]
    batch_every: Annotated[_Seconds | None, Meta(description="Seconds. Null: one by one")] = None
    gross: Annotated[bool, Meta(description="A payment is settled when it is credited")] = False
    enquire_after: Annotated[_Seconds, Meta(description="Seconds with no outcome")] = 3600
    minimum: Amount = 1
    maximum: Amount | None = None
    charges: _Charges = {}

    def parsed(self) -> Rail:
        """Return the rail, with its names and amounts checked."""
        return Rail(
            parse_currency(self.currency, "currency"),
            parse_name(self.suspense, "suspense"),
            parse_name(self.settlement, "settlement"),
            parse_name(self.unapplied, "unapplied"),
            self.batch_every,
            self.gross,
            self.enquire_after,
            positive_amount(self.minimum, "minimum"),
            None if self.maximum is None else positive_amount(self.maximum, "maximum"),
            _charges(self.charges),
        )


class NewBank(Strict, kw_only=True):
    """A bank's settings, which replace all earlier ones."""

    since: Annotated[date, Meta(description="The first day to be ended, and to earn interest")]
    automatic: Annotated[bool, Meta(description="End each day once it is over")] = True
    fraud_check: Annotated[bool, Meta(description="Ask BAHI_FRAUD_CHECK_URL first")] = False
    products: Annotated[dict[str, NewProduct], Meta(max_length=_MAX_PRODUCTS)] = {}
    rails: Annotated[dict[str, NewRail], Meta(max_length=_MAX_RAILS)] = {}

    def parsed(self) -> Bank:
        """Return the settings, with each field checked by itself."""
        return Bank(
            check_day(self.since, "since"),
            self.automatic,
            self.fraud_check,
            {name: product.parsed() for name, product in self.products.items()},
            {name: rail.parsed() for name, rail in self.rails.items()},
        )


@routes.add("POST", "/v1/bank", role="operator")
async def set_bank(call: Call, body: NewBank) -> Bank:
    """Set up the bank's products and rails, or replace them."""
    bank = body.parsed()
    call.replayed = await settings.set_bank(call.books, call.caller, call.key, bank)
    await account_rules.mark_payables(call.books)
    return views.shown(bank)


@routes.add("GET", "/v1/bank")
async def get_bank(call: Call) -> Bank:
    """Read the bank's settings."""
    return views.shown(await settings.read(call.books, call.caller))


def _charges(charges: dict[str, int | str]) -> dict[str, int]:
    return {
        parse_name(account, "a key of charges"): positive_amount(amount, "a charge")
        for account, amount in charges.items()
    }
