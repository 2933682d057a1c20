"""Tracks sightings: payments and refunds that a provider has under our ids, and we have not.

After a restore a resent request looks new. Its id comes from its key, so a sighting under that id
shows that the provider has acted on it, even once the provider has forgotten its idempotency keys.

Format version 1 gave random ids. A request that looks like one of those may be its resending or a
new one, and nothing tells which, so it is refused until an operator has said.
"""

from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import asdict

from bahi.domain.access.callers import Caller, require_every_account
from bahi.domain.errors import Code, Refusal, quoted
from bahi.domain.money import Amount
from bahi.features.payments.providers.interface import Sighting
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.rows import derived_id, fetch, found, record_of, write
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)

_THE_BEGINNING = (datetime(1970, 1, 1, tzinfo=UTC), "")


class UnrecordedPayment(Struct, frozen=True):
    """A payment that a provider has, and that a restore has lost."""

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


class Lookalikes(Struct, frozen=True):
    """The payments or refunds of format version 1 that a request may be a resending of."""

    own: str | None  # The id of the one that an operator has given this request's key.
    in_doubt: list[str]  # The ids of those that no operator has decided on, oldest first.


def terms_of(books: Books, *terms: object) -> str:
    """Return a digest of this ledger and a request's terms, for the provider to keep."""
    return f"{_mark(books)}/{derived_id(books, 'terms', *map(str, terms))}"


def conflict(key: str | None, id: str) -> Refusal:
    """Return the refusal of a key that the provider knows from a different request."""
    detail = f"{quoted(key or '')} was used for a different request, which the provider has as {id}"
    return Refusal(Code.IDEMPOTENCY_CONFLICT, detail)


async def find(books: Books, provider: str, id: str) -> Sighting | None:
    """Return what a provider has under one of our ids, if it has anything."""
    rows = await fetch(books, SQL["sighting"], provider=provider, id=id)
    return record_of(rows[0], Sighting) if rows else None


async def lost(books: Books, id: str) -> Row:
    """Return the sighting of something that an operator may adopt or dismiss."""
    return found(await fetch(books, SQL["lost"], id=id, mark=_mark(books)), "lost payment", id)


async def mark_in_doubt(books: Books, provider: str, since: datetime) -> None:
    """Mark what format version 1 may have made after a backup. What is older was not lost."""
    await write(books, SQL["mark_in_doubt"], provider=provider, since=since)


async def lookalikes(books: Books, id: str, likeness: Likeness) -> Lookalikes:
    """Return the lost payments or refunds that the request with this id resembles."""
    rows = await fetch(books, SQL["lookalikes"], id=id, **asdict(likeness))
    if rows and rows[0]["claimed_by"]:
        return Lookalikes(rows[0]["our_id"], [])
    return Lookalikes(None, [row["our_id"] for row in rows])


def in_doubt(key: str | None, id: str) -> Refusal:
    """Return the refusal of a request that looks like a lost one. It does not use up the key."""
    argument = " ACCOUNT" if id.startswith("pay_") else ""
    detail = (
        f"{quoted(key or '')} looks like {id}, which a restore may have lost; nothing happened. "
        f"If it is that one, an operator runs `bahi payments adopt {id}{argument} --original-key "
        f"KEY`, and if not, `bahi payments dismiss {id} --reason REASON`. Then send it again"
    )
    return Refusal(Code.IDEMPOTENCY_CONFLICT, detail)


async def forget_recorded(books: Books) -> None:
    """Delete the sightings, over a day old, of payments and refunds that are now recorded."""
    await write(books, SQL["forget"])


async def list_unrecorded(books: Books, caller: Caller, paging: Paging) -> Page[UnrecordedPayment]:
    """List the payments whose keys have not been sent again since a restore, oldest first."""
    require_every_account(caller, "listing unrecorded payments")
    pager = Pager(books.id, paging, tuple[datetime, str], "unrecorded payments")
    after_time, after_id = pager.place or _THE_BEGINNING
    rows = await books.bulk.query(
        SQL["unrecorded"],
        mark=_mark(books),
        after_time=after_time,
        after_id=after_id,
        limit=pager.rows_to_fetch,
    )
    found = [record_of(row, UnrecordedPayment) for row in rows]
    return pager.page(found, lambda payment: (payment.created_at, payment.provider_id))


def _mark(books: Books) -> str:
    return derived_id(books, "ledger")
