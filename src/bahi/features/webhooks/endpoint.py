"""Sends signed requests to a webhook's endpoint, as the Standard Webhooks specification says."""

import asyncio
import time
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta

import httpx
import standardwebhooks
from msgspec import Struct

from bahi.domain.errors import Refusal
from bahi.features.webhooks.url_guard import Target
from bahi.features.webhooks.webhooks import Attempt, Webhook
from bahi.storage.postgres.connections import describe

_ANSWER_SECONDS = 15
_BODY_SECONDS = 1
_MAX_BODY_BYTES = 65_536
_MAX_RETRY_AFTER_SECONDS = 3600
_MAX_ERROR_CHARACTERS = 200


class Outcome(Struct, frozen=True):
    """An attempt, with the pause that the endpoint asked for."""

    attempt: Attempt
    retry_after: timedelta

    @property
    def is_delivered(self) -> bool:
        """Return whether the endpoint answered with success."""
        return httpx.codes.is_success(self.attempt.status or 0)


class Endpoint:
    """The connections to one webhook's URL."""

    def __init__(self, webhook: Webhook, *, allow_private: bool) -> None:
        self._webhook = webhook
        self._target = Target(webhook.url, allow_private=allow_private)

    async def aclose(self) -> None:
        """Close the connections."""
        await self._target.aclose()

    async def send(self, event_id: str, body: bytes) -> Outcome:
        """Post one event, and return the outcome. A failure is an outcome, and is not raised."""
        started_at, started = datetime.now(UTC), time.monotonic()
        status, error, retry_after = None, None, timedelta()
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                response = await self._target.post(self._headers(event_id, body, started_at), body)
            status, retry_after = response.status_code, _retry_after(response)
            await _discard_body(response)
        except Refusal as refusal:
            error = refusal.detail
        except (OSError, httpx.HTTPError) as failure:
            error = describe(failure)[:_MAX_ERROR_CHARACTERS]
        milliseconds = round((time.monotonic() - started) * 1000)
        return Outcome(Attempt(started_at, milliseconds, status, error), retry_after)

    def _headers(self, event_id: str, body: bytes, now: datetime) -> dict[str, str]:
        webhook = self._webhook
        secrets = [webhook.secret]
        if webhook.old_secret and now < (webhook.old_secret_until or now):
            secrets.append(webhook.old_secret)
        signatures = [
            standardwebhooks.Webhook(secret).sign(event_id, now, body) for secret in secrets
        ]
        return {
            "webhook-id": event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signatures),
        }


def _retry_after(response: httpx.Response) -> timedelta:
    with suppress(KeyError, ValueError):
        seconds = int(response.headers["retry-after"])
        return timedelta(seconds=min(max(seconds, 0), _MAX_RETRY_AFTER_SECONDS))
    return timedelta()


async def _discard_body(response: httpx.Response) -> None:
    """Read and drop a short body, so that the connection can be used again."""
    with suppress(OSError, httpx.HTTPError):
        async with aclosing(response), asyncio.timeout(_BODY_SECONDS):
            async for _ in response.aiter_raw():
                if response.num_bytes_downloaded > _MAX_BODY_BYTES:
                    break
