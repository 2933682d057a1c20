"""What imports have left unbooked, for the checklist of a close."""

from datetime import date

from bahi.ledger.books import Books
from bahi.storage.postgres import queries

SQL = queries.load("bahi.features.imports", "loose_ends")


async def loose_ends(books: Books, day: date) -> list[str]:
    """Report the unfinished imports of money. Their rows may be dated on any past day."""
    rows = await books.bulk.fetch(SQL["unfinished"])
    return [f"{what}: {count}, such as {example}" for what, count, example in rows]
