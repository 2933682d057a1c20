"""Guards a bank's accounts against changes that would upset its customers' interest."""

import msgspec

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import ChangeAccount, Command, Request
from bahi.domain.entries.ownership import INTEREST
from bahi.domain.errors import Code, with_amounts
from bahi.features.banking import settings
from bahi.features.banking.closures import interest_owed
from bahi.features.banking.settings import Bank
from bahi.ledger import Books, carry_out
from bahi.ledger.read import chart
from bahi.workflow import settings_records, shared_deposits


async def check(books: Books, command: Command) -> None:
    """Refuse a command that would stop a customer's interest, or leave it unpaid."""
    await shared_deposits.check(books, command)
    if isinstance(command, ChangeAccount) and command.status == "closed":
        await _check_paid_up(books, command.name)


async def mark_payables(books: Books) -> None:
    """Mark each interest `payable` as managed, so that nobody posts to it, and free former ones.

    It is also a job, since settings may be approved long after they were asked for.
    """
    versions = await settings_records.stored_after(books, [settings.ACTION], 0)
    history = [msgspec.json.decode(stored.record.data, type=Bank).payables for stored in versions]
    for name in sorted(set().union(*history)):
        manager = INTEREST if name in history[-1] else None
        buckets = await chart.find_buckets(books, name)
        if buckets and buckets[0].account.terms.managed_by != manager:
            await carry_out(books, Request(ChangeAccount(name, managed_by=manager), LEDGER))


async def _check_paid_up(books: Books, name: str) -> None:
    bank = await settings.find(books)
    if not bank or not (buckets := await chart.find_buckets(books, name)):
        return
    terms = buckets[0].account.terms
    if terms.status == "closed" or not (product := bank.product_of(terms)):
        return
    if owed := (await interest_owed.work_out(books, bank, product, buckets)).amount:
        raise with_amounts(
            Code.ACCOUNT_NOT_EMPTY,
            "POST /v1/accounts/{account}/close, or `bahi accounts close`, must close {account}, "
            "since it is owed interest of {amount}",
            terms.currency,
            account=name,
            amount=owed,
        )
