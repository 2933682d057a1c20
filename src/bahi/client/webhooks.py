"""Webhooks, which send the feed's events to URLs."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal, TypedDict, Unpack

from msgspec import Struct

from bahi.client.requests import When
from bahi.client.session import Session, convert, segment

DeliveryState = Literal["pending", "delivered", "failed"]


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Webhook(Struct, frozen=True):
    """A URL to which events are sent."""

    id: str
    url: str
    types: list[str]
    prefix: str | None
    paused: bool
    pause_reason: str | None
    pending: int  # Deliveries in its queue.
    old_secret_expires_at: datetime | None
    created_at: datetime
    created_by: str
    secret: str | None = None  # Shown once, when it is made.


class Attempt(Struct, frozen=True):
    """One attempt to deliver an event.

    It has the endpoint's status, or an error if there was no answer.
    """

    started_at: datetime
    milliseconds: int
    status: int | None
    error: str | None


class Delivery(Struct, frozen=True):
    """An event that was queued for a webhook, with the attempts to deliver it."""

    event_id: str
    type: str
    state: str
    queued_at: datetime
    next_attempt_at: datetime | None
    attempts: list[Attempt]


# End of the generated section.


class WebhookOptions(TypedDict, total=False):
    """Which events a webhook sends, and whether it is paused."""

    types: Sequence[str]
    prefix: str | None
    paused: bool


class WebhookChanges(WebhookOptions, total=False):
    """What `Client.change_webhook` may change."""

    url: str


class WebhookCalls(Session):
    """Webhooks."""

    def add_webhook(
        self, url: str, *, start: When = "now", **options: Unpack[WebhookOptions]
    ) -> Webhook:
        """Send events to a URL. The `secret` that signs them is in this answer alone.

        `start` is "now", or the date or time of the first events to send. `types` are such as
        `entry.posted` or `hold.*`, and are all by default. The call is never retried, since a
        second attempt would make a second webhook.
        """
        return self._write_once("/v1/webhooks", {"url": url, "from": start, **options})

    def change_webhook(self, webhook_id: str, **changes: Unpack[WebhookChanges]) -> Webhook:
        """Change, pause or resume a webhook. It keeps its place in the feed, and its queue."""
        return convert(self._write(_webhook(webhook_id), changes, "PATCH"), Webhook)

    def delete_webhook(self, webhook_id: str) -> Webhook:
        """Delete a webhook, with its queue and its log. The call is never retried."""
        return self._write_once(_webhook(webhook_id), {}, "DELETE")

    def rotate_webhook_secret(self, webhook_id: str, *, overlap_hours: int = 24) -> Webhook:
        """Give a webhook a new `secret`. The old one signs too, for `overlap_hours`.

        The call is never retried, since a second rotation would drop the secret that the receiver
        has.
        """
        return self._write_once(f"{_webhook(webhook_id)}/rotate", {"overlap_hours": overlap_hours})

    def replay_webhook(
        self, webhook_id: str, *, event_id: str | None = None, start: When | None = None
    ) -> Webhook:
        """Send again the deliveries that are pending or have failed.

        With `event_id` it sends that one event, and with `start` all the events since then.
        """
        body = {"event_id": event_id, "from": start}
        return convert(self._write(f"{_webhook(webhook_id)}/replay", body), Webhook)

    def webhook(self, webhook_id: str) -> Webhook:
        """Return a webhook without its secret, or raise `NotFound`."""
        return self._get(Webhook, _webhook(webhook_id))

    def webhooks(self) -> Iterator[Webhook]:
        """List the webhooks, oldest first."""
        return self._list(Webhook, "/v1/webhooks", {})

    def deliveries(
        self, webhook_id: str, *, state: DeliveryState | None = None, event_id: str | None = None
    ) -> Iterator[Delivery]:
        """List a webhook's deliveries with their attempts, the last to be queued first."""
        query = {"state": state, "event_id": event_id}
        return self._list(Delivery, f"{_webhook(webhook_id)}/deliveries", query)

    def _write_once(self, path: str, body: Mapping[str, object], method: str = "POST") -> Webhook:
        return convert(self._transport.write(method, path, body, None), Webhook)


def _webhook(webhook_id: str) -> str:
    return f"/v1/webhooks/{segment(webhook_id)}"
