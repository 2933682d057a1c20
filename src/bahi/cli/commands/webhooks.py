"""The `bahi webhooks` commands."""

from datetime import UTC, datetime
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.options import MaxRows, Prefix, Types
from bahi.cli.remote import REMOTE, Remote
from bahi.client.webhooks import Delivery, DeliveryState, Webhook, WebhookChanges

webhooks = App(name="webhooks", help="Send events to URLs, signed.")


@webhooks.command
def add(
    endpoint: str,
    /,
    *,
    type: Types = None,
    prefix: Prefix = None,
    start: Annotated[str, Parameter(name="--from", help="`now`, a date or a time.")] = "now",
    paused: bool = False,
    remote: Remote = REMOTE,
) -> None:
    """Send events to a URL, and show the secret that signs them this once."""
    client = remote.client
    added = client.add_webhook(
        endpoint, types=type or (), prefix=prefix, start=start, paused=paused
    )
    _show(remote, added)


@webhooks.command
def show(webhook_id: str, /, *, remote: Remote = REMOTE) -> None:
    """Show a webhook."""
    _show(remote, remote.client.webhook(webhook_id))


@webhooks.command(name="list")
def list_webhooks(*, remote: Remote = REMOTE) -> None:
    """List webhooks."""
    output.show_list(
        remote,
        remote.client.webhooks(),
        {
            "Webhook": lambda webhook: webhook.id,
            "Endpoint": lambda webhook: webhook.url,
            "Events": _events,
            "Status": _status,
            "Pending": lambda webhook: webhook.pending,
        },
    )


@webhooks.command
def change(
    webhook_id: str,
    /,
    *,
    endpoint: str | None = None,
    type: Types = None,
    prefix: Prefix = None,
    all_events: Annotated[bool, Parameter(help="Drop the filters that are not given.")] = False,
    remote: Remote = REMOTE,
) -> None:
    """Change a webhook's URL or filters."""
    changes: WebhookChanges = {}
    if endpoint is not None:
        changes["url"] = endpoint
    if type or all_events:
        changes["types"] = type or ()
    if prefix is not None or all_events:
        changes["prefix"] = prefix
    if not changes:
        raise UsageError("give --endpoint, --type, --prefix or --all-events")
    _show(remote, remote.client.change_webhook(webhook_id, **changes))


@webhooks.command
def pause(webhook_id: str, /, *, remote: Remote = REMOTE) -> None:
    """Stop sending a webhook's events. None is lost meanwhile."""
    _show(remote, remote.client.change_webhook(webhook_id, paused=True))


@webhooks.command
def resume(webhook_id: str, /, *, remote: Remote = REMOTE) -> None:
    """Send a webhook's events again, from where it was paused."""
    _show(remote, remote.client.change_webhook(webhook_id, paused=False))


@webhooks.command
def rotate(webhook_id: str, /, *, overlap_hours: int = 24, remote: Remote = REMOTE) -> None:
    """Give a webhook a new secret. The old one signs too, for --overlap-hours."""
    _show(remote, remote.client.rotate_webhook_secret(webhook_id, overlap_hours=overlap_hours))


@webhooks.command
def replay(
    webhook_id: str,
    /,
    *,
    event: Annotated[str | None, Parameter(help="Only this one, from the log.")] = None,
    start: Annotated[
        str | None, Parameter(name="--from", help="All since this date or time.")
    ] = None,
    remote: Remote = REMOTE,
) -> None:
    """Send events again: by default, those that are pending or have failed."""
    _show(remote, remote.client.replay_webhook(webhook_id, event_id=event, start=start))


@webhooks.command
def log(
    webhook_id: str,
    /,
    *,
    state: DeliveryState | None = None,
    event: str | None = None,
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
) -> None:
    """List a webhook's deliveries, newest first. --json has each attempt."""
    output.show_list(
        remote,
        output.first(remote.client.deliveries(webhook_id, state=state, event_id=event), limit),
        {
            "Event": lambda delivery: delivery.event_id,
            "Type": lambda delivery: delivery.type,
            "Queued": lambda delivery: remote.time(delivery.queued_at),
            "State": lambda delivery: delivery.state,
            "Next attempt": lambda delivery: remote.time(delivery.next_attempt_at),
            "Last answer": _last_answer,
        },
    )


@webhooks.command
def delete(webhook_id: str, /, *, remote: Remote = REMOTE) -> None:
    """Delete a webhook, with its queue and its log."""
    deleted = remote.client.delete_webhook(webhook_id)
    output.show_fields(remote, deleted, {"Deleted": deleted.id})


def _show(remote: Remote, webhook: Webhook) -> None:
    until = webhook.old_secret_expires_at
    fields = {
        "Webhook": webhook.id,
        "Endpoint": webhook.url,
        "Events": _events(webhook),
        "Status": _status(webhook),
        "Pending": webhook.pending,
        "Secret": webhook.secret,
        "Old secret": until and until > datetime.now(UTC) and f"signs until {remote.time(until)}",
    }
    output.show_fields(remote, webhook, fields)


def _events(webhook: Webhook) -> str:
    return (" ".join(webhook.types) or "all") + (
        f", under {webhook.prefix}" if webhook.prefix else ""
    )


def _status(webhook: Webhook) -> str:
    return f"paused: {webhook.pause_reason}" if webhook.paused else "active"


def _last_answer(delivery: Delivery) -> object:
    last = delivery.attempts[-1] if delivery.attempts else None
    return last and (last.status or last.error)
