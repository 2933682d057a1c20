"""Payments and refunds that a provider has under our ids, and that this database did not record.

After a restore a resent request looks new. Its id comes from its key, so a sighting under that id
shows that the provider has acted on it, even once the provider has forgotten its idempotency keys.
"""

from datetime import UTC, datetime, timedelta

from msgspec import Struct
from msgspec.structs import asdict

from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging
from bahi.books.rows import derived_id, fetch, record_of, write
from bahi.domain.access import Caller, require_every_account
from bahi.domain.errors import Code, Refusal, quoted
from bahi.domain.money import Amount
from bahi.payments.provider import Sighting
from bahi.storage import queries

SQL = queries.load("bahi.payments", "sightings")

_CLAIMABLE_FOR = timedelta(days=7)  # Shorter than the month after which a subscription is alike.
_THE_BEGINNING = (datetime(1970, 1, 1, tzinfo=UTC), "")


class UnrecordedPayment(Struct, frozen=True):
    id: str
    provider: str
    provider_id: str
    state: str
    currency: str
    amount: Amount
    payment_method: str | None
    created_at: datetime


class Likeness(Struct, frozen=True):
    """What a provider can show of a request: a payment's method, or a refund's payment."""

    provider: str
    currency: str
    amount: int | None
    payment_method: str | None = None
    charge_id: str | None = None


def terms_of(books: Books, *terms: object) -> str:
    """Return a digest of this ledger and a request's terms, for the provider to keep."""
    return f"{_mark(books)}/{derived_id(books, 'terms', *map(str, terms))}"


def conflict(key: str | None, id: str) -> Refusal:
    detail = f"{quoted(key or '')} was used for a different request, which the provider has as {id}"
    return Refusal(Code.IDEMPOTENCY_CONFLICT, detail)


async def find(books: Books, provider: str, id: str) -> Sighting | None:
    rows = await fetch(books, SQL["sighting"], provider=provider, id=id)
    return record_of(rows[0], Sighting) if rows else None


async def offer_lookalikes(books: Books, provider: str, since: datetime) -> None:
    """Let resent requests claim what format version 1 made after the backup, under random ids."""
    await write(books, SQL["offer"], provider=provider, since=since, term=_CLAIMABLE_FOR)


async def has_lookalike(books: Books, id: str, likeness: Likeness) -> bool:
    return bool(await fetch(books, SQL["lookalike"], id=id, **asdict(likeness)))


async def first_id(books: Books, id: str, likeness: Likeness) -> str:
    """Return the id that a new request had before a restore. It is `id` unless that was random."""
    while rows := await fetch(books, SQL["lookalike"], id=id, **asdict(likeness)):
        [row] = rows
        if row["claimed_by"]:
            return str(row["our_id"])
        if await find(books, likeness.provider, id):
            break
        await write(books, SQL["claim"], id=id, **row)
    return id


async def forget_recorded(books: Books) -> None:
    await write(books, SQL["forget"])


async def list_unrecorded(books: Books, caller: Caller, paging: Paging) -> Page[UnrecordedPayment]:
    """List the payments whose keys have not been sent again since a restore, oldest first."""
    require_every_account(caller, "listing unrecorded payments")
    pager = Pager(books.id, paging, tuple[datetime, str], "unrecorded payments")
    after_time, after_id = pager.place or _THE_BEGINNING
    statement = queries.bind(
        SQL["unrecorded"],
        mark=_mark(books),
        after_time=after_time,
        after_id=after_id,
        limit=pager.rows_to_fetch,
    )
    found = [record_of(row, UnrecordedPayment) for row in await books.bulk.fetch(*statement)]
    return pager.page(found, lambda payment: (payment.created_at, payment.provider_id))


def _mark(books: Books) -> str:
    return derived_id(books, "ledger")
