"""No account of a bank's product may be shared, since it would get no interest or statement.

The rule is here, and not in `banking`, because imports open accounts too.
"""

from collections.abc import Mapping
from typing import Protocol

import msgspec
from msgspec import Struct

from bahi.domain.accounts import Terms, is_under
from bahi.domain.commands import ApplyChart, ChangeAccount, Command, OpenAccount, RecordSettings
from bahi.domain.errors import invalid
from bahi.domain.templating.accounts import as_charted
from bahi.domain.templating.model import Chart, Pattern
from bahi.domain.templating.placeholders import overlap, word_in
from bahi.ledger import Books
from bahi.ledger.read import chart
from bahi.storage.postgres import queries
from bahi.workflow import settings_records

BANK_ACTION = "bank.set"  # Of the settings record that holds a bank's settings.

_WHY = "a shared account gets no interest, fees or statements"


class Product(Protocol):
    """What this rule needs to know of a bank's product: which accounts it covers."""

    @property
    def prefix(self) -> str: ...

    @property
    def currency(self) -> str: ...


class _Product(Struct, frozen=True):
    prefix: str
    currency: str


class _Bank(Struct, frozen=True):
    products: dict[str, _Product] = {}


async def check(books: Books, command: Command) -> None:
    """Refuse a command that would leave a product with a shared account."""
    match command:
        case OpenAccount():
            wanted = as_charted(books.chart, command)
            is_deposit = wanted.shared and wanted.type == "liability"
            if is_deposit and not await chart.find_buckets(books, wanted.name):
                await _check_account(books, wanted.name, wanted.currency)
        case ChangeAccount() if command.shared or command.status:
            for bucket in (await chart.find_buckets(books, command.name))[:1]:
                if _makes_live_and_shared(command, terms := bucket.account.terms):
                    await _check_account(books, terms.name, terms.currency)
        case ApplyChart():
            if faults := faults_in_chart(command.chart, await _products(books)):
                raise invalid(faults[0])
        case RecordSettings(instruction=record) if record.action == BANK_ACTION:
            await check_products(books, msgspec.json.decode(record.data, type=_Bank).products)


async def check_products(books: Books, products: Mapping[str, Product]) -> None:
    """Refuse products that would take in a shared account, or a pattern that opens one."""
    if faults := faults_in_chart(books.chart, products):
        raise invalid(faults[0])
    # No account can stop being shared, so one that a product has already must not block its rates.
    present = {(product.prefix, product.currency) for product in (await _products(books)).values()}
    for name, product in products.items():
        if (product.prefix, product.currency) not in present:
            for account in await shared_accounts(books, product):
                raise invalid(
                    f"{account} is shared, so {name} cannot cover it: {_WHY}", account=account
                )


def faults_in_chart(charted: Chart, products: Mapping[str, Product]) -> list[str]:
    """Return a message for each shared pattern of the chart that a product covers."""
    return [
        f"the chart's {pattern.name} must not be shared, since {name} covers it: {_WHY}"
        for pattern in charted.accounts
        for name, product in products.items()
        if pattern.shared and _may_open(pattern, product)
    ]


async def shared_accounts(books: Books, product: Product) -> list[str]:
    """Return the shared accounts that a product covers, but for those that are closed."""
    names = []
    for shard in books.shards:
        statement = queries.bind(
            chart.SQL["shared_liabilities"],
            shard=shard.number,
            prefix=product.prefix,
            currency=product.currency,
        )
        names += [name for [name] in await shard.history.fetch(*statement)]
    return sorted(names)


def _makes_live_and_shared(change: ChangeAccount, terms: Terms) -> bool:
    """Return whether a change shares a liability, or reopens one that is shared."""
    reopens = terms.status == "closed" and change.status not in (None, "closed")
    return terms.type == "liability" and (reopens if terms.shared else bool(change.shared))


async def _check_account(books: Books, account: str, currency: str | None) -> None:
    for name, product in (await _products(books)).items():
        if is_under(account, product.prefix) and currency == product.currency:
            raise invalid(
                f"{account} is of the product {name}, so it cannot be shared: {_WHY}",
                account=account,
            )


async def _products(books: Books) -> dict[str, _Product]:
    banks = await settings_records.latest(books, BANK_ACTION, _Bank)
    return next(iter(banks.values()), _Bank()).products


def _may_open(pattern: Pattern, product: Product) -> bool:
    """Return whether an account that fits the pattern could be one of the product's."""
    start = ":".join(pattern.name.split(":")[: product.prefix.count(":") + 1])
    is_its_currency = pattern.currency == product.currency or bool(word_in(pattern.currency))
    return pattern.type == "liability" and is_its_currency and overlap(start, product.prefix)
