"""Opens the sandbox's own accounts, when a currency is first used."""

from typing import NamedTuple

from bahi.domain.commands import OpenAccount
from bahi.ledger import Books
from bahi.workflow import bookings


class SandboxAccounts(NamedTuple):
    """The names of the sandbox's accounts in one currency."""

    receivable: str
    fees: str
    suspense: str
    payouts: str
    bank: str
    provider_fees: str  # For reconciliation to book settlements to.


def names(currency: str) -> SandboxAccounts:
    """Return the accounts' names."""
    return SandboxAccounts(*(f"sandbox:{role}:{currency}" for role in SandboxAccounts._fields))


async def opened(books: Books, currency: str) -> SandboxAccounts:
    """Open those of the accounts that are missing, and return all their names."""
    own = names(currency)
    accounts = [
        OpenAccount(own.receivable, "asset", currency, shared=True),
        OpenAccount(own.fees, "revenue", currency, shared=True),
        OpenAccount(own.suspense, "liability", currency, shared=True),
        OpenAccount(own.payouts, "liability", currency, shared=True, clearing=True),
        OpenAccount(own.bank, "asset", currency, shared=True),
        OpenAccount(own.provider_fees, "expense", currency, shared=True),
    ]
    await bookings.open_missing(books, accounts)
    return own
