"""A bank's settings, and a customer's order, as callers send them."""

from datetime import date
from typing import Annotated, Literal

from msgspec import Meta, field

from bahi.api.decoding import (
    Amount,
    CurrencyCode,
    Label,
    Name,
    Strict,
    described,
    optional_name,
    optional_text,
    positive_amount,
)
from bahi.domain.accounts import parse_name
from bahi.domain.errors import invalid
from bahi.domain.money import parse_currency
from bahi.domain.text import parse_text
from bahi.domain.times import check_day
from bahi.features.banking.interest import Cycle, DayCount, InterestTerms, Rate, parse_percent
from bahi.features.banking.settings import Bank, Fee, Product, Rail
from bahi.features.banking.transfers.orders import Order

_MAX_PRODUCTS = 50  # A night's accrual is one entry, with two legs for each.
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
    since: date
    rate: Annotated[_Percent, Meta(description="A year's")]


class NewInterest(Strict, kw_only=True):
    rates: Annotated[list[NewRate], Meta(min_length=1, max_length=_MAX_RATES)]
    day_count: DayCount
    paid_every: Cycle
    expense: Name
    payable: Name
    withholding: _Percent = "0%"
    tax: Annotated[Name | None, Meta(description="It takes what is withheld")] = None

    def parsed(self) -> InterestTerms:
        return InterestTerms(
            [Rate(it.since, parse_percent(it.rate, "rate")) for it in self.rates],
            self.day_count,
            self.paid_every,
            parse_name(self.expense, "expense"),
            parse_name(self.payable, "payable"),
            parse_percent(self.withholding, "withholding"),
            optional_name(self.tax, "tax"),
        )


class NewFee(Strict, kw_only=True):
    charges: Annotated[_Charges, Meta(min_length=1)]
    every: Cycle
    if_short: Literal["skip", "overdraw"] = "skip"


class NewProduct(Strict, kw_only=True):
    prefix: Annotated[Name, Meta(description="Its accounts are the liabilities under this")]
    currency: CurrencyCode
    interest: NewInterest | None = None
    fee: NewFee | None = None
    statement_every: Cycle | Literal["never"] = "month"

    def parsed(self) -> Product:
        fee = self.fee
        return Product(
            parse_name(self.prefix, "prefix"),
            parse_currency(self.currency, "currency"),
            self.interest.parsed() if self.interest else None,
            Fee(_charges(fee.charges), fee.every, fee.if_short) if fee else None,
            self.statement_every,
        )


class NewRail(Strict, kw_only=True):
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
    since: Annotated[date, Meta(description="The first day to be ended, and to earn interest")]
    automatic: Annotated[bool, Meta(description="End each day once it is over")] = True
    fraud_check: Annotated[bool, Meta(description="Ask BAHI_FRAUD_CHECK_URL first")] = False
    products: Annotated[dict[str, NewProduct], Meta(max_length=_MAX_PRODUCTS)] = {}
    rails: Annotated[dict[str, NewRail], Meta(max_length=_MAX_RAILS)] = {}

    def parsed(self) -> Bank:
        return Bank(
            check_day(self.since, "since"),
            self.automatic,
            self.fraud_check,
            {name: product.parsed() for name, product in self.products.items()},
            {name: rail.parsed() for name, rail in self.rails.items()},
        )


class NewTransfer(Strict, kw_only=True):
    payer: Name = field(name="from")
    to: Annotated[Label, Meta(description="An account, or with `rail` a number at `bank`")]
    amount: Amount
    currency: CurrencyCode
    rail: Annotated[Label | None, Meta(description="Null: within the bank")] = None
    bank: Annotated[Label | None, Meta(description="The payee's, such as an IFSC")] = None
    name: Annotated[Label | None, Meta(description="The payee's")] = None
    reference: Label | None = None

    def parsed(self) -> Order:
        if (self.rail is None) != (self.bank is None):
            raise invalid("a transfer to another bank needs both rail and bank")
        return Order(
            parse_name(self.payer, "from"),
            parse_name(self.to, "to") if self.rail is None else parse_text(self.to, "to"),
            positive_amount(self.amount, "amount"),
            parse_currency(self.currency, "currency"),
            optional_text(self.rail, "rail"),
            optional_text(self.bank, "bank"),
            optional_text(self.name, "name"),
            optional_text(self.reference, "reference"),
        )


def _charges(charges: dict[str, int | str]) -> dict[str, int]:
    return {
        parse_name(account, "a key of charges"): positive_amount(amount, "a charge")
        for account, amount in charges.items()
    }
