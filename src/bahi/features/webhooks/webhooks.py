"""Lets admins manage webhooks and read their delivery logs."""

import base64
import secrets
from datetime import datetime, timedelta
from typing import Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType

from bahi.domain.access.callers import Caller, require_role
from bahi.domain.errors import Code, Fault, Refusal, invalid, quoted
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.feed import feed
from bahi.ledger.rows import fetch, found, new_id, record_of, write
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)
DELIVERIES = queries.load(__file__, "deliveries")

MAX_WEBHOOKS = 100
PAUSED_ON_REQUEST = "asked by "  # How the reason begins, if an admin paused it.

_LAST_NUMBER = 2**63 - 1

State = Literal["pending", "delivered", "failed"]


class Webhook(Struct, frozen=True):
    """A webhook as it is stored, with its secrets."""

    id: str
    url: str
    types: tuple[str, ...]
    prefix: str | None
    pause_reason: str | None
    secret: str
    old_secret: str | None
    old_secret_until: datetime | None
    place: str
    revision: int
    created_at: datetime
    created_by: str
    pending: int


class Changes(Struct, frozen=True):
    """The fields of a webhook to set."""

    url: str | UnsetType = UNSET
    types: tuple[str, ...] | UnsetType = UNSET
    prefix: str | UnsetType | None = UNSET
    pause_reason: str | UnsetType | None = UNSET


class Attempt(Struct, frozen=True):
    """It has the endpoint's status, or an error if there was no answer."""

    started_at: datetime
    milliseconds: int
    status: int | None
    error: str | None


class Delivery(Struct, frozen=True):
    event_id: str
    type: str
    state: State
    queued_at: datetime
    next_attempt_at: datetime | None
    attempts: list[Attempt]


def require_admin(caller: Caller) -> None:
    """Require an admin's key."""
    require_role(caller, "admin", "managing webhooks")


async def add(books: Books, caller: Caller, fields: Changes, start: datetime) -> Webhook:
    """Create a webhook with a new secret, which sends the events from `start` on."""
    require_admin(caller)
    rows = await write(
        books,
        SQL["add"],
        id=new_id("wh"),
        secret=_new_secret(),
        place=feed.encode_place(await feed.place_at(books, start)),
        created_by=caller.principal,
        most=MAX_WEBHOOKS,
        **msgspec.structs.asdict(fields),
    )
    if not rows:
        raise invalid(f"a ledger has at most {MAX_WEBHOOKS} webhooks")
    return record_of(rows[0], Webhook)


async def get(books: Books, caller: Caller, id: str) -> Webhook:
    """Return a webhook."""
    require_admin(caller)
    return _found(await fetch(books, SQL["one"], id=id), id)


async def list_all(books: Books, caller: Caller, paging: Paging) -> Page[Webhook]:
    """Return a page of the webhooks, oldest first."""
    require_admin(caller)
    pager = Pager(books.id, paging, str, "webhooks")
    rows = await fetch(books, SQL["page"], after=pager.place or "", limit=pager.rows_to_fetch)
    return pager.page([record_of(row, Webhook) for row in rows], lambda webhook: webhook.id)


async def change(books: Books, caller: Caller, id: str, changes: Changes) -> Webhook:
    """Set some of a webhook's fields, and return it."""
    require_admin(caller)
    text = msgspec.json.encode(changes).decode()
    return _found(await write(books, SQL["change"], id=id, changes=text), id)


async def rotate(books: Books, caller: Caller, id: str, overlap: timedelta) -> Webhook:
    """Give a webhook a new secret. The old one signs too, for the time of `overlap`."""
    require_admin(caller)
    rows = await write(books, SQL["rotate"], id=id, secret=_new_secret(), overlap=overlap)
    return _found(rows, id)


async def remove(books: Books, caller: Caller, id: str) -> Webhook:
    """Delete a webhook, and return it as it was."""
    require_admin(caller)
    return _found(await write(books, SQL["remove"], id=id), id)


async def list_deliveries(
    books: Books, caller: Caller, id: str, state: State | None, event_id: str | None, paging: Paging
) -> Page[Delivery]:
    """Return a page of a webhook's deliveries, the last to be queued first."""
    await get(books, caller, id)
    pager = Pager(books.id, paging, int, "deliveries", id, state, event_id)
    pieces = ["list", state and "in_state", event_id and "of_event", "newest_first"]
    rows = await fetch(
        books,
        "".join(DELIVERIES[piece] for piece in pieces if piece),
        id=id,
        state=state,
        event_id=event_id,
        below=pager.place or _LAST_NUMBER,
        limit=pager.rows_to_fetch,
    )
    page = pager.page(rows, lambda row: row["number"])
    return Page([_delivery_of(row) for row in page.data], page.next)


async def resend(books: Books, caller: Caller, id: str, event_id: str | None) -> Webhook:
    """Queue again one event of the log, or else all that are not delivered."""
    await get(books, caller, id)
    pieces = ["requeue", "of_event" if event_id else "undelivered", "returning"]
    sql = "".join(DELIVERIES[piece] for piece in pieces)
    if not await write(books, sql, id=id, event_id=event_id) and event_id:
        detail = f"this webhook's log has no event {quoted(event_id)}; replay `from` a time"
        raise Refusal(Code.NOT_FOUND, detail)
    return await get(books, caller, id)


async def rewind(books: Books, caller: Caller, id: str, start: datetime) -> Webhook:
    """Send every event since then again. It never moves forward, which would skip some."""
    webhook = await get(books, caller, id)
    place = feed.earlier(feed.decode_place(webhook.place), await feed.place_at(books, start))
    rows = await write(
        books, SQL["rewind"], id=id, revision=webhook.revision, place=feed.encode_place(place)
    )
    if not rows:
        raise Fault(Code.UNAVAILABLE, "the webhook was changed meanwhile; nothing happened")
    return record_of(rows[0], Webhook)


def _found(rows: list[Row], id: str) -> Webhook:
    return record_of(found(rows, "webhook", id), Webhook)


def _new_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def _delivery_of(row: Row) -> Delivery:
    return Delivery(
        row["event_id"],
        row["type"],
        row["state"],
        row["queued_at"],
        row["due_at"] if row["state"] == "pending" else None,
        msgspec.json.decode(row["attempts"], type=list[Attempt]),
    )
