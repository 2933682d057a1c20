"""What a bank forbids to be done to its customers' accounts."""

from bahi.domain.commands import ChangeAccount, Command
from bahi.domain.errors import Code, with_amounts
from bahi.features.banking import settings
from bahi.features.banking.closures import interest_owed
from bahi.ledger import Books
from bahi.ledger.read import chart
from bahi.workflow import shared_deposits


async def check(books: Books, command: Command) -> None:
    """Refuse a command that would stop a customer's interest, or leave it unpaid."""
    await shared_deposits.check(books, command)
    if isinstance(command, ChangeAccount) and command.status == "closed":
        await _check_paid_up(books, command.name)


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
