"""Checks and stores a bank's products and rails, which are one record of the journal."""

import re
from collections import Counter
from datetime import date
from itertools import combinations, pairwise
from typing import Literal

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import (
    Caller,
    require_every_account,
    require_force,
    require_role_everywhere,
)
from bahi.domain.accounts import Terms, is_under
from bahi.domain.errors import Code, Refusal, invalid, invalid_field, quoted
from bahi.domain.money import Amount
from bahi.features.banking.interest import Cycle, InterestTerms
from bahi.ledger import Books
from bahi.ledger.rows import fetch
from bahi.storage.postgres import queries
from bahi.workflow import bookings, requests, settings_records, shared_deposits

SQL = queries.load(__file__)

ACTION, _ID = shared_deposits.BANK_ACTION, "bank"
_NAME = re.compile(r"[a-z][a-z0-9_]{0,19}")
_DAY_SECONDS = 86_400


class Rail(Struct, frozen=True):
    """A payment network that the bank uses, with its accounts, limits and charges."""

    currency: str
    suspense: str
    settlement: str
    unapplied: str
    batch_every: int | None = None
    gross: bool = False
    enquire_after: int = 3600
    minimum: Amount = 1
    maximum: Amount | None = None
    charges: dict[str, Amount] = {}


class Fee(Struct, frozen=True):
    """What a product charges each of its accounts, every month or quarter."""

    charges: dict[str, Amount]
    every: Cycle
    if_short: Literal["skip", "overdraw"] = "skip"


class Product(Struct, frozen=True):
    """The terms of the customers' accounts under one prefix."""

    prefix: str
    currency: str
    interest: InterestTerms | None = None
    fee: Fee | None = None
    statement_every: Cycle | Literal["never"] = "month"


class Bank(Struct, frozen=True):
    """A bank's settings."""

    since: date
    automatic: bool = True
    fraud_check: bool = False
    products: dict[str, Product] = {}
    rails: dict[str, Rail] = {}

    def rail(self, name: str, code: Code = Code.NOT_FOUND) -> Rail:
        """Return a rail, or refuse with this code if there is none of that name."""
        if name not in self.rails:
            raise Refusal(code, f"the bank has no rail {quoted(name)}")
        return self.rails[name]

    @property
    def payables(self) -> set[str]:
        """The accounts that hold the products' accrued interest until it is paid."""
        return {product.interest.payable for product in self.products.values() if product.interest}

    def offers(self, account: str, currency: str) -> bool:
        """Return True if a product covers this name in this currency."""
        products = self.products.values()
        return any(
            is_under(account, product.prefix) and product.currency == currency
            for product in products
        )

    def product_of(self, terms: Terms) -> str | None:
        """Return the name of the product that covers an account, if one does."""
        for name, product in self.products.items():
            is_covered = is_under(terms.name, product.prefix) and terms.currency == product.currency
            if is_covered and terms.type == "liability":
                return name
        return None


async def find(books: Books) -> Bank | None:
    """Return the bank's settings, or None if the ledger has no bank."""
    return (await settings_records.latest(books, ACTION, Bank)).get(_ID)


async def get(books: Books) -> Bank:
    """Return the bank's settings, or refuse if the ledger has no bank."""
    if bank := await find(books):
        return bank
    raise Refusal(Code.NOT_FOUND, "this ledger has no bank: see `bahi bank apply`")


async def read(books: Books, caller: Caller) -> Bank:
    """Return the bank's settings, to a caller who may reach every account."""
    require_every_account(caller, "reading the bank's settings")
    return await get(books)


async def set_bank(books: Books, caller: Caller, key: str | None, bank: Bank) -> bool:
    """Check and store the bank's settings. Return True if this was a replay."""
    require_role_everywhere(caller, "operator", "setting up the bank")
    record = settings_records.new("settings", ACTION, _ID, bank)
    if await settings_records.is_stored(books, caller, record, key):
        return await settings_records.store(books, caller, record, key)
    await requests.check_four_eyes(books, caller, unless="settings")
    if _forces_more(bank, await find(books)):
        require_force(caller)
        await requests.check_four_eyes(books, caller, unless="settings", matter="forced")
    _check(bank)
    await check_against_past_runs(books, bank)
    await shared_deposits.check_products(books, bank.products)
    if stranded := await stranded_rails(books, bank):
        raise invalid(stranded[0])
    for names, currency in _accounts_of(bank):
        await bookings.check_accounts(books, names, currency)
    return await settings_records.store(books, caller, record, key)


