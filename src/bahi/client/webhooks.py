"""The calls that manage webhooks."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Literal, TypedDict, Unpack

from msgspec import Struct

from bahi.client.requests import When
from bahi.client.session import Session, convert, segment

DeliveryState = Literal["pending", "delivered", "failed"]


class Webhook(Struct, frozen=True):
    id: str
    url: str
    types: list[str]
    prefix: str | None
    paused: bool
    pause_reason: str | None
    pending: int
    old_secret_expires_at: datetime | None
    created_at: datetime
    created_by: str
    secret: str | None = None  # Only when it is made.


class Attempt(Struct, frozen=True):
    started_at: datetime
    milliseconds: int
    status: int | None
    error: str | None


class Delivery(Struct, frozen=True):
    event_id: str
    type: str
    state: str
    queued_at: datetime
    next_attempt_at: datetime | None
    attempts: list[Attempt]


class WebhookOptions(TypedDict, total=False):
    types: Sequence[str]
    prefix: str | None
    paused: bool


class WebhookChanges(WebhookOptions, total=False):
    url: str


class WebhookCalls(Session):
    def add_webhook(
        self, url: str, *, start: When = "now", **options: Unpack[WebhookOptions]
    ) -> Webhook:
        """Never retried: a second attempt would make a second webhook."""
        return self._write_once("/v1/webhooks", {"url": url, "from": start, **options})

    def change_webhook(self, webhook_id: str, **changes: Unpack[WebhookChanges]) -> Webhook:
        return convert(self._write(_webhook(webhook_id), changes, "PATCH"), Webhook)

    def delete_webhook(self, webhook_id: str) -> Webhook:
        return self._write_once(_webhook(webhook_id), {}, "DELETE")

    def rotate_webhook_secret(self, webhook_id: str, *, overlap_hours: int = 24) -> Webhook:
        """Never retried: a second rotation would drop the secret that the receiver has."""
        return self._write_once(f"{_webhook(webhook_id)}/rotate", {"overlap_hours": overlap_hours})

    def replay_webhook(
        self, webhook_id: str, *, event_id: str | None = None, start: When | None = None
    ) -> Webhook:
        """One event, or all since a time. By default, those that are pending or have failed."""
        body = {"event_id": event_id, "from": start}
        return convert(self._write(f"{_webhook(webhook_id)}/replay", body), Webhook)

    def webhook(self, webhook_id: str) -> Webhook:
        return self._get(Webhook, _webhook(webhook_id))

    def webhooks(self) -> Iterator[Webhook]:
        return self._list(Webhook, "/v1/webhooks", {})

    def deliveries(
        self, webhook_id: str, *, state: DeliveryState | None = None, event_id: str | None = None
    ) -> Iterator[Delivery]:
        query = {"state": state, "event_id": event_id}
        return self._list(Delivery, f"{_webhook(webhook_id)}/deliveries", query)

    def _write_once(self, path: str, body: Mapping[str, object], method: str = "POST") -> Webhook:
        return convert(self._transport.write(method, path, body, None), Webhook)


def _webhook(webhook_id: str) -> str:
    return f"/v1/webhooks/{segment(webhook_id)}"
