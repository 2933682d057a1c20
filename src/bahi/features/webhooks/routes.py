"""Webhooks"""

from datetime import datetime, timedelta
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType, field

from bahi.api import views
from bahi.api.decoding import Label, Name, PageQuery, Strict, described, optional_text
from bahi.api.event_views import MAX_TYPES, Start, parse_from, parse_types
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import parse_name
from bahi.domain.errors import invalid
from bahi.features.webhooks import url_guard, webhooks
from bahi.features.webhooks.webhooks import Delivery, State
from bahi.ledger import Page

routes = Routes()

Url = Annotated[str, described("http or https", maxLength=url_guard.MAX_URL_BYTES)]
Types = Annotated[
    list[str], Meta(max_length=MAX_TYPES, description="Such as entry.posted or hold.*. Empty: all")
]


class NewWebhook(Strict, kw_only=True):
    url: Url
    types: Types = []
    prefix: Name | None = None
    paused: bool = False
    start: Start = field(name="from", default="now")


class WebhookChanges(Strict, kw_only=True):
    url: Url | UnsetType = UNSET
    types: Types | UnsetType = UNSET
    prefix: Name | UnsetType | None = UNSET
    paused: bool | UnsetType = UNSET


class Rotation(Strict, kw_only=True):
    overlap_hours: Annotated[
        int, Meta(ge=0, le=720, description="For how long the old secret signs too")
    ] = 24


class Redelivery(Strict, kw_only=True):
    """With neither field, every delivery that is pending or has failed."""

    event_id: Label | None = None
    start: Start | None = field(name="from", default=None)


class DeliveriesQuery(PageQuery, kw_only=True):
    state: State | None = None
    event_id: Label | None = None


class Webhook(Struct):
    id: str
    url: str
    types: list[str]
    prefix: str | None
    paused: bool
    pause_reason: str | None
    pending: Annotated[int, Meta(description="Deliveries in its queue")]
    old_secret_expires_at: datetime | None
    created_at: datetime
    created_by: str
    secret: Annotated[str | UnsetType, Meta(description="Shown once, when it is made")] = UNSET


@routes.add("POST", "/v1/webhooks", role="admin", noted="webhook.created")
async def add_webhook(call: Call, body: NewWebhook) -> Webhook:
    """Send events to a URL. Each call makes a new webhook, with a new secret."""
    start = parse_from(body.start, call.books.zone)
    webhook = await webhooks.add(call.books, call.caller, _changes(call, body), start)
    return _webhook(webhook, webhook.secret)


@routes.add("GET", "/v1/webhooks")
async def list_webhooks(call: Call, query: PageQuery) -> Page[Webhook]:
    """List webhooks, oldest first."""
    return views.page_of(await webhooks.list_all(call.books, call.caller, query.paging), _webhook)


@routes.add("GET", "/v1/webhooks/{id}")
async def get_webhook(call: Call, id: str) -> Webhook:
    """Read a webhook."""
    return _webhook(await webhooks.get(call.books, call.caller, id))


@routes.add("PATCH", "/v1/webhooks/{id}", role="admin", noted="webhook.changed")
async def change_webhook(call: Call, id: str, body: WebhookChanges) -> Webhook:
    """Change, pause or resume a webhook. It keeps its place in the feed, and its queue."""
    return _webhook(await webhooks.change(call.books, call.caller, id, _changes(call, body)))


@routes.add("DELETE", "/v1/webhooks/{id}", role="admin", noted="webhook.deleted")
async def delete_webhook(call: Call, id: str) -> Webhook:
    """Delete a webhook, with its queue and its log."""
    return _webhook(await webhooks.remove(call.books, call.caller, id))


@routes.add("POST", "/v1/webhooks/{id}/rotate", role="admin", noted="webhook.rotated")
async def rotate_webhook_secret(call: Call, id: str, body: Rotation) -> Webhook:
    """Make a new secret. For a time, each request is signed with the old one too."""
    overlap = timedelta(hours=body.overlap_hours)
    webhook = await webhooks.rotate(call.books, call.caller, id, overlap)
    return _webhook(webhook, webhook.secret)


@routes.add("POST", "/v1/webhooks/{id}/replay", role="admin", noted="webhook.replayed")
async def replay_webhook(call: Call, id: str, body: Redelivery) -> Webhook:
    """Send again what is not delivered, or one event, or all since a time."""
    if body.start is None:
        event_id = optional_text(body.event_id, "event_id")
        return _webhook(await webhooks.resend(call.books, call.caller, id, event_id))
    if body.event_id is not None:
        raise invalid("give event_id or from, not both")
    start = parse_from(body.start, call.books.zone)
    return _webhook(await webhooks.rewind(call.books, call.caller, id, start))


@routes.add("GET", "/v1/webhooks/{id}/deliveries")
async def list_deliveries(call: Call, id: str, query: DeliveriesQuery) -> Page[Delivery]:
    """List a webhook's deliveries with their attempts, the last to be queued first."""
    event_id = optional_text(query.event_id, "event_id")
    return await webhooks.list_deliveries(
        call.books, call.caller, id, query.state, event_id, query.paging
    )


def _changes(call: Call, body: NewWebhook | WebhookChanges) -> webhooks.Changes:
    webhooks.require_admin(call.caller)  # Before anything is said of what the server allows.
    allow_private = call.services.allows_private_webhooks
    url, types, prefix, paused = body.url, body.types, body.prefix, body.paused
    reason = webhooks.PAUSED_ON_REQUEST + call.caller.principal if paused else None
    return webhooks.Changes(
        url=url if url is UNSET else url_guard.parse_url(url, allow_private=allow_private),
        types=types if types is UNSET else parse_types(types),
        prefix=parse_name(prefix, "prefix") if isinstance(prefix, str) else prefix,
        pause_reason=paused if paused is UNSET else reason,
    )


def _webhook(webhook: webhooks.Webhook, secret: str | UnsetType = UNSET) -> Webhook:
    return Webhook(
        id=webhook.id,
        url=webhook.url,
        types=list(webhook.types),
        prefix=webhook.prefix,
        paused=webhook.pause_reason is not None,
        pause_reason=webhook.pause_reason,
        pending=webhook.pending,
        old_secret_expires_at=webhook.old_secret_until,
        created_at=webhook.created_at,
        created_by=webhook.created_by,
        secret=secret,
    )
