"""Balance monitors."""

from bahi.books.ledger import Ledger


async def run_monitors(ledger: Ledger) -> None:
    pass
