"""A bank's products and rails. They are one record of the journal, and so sealed and approved."""

import re
from collections import Counter
from datetime import date
from itertools import combinations, pairwise
from typing import Literal

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller, require_every_account, require_force, require_role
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
    charges: dict[str, Amount]
    every: Cycle
    if_short: Literal["skip", "overdraw"] = "skip"


class Product(Struct, frozen=True):
    prefix: str
    currency: str
    interest: InterestTerms | None = None
    fee: Fee | None = None
    statement_every: Cycle | Literal["never"] = "month"


class Bank(Struct, frozen=True):
    since: date
    automatic: bool = True
    fraud_check: bool = False
    products: dict[str, Product] = {}
    rails: dict[str, Rail] = {}

    def rail(self, name: str, code: Code = Code.NOT_FOUND) -> Rail:
        if name not in self.rails:
            raise Refusal(code, f"the bank has no rail {quoted(name)}")
        return self.rails[name]

    @property
    def payables(self) -> set[str]:
        """The accounts that hold the products' accrued interest until it is paid."""
        return {product.interest.payable for product in self.products.values() if product.interest}

    def offers(self, account: str, currency: str) -> bool:
        products = self.products.values()
        return any(is_under(account, it.prefix) and it.currency == currency for it in products)

    def product_of(self, terms: Terms) -> str | None:
        """Return the name of the product that covers an account, if one does."""
        for name, product in self.products.items():
            is_covered = is_under(terms.name, product.prefix) and terms.currency == product.currency
            if is_covered and terms.type == "liability":
                return name
        return None


async def find(books: Books) -> Bank | None:
    return (await settings_records.latest(books, ACTION, Bank)).get(_ID)


async def get(books: Books) -> Bank:
    if bank := await find(books):
        return bank
    raise Refusal(Code.NOT_FOUND, "this ledger has no bank: see `bahi bank apply`")


async def read(books: Books, caller: Caller) -> Bank:
    require_every_account(caller, "reading the bank's settings")
    return await get(books)


async def set_bank(books: Books, caller: Caller, key: str | None, bank: Bank) -> bool:
    """Whether that key had set it before."""
    require_role(caller, "operator", "setting up the bank")
    require_every_account(caller, "setting up the bank")
    it = settings_records.new("settings", ACTION, _ID, bank)
    if await settings_records.is_stored(books, caller, it, key):
        return await settings_records.store(books, caller, it, key)
    await requests.check_not_alone(books, caller, unless="settings")
    if _forces_more(bank, await find(books)):
        require_force(caller)
        await requests.check_not_alone(books, caller, unless="settings", matter="forced")
    _check(bank)
    await check_against_its_nights(books, bank)
    await shared_deposits.check_products(books, bank.products)
    if stranded := await stranded_rails(books, bank):
        raise invalid(stranded[0])
    for names, currency in _accounts_of(bank):
        await bookings.check_accounts(books, names, currency)
    return await settings_records.store(books, caller, it, key)


def _forces_more(bank: Bank, before: Bank | None) -> bool:
    """Whether it brings in, or changes, a fee that overdraws."""
    known = [(it.prefix, it.fee) for it in before.products.values()] if before else []
    return any(
        it.fee and it.fee.if_short == "overdraw" and (it.prefix, it.fee) not in known
        for it in bank.products.values()
    )


def _check(bank: Bank) -> None:
    for name in (*bank.products, *bank.rails):
        if not _NAME.fullmatch(name):
            raise invalid(f"{quoted(name)} must be a letter and up to 19 more of a-z, 0-9 and _")
    for (one, a), (other, b) in combinations(bank.products.items(), 2):
        is_nested = is_under(a.prefix, b.prefix) or is_under(b.prefix, a.prefix)
        if is_nested and a.currency == b.currency:
            raise invalid(f"an account could be of both the products {one} and {other}")
    for name, product in bank.products.items():
        if interest := product.interest:
            if any(a.since >= b.since for a, b in pairwise(interest.rates)):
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
    """Each night checks the balance of these. Only products may share one, as their payable."""
    uses = Counter(name for names, _ in _accounts_of(bank) for name in names)
    checked = Counter(it.interest.payable for it in bank.products.values() if it.interest)
    for name, own_uses in (checked | Counter({it.suspense for it in bank.rails.values()})).items():
        if uses[name] > own_uses:
            raise invalid(f"{name} is a rail's suspense or interest payable, and for nothing else")


async def stranded_rails(books: Books, bank: Bank) -> list[str]:
    """Nothing in flight may be left with no setting to finish it, or to check it."""
    return [
        f"{name} has transfers in flight, so it must stay a rail, with the suspense {suspense}"
        for name, suspense in await fetch(books, SQL["rails_at_work"])
        if name not in bank.rails or bank.rails[name].suspense != suspense
    ]


async def check_against_its_nights(books: Books, bank: Bank) -> None:
    """Each night builds on the last, so what that accrued must still have its product and rates."""
    for first_day, last_day, last_settings in await fetch(books, SQL["nights_so_far"]):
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
    """Groups of the bank's own accounts that must differ from each other, with their currency."""
    groups = [
        ([it.suspense, it.settlement, it.unapplied, *it.charges], it.currency)
        for it in bank.rails.values()
    ]
    for product in bank.products.values():
        if it := product.interest:
            groups.append(([*filter(None, [it.expense, it.payable, it.tax])], product.currency))
        if product.fee:
            groups.append(([*product.fee.charges], product.currency))
    return groups
