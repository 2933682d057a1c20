"""The accounts that the sandbox opens for itself, when a currency is first used."""

from typing import NamedTuple

from bahi.domain.commands import OpenAccount
from bahi.ledger import Books
from bahi.workflow import bookings


class Own(NamedTuple):
    receivable: str
    fees: str
    suspense: str
    payouts: str
    bank: str
    provider_fees: str  # For reconciliation to book settlements to.


def names(currency: str) -> Own:
    return Own(*(f"sandbox:{role}:{currency}" for role in Own._fields))


async def opened(books: Books, currency: str) -> Own:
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
