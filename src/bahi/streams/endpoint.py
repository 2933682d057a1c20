"""One signed request to a webhook's endpoint, as the Standard Webhooks specification has it."""

import asyncio
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta
from functools import cache

import httpx
import standardwebhooks
from msgspec import Struct

from bahi import __version__
from bahi.domain.errors import Refusal
from bahi.storage.connections import describe
from bahi.streams import targets
from bahi.streams.webhooks import Attempt, Webhook

_ANSWER_SECONDS = 15
_CONNECT_SECONDS = 5
_BODY_SECONDS = 1
_MAX_BODY_BYTES = 65_536
_MAX_RETRY_AFTER_SECONDS = 3600
_MAX_ERROR_CHARACTERS = 200


class Outcome(Struct, frozen=True):
    attempt: Attempt
    retry_after: timedelta

    @property
    def is_delivered(self) -> bool:
        return httpx.codes.is_success(self.attempt.status or 0)


class Endpoint:
    def __init__(self, webhook: Webhook, *, allow_private: bool) -> None:
        self._webhook = webhook
        self._url = httpx.URL(webhook.url)
        self._allow_private = allow_private
        # A bare transport follows no redirect, keeps no cookie and asks no proxy.
        self._transport = httpx.AsyncHTTPTransport(verify=_tls(), trust_env=False)
        # A look-up cannot be cancelled. One that hangs must not take a thread that others need.
        self._resolver = ThreadPoolExecutor(1)
        self._lookup: asyncio.Future[list[str]] | None = None

    async def aclose(self) -> None:
        self._resolver.shutdown(wait=False, cancel_futures=True)
        await self._transport.aclose()

    async def send(self, event_id: str, body: bytes) -> Outcome:
        started_at, started = datetime.now(UTC), time.monotonic()
        status, error, retry_after = None, None, timedelta()
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                response = await self._post(self._headers(event_id, body, started_at), body)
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
        signatures = [standardwebhooks.Webhook(it).sign(event_id, now, body) for it in secrets]
        return {
            "host": self._url.netloc.decode(),
            "user-agent": f"Bahi/{__version__}",
            "content-type": "application/json",
            "webhook-id": event_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(signatures),
        }

    async def _post(self, headers: dict[str, str], body: bytes) -> httpx.Response:
        """To an address that was checked, and not to the name, which may have moved since."""

        async def post_to(address: str) -> httpx.Response:
            request = httpx.Request(
                "POST",
                self._url.copy_with(host=address),
                headers=headers,
                content=body,
                extensions={
                    "sni_hostname": self._url.raw_host.decode(),  # The certificate must name it.
                    "timeout": {"connect": _CONNECT_SECONDS},
                },
            )
            return await self._transport.handle_async_request(request)

        *others, last = await self._checked_addresses()
        for address in others:
            with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                return await post_to(address)
        return await post_to(last)

    async def _checked_addresses(self) -> list[str]:
        if self._lookup is None or self._lookup.done():  # Requests that go together share one.
            looking = self._resolver.submit(targets.addresses_of, self._url.raw_host)
            self._lookup = asyncio.wrap_future(looking)
        addresses = await asyncio.shield(self._lookup)
        if not self._allow_private:
            targets.check_addresses(addresses)
        return addresses


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _retry_after(response: httpx.Response) -> timedelta:
    with suppress(KeyError, ValueError):
        seconds = int(response.headers["retry-after"])
        return timedelta(seconds=min(max(seconds, 0), _MAX_RETRY_AFTER_SECONDS))
    return timedelta()


async def _discard_body(response: httpx.Response) -> None:
    """Only the status counts. A short body is read so that the connection can be used again."""
    with suppress(OSError, httpx.HTTPError):
        async with aclosing(response), asyncio.timeout(_BODY_SECONDS):
            async for _ in response.aiter_raw():
                if response.num_bytes_downloaded > _MAX_BODY_BYTES:
                    break
