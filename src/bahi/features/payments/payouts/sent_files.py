"""Takes a bank's file that is too large for one request, a part at a time, for a run to load."""

from collections.abc import Sequence

from msgspec import Struct

from bahi.domain.errors import invalid, invalid_field
from bahi.features.payments.payouts import payout_plans
from bahi.features.payments.payouts.payout_plans import SELLERS_AT_ONCE, Sellers, SentPayout
from bahi.ledger import Books
from bahi.ledger.rows import derived_id, fetch, write
from bahi.storage.postgres import queries

SQL = queries.load(__file__)


class Part(Struct, frozen=True):
    """The next lines of a file."""

    file: str  # The caller's name for it.
    after: int  # How many lines come before these.
    last: bool
    sent: Sequence[SentPayout]


def id_of(books: Books, run_id: str, sellers: Sellers, principal: str, name: str) -> str:
    """Return a file's id. Only the principal and the run for which it was checked can name it."""
    own = map(str, sellers.own)
    return derived_id(
        books, "file", run_id, sellers.prefix, sellers.currency, *own, principal, name
    )


async def add(books: Books, id: str, run_id: str, sellers: Sellers, part: Part) -> int:
    """Check and store a part, unless it is a repeat. Return how many lines the file now has."""
    await payout_plans.accounts_sent_to(books, run_id, sellers, part.sent)
    amounts = {payout.account: payout.amount for payout in part.sent}
    await write(books, SQL["open"], id=id)
    while True:
        # The lines are read first, so any that a racing copy has stored are counted in the file.
        known = await fetch(books, SQL["among"], id=id, accounts=list(amounts))
        [file] = await fetch(books, SQL["file"], id=id)
        if file["lines"] != part.after or file["is_whole"]:
            break
        for account, _ in known:
            raise invalid(f"sent has {account} more than once", account=account, field="sent")
        await write(
            books,
            SQL["add"],
            id=id,
            after=part.after,
            last=part.last,
            accounts=list(amounts),
            amounts=list(map(str, amounts.values())),
            checksum=payout_plans.checksum_of(part.sent),
        )
    stored = await fetch(books, SQL["among"], id=id, accounts=list(amounts))
    is_stored = {row["account"]: row["amount"] for row in stored} == amounts
    if not is_stored or file["lines"] < part.after + len(amounts):
        state = "is whole, with" if file["is_whole"] else "has"
        raise invalid_field("after", f"does not fit the file, which {state} {file['lines']} lines")
    return int(file["lines"])


async def digest_of(books: Books, id: str) -> str:
    """Return the digest of a file. Refuse one that is not whole."""
    for file in await fetch(books, SQL["file"], id=id):
        if file["is_whole"]:
            return payout_plans.digest_of(file["checksum"])
    raise invalid_field("sent_file", "must be a file whose last part you have given for this run")


async def next_lines(books: Books, id: str, after: str) -> dict[str, int]:
    """Return the amounts of a file's next accounts, by name."""
    rows = await fetch(books, SQL["next"], id=id, after=after, limit=SELLERS_AT_ONCE)
    return {row["account"]: row["amount"] for row in rows}
