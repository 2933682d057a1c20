"""Calls to a provider or a bank: a time-out, a few tries with jitter, and a circuit breaker."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar
from urllib.parse import urlsplit

import tenacity

from bahi.telemetry import metrics, tracing

Answer = TypeVar("Answer")

_TRIES = 3
_FAILURES_TO_OPEN = 10  # Calls in a row, each with all its tries.
_OPEN_SECONDS = 2


class NoAnswer(Exception):
    """The other side may have acted, or not. A clear refusal is an answer, and never this."""

    def __init__(self, cause: str, *, retry: bool = True) -> None:
        super().__init__(cause)
        self.retry = retry  # False: to send the same again at once can tell no more.


def check_private(url: str, variable: str) -> None:
    """Refuse a URL that would carry a secret, or a customer's affairs, in the clear."""
    parts = urlsplit(url)
    if parts.scheme != "https" and parts.hostname not in ("127.0.0.1", "::1", "localhost"):
        raise NoAnswer(f"{variable} must start with https://, unless it is on loopback")


class Circuit:
    """A circuit breaker for one party. While it is open, one call in two seconds gets through."""

    def __init__(self, party: str, timeout_s: float = 10) -> None:
        self._party = party
        self._timeout_s = timeout_s
        self._failures = 0
        self._next_probe_at = 0.0
        metrics.CIRCUIT_OPEN.labels(party).set_function(lambda: self.is_open)

    @property
    def is_open(self) -> bool:
        """Whether so many calls in a row have failed that the next ones must wait."""
        return self._failures >= _FAILURES_TO_OPEN

    async def call(self, send: Callable[[], Awaitable[Answer]], *, tries: int = _TRIES) -> Answer:
        """Call `send`, again while it raises NoAnswer. With retries it must be safe to repeat."""
        if self.is_open:
            if time.monotonic() < self._next_probe_at:
                raise NoAnswer(f"{self._party} is failing, so calls to it wait")
            self._next_probe_at = time.monotonic() + _OPEN_SECONDS
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(
                lambda error: isinstance(error, NoAnswer) and error.retry
            ),
            wait=tenacity.wait_random_exponential(multiplier=0.1, max=2),
            stop=tenacity.stop_after_attempt(tries),
            reraise=True,
        )
        try:
            answer: Answer = await retrying(self._in_time, send)
        except NoAnswer:
            self._failures += 1
            self._next_probe_at = time.monotonic() + _OPEN_SECONDS
            metrics.OUTSIDE_CALLS.labels(self._party, "unanswered").inc()
            raise
        self._failures = 0
        metrics.OUTSIDE_CALLS.labels(self._party, "answered").inc()
        return answer

    async def _in_time(self, send: Callable[[], Awaitable[Answer]]) -> Answer:
        try:
            with tracing.span(f"call {self._party}", {}, "CLIENT"):
                async with asyncio.timeout(self._timeout_s):
                    return await send()
        except TimeoutError:
            raise NoAnswer(f"{self._party} did not answer in {self._timeout_s:g} s") from None