def _forces_more(bank: Bank, before: Bank | None) -> bool:
    """Return True if the settings bring in, or change, a fee that overdraws."""
    known = (
        [(product.prefix, product.fee) for product in before.products.values()] if before else []
    )
    return any(
        product.fee
        and product.fee.if_short == "overdraw"
        and (product.prefix, product.fee) not in known
        for product in bank.products.values()
    )


def _check(bank: Bank) -> None:
    for name in (*bank.products, *bank.rails):
        if not _NAME.fullmatch(name):
            raise invalid(f"{quoted(name)} must be a letter and up to 19 more of a-z, 0-9 and _")
    for (name, one), (other_name, other) in combinations(bank.products.items(), 2):
        is_nested = is_under(one.prefix, other.prefix) or is_under(other.prefix, one.prefix)
        if is_nested and one.currency == other.currency:
            raise invalid(f"an account could be of both the products {name} and {other_name}")
    for name, product in bank.products.items():
        if interest := product.interest:
            if any(earlier.since >= later.since for earlier, later in pairwise(interest.rates)):
                raise invalid(f"the rates of {name} must be in order of date, one to a day")
            if interest.withholding.strip("0.%") and not interest.tax:
                raise invalid(f"{name} withholds tax, so it needs the account tax")
    for name, rail in bank.rails.items():
        if rail.batch_every and _DAY_SECONDS % rail.batch_every:
            raise invalid(f"batch_every of {name} must divide a day of 86,400 seconds")
        if rail.maximum is not None and rail.maximum < rail.minimum:
            raise invalid(f"the maximum of {name} is below its minimum")
    _check_kept_apart(bank)
    for names, currency in _accounts_of(bank):
        if own := [name for name in names if bank.offers(name, currency)]:
            raise invalid(f"{own[0]} is the bank's own, so it must not be under a product's prefix")


def _check_kept_apart(bank: Bank) -> None:
    """Refuse any other use of a suspense or a payable, since each run checks their balances."""
    uses = Counter(name for names, _ in _accounts_of(bank) for name in names)
    payables = Counter(
        product.interest.payable for product in bank.products.values() if product.interest
    )
    suspenses = Counter({rail.suspense for rail in bank.rails.values()})
    for name, own_uses in (payables | suspenses).items():
        if uses[name] > own_uses:
            raise invalid(f"{name} is a rail's suspense or interest payable, and for nothing else")


async def stranded_rails(books: Books, bank: Bank) -> list[str]:
    """Describe each rail whose transfers in flight these settings could not finish or check."""
    return [
        f"{name} has transfers in flight, so it must stay a rail, with the suspense {suspense}"
        for name, suspense in await fetch(books, SQL["rails_at_work"])
        if name not in bank.rails or bank.rails[name].suspense != suspense
    ]


async def check_against_past_runs(books: Books, bank: Bank) -> None:
    """Refuse settings that drop a product or a rate on which earlier runs have accrued."""
    for first_day, last_day, last_settings in await fetch(books, SQL["runs_so_far"]):
        if str(bank.since) != first_day:
            raise invalid_field("since", f"must stay {first_day}, whose end has been run")
        last = msgspec.json.decode(last_settings or "null", type=Bank | None)
        for name, was in last.products.items() if last else ():
            if not _continues(bank.products.get(name), was):
                raise invalid(
                    f"days have been ended with {name}, so it must keep its prefix, its currency "
                    f"and any account payable: to stop its interest, add a rate of 0%"
                )
            earned_from = _earns_from(bank, was)
            if earned_from <= last_day and _earns_from(bank, bank.products[name]) > earned_from:
                raise invalid(
                    f"{name} has earned since {earned_from}, so it must keep its earlier rates: "
                    f"to take that interest back, make them 0%"
                )


def _earns_from(bank: Bank, product: Product) -> date:
    return max(product.interest.rates[0].since, bank.since) if product.interest else date.max


def _continues(product: Product | None, was: Product) -> bool:
    if product is None or (product.prefix, product.currency) != (was.prefix, was.currency):
        return False
    payable = product.interest and product.interest.payable
    return was.interest is None or payable == was.interest.payable


def _accounts_of(bank: Bank) -> list[tuple[list[str], str]]:
    """Return the bank's own accounts, in groups whose members must differ, with their currency."""
    groups = [
        ([rail.suspense, rail.settlement, rail.unapplied, *rail.charges], rail.currency)
        for rail in bank.rails.values()
    ]
    for product in bank.products.values():
        if terms := product.interest:
            names = filter(None, [terms.expense, terms.payable, terms.tax])
            groups.append((list(names), product.currency))
        if product.fee:
            groups.append(([*product.fee.charges], product.currency))
    return groups
