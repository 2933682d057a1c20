"""Receives request bodies, within bounds on their size, their pace and each caller's memory."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple

from bahi.api.http.connections import MIN_BYTES_PER_SECOND
from bahi.api.http.exchange import Message, Receive, too_slow
from bahi.domain.access.shares import HOLDER, STRANGERS, Shares
from bahi.domain.errors import Code, Fault, LedgerError, Refusal, invalid

SMALL_BYTES = 16_384  # A body this small is never refused for lack of memory.
_MAX_DISCARDED_BYTES = 64 * 2**20
_KEYS_BYTES = 16 * 2**20  # Decoded, a body takes about ten times its size.
_STRANGERS_BYTES = 8 * 2**20


class SignedBody(NamedTuple):
    """An outsider's message, byte for byte, with the headers that hold its signature."""

    content: bytes
    headers: dict[str, str]


def is_whole_and_small(start: Message, length: bytes) -> bool:
    """Tell whether a body's first message has all of it, as a single post's nearly always has."""
    size = len(start.get("body", b""))
    return size <= SMALL_BYTES and length == b"%d" % size and "body" in start


class Upload:
    """A request's body, as it comes. A route that takes one reads it, and bounds its size."""

    def __init__(
        self,
        receive: Receive,
        idle_seconds: float,
        length: bytes = b"",
        start: Message | None = None,
    ) -> None:
        self._start = start  # Its first message, if that has been received already.
        self.has_more = True
        self._receive = receive
        self._idle_seconds = idle_seconds
        self._patience = idle_seconds  # Waiting uses it up, and each byte earns some back.
        self._length = int(length) if length.isdigit() else None  # As the caller states it.
        self._wait: asyncio.Timeout | None = None  # While it waits for the caller.
        self._has_given_way = False

    async def next_chunk(self) -> bytes:
        """Wait for the next part of the body, or refuse a caller that is too slow."""
        self.has_more = False
        asked_at = time.monotonic()
        try:
            async with asyncio.timeout(self._patience) as self._wait:
                message = self._start or await self._receive()
        except TimeoutError:
            if not self._has_given_way:
                raise too_slow(self._idle_seconds) from None
        finally:
            self._wait = None
        if self._has_given_way:
            raise _no_memory()
        self._start = None
        if message["type"] != "http.request":
            raise invalid("the client hung up before the end of the body")
        chunk: bytes = message["body"]
        self.has_more = message.get("more_body", False)
        earned = len(chunk) / MIN_BYTES_PER_SECOND - (time.monotonic() - asked_at)
        self._patience = min(self._patience + earned, self._idle_seconds)
        return chunk

    async def chunks(self) -> AsyncIterator[bytes]:
        """Yield the rest of the body as it comes."""
        while self.has_more:
            yield await self.next_chunk()

    async def read(self, max_bytes: int, memory: "BodyMemory") -> bytes:
        """Return the whole body. It counts against that memory until it is released there."""
        _check_size(self._length or 0, max_bytes)
        chunks: list[bytes] = []
        size = 0
        try:
            while self.has_more:
                chunks.append(await self.next_chunk())
                size += len(chunks[-1])
                if size == self._length:
                    self.has_more = False  # Asking for the end would cost a turn of the loop.
                _check_size(size, max_bytes)
                if size > SMALL_BYTES:
                    memory.hold(self, size)
            return b"".join(chunks)
        finally:
            chunks.clear()  # A refusal's traceback would keep them while the rest is discarded.

    def give_way(self) -> bool:
        """Fail the request if it is waiting for its caller, and return whether it was."""
        if self._wait is None:
            return False
        if not self._wait.expired():
            self._wait.reschedule(0)
        self._has_given_way = True
        return True

    async def discard(self) -> None:
        """Read what is left, since a client that is cut off while it sends never sees an answer."""
        size = 0
        with suppress(LedgerError):
            while self.has_more and size <= _MAX_DISCARDED_BYTES:
                size += len(await self.next_chunk())


class BodyMemory:
    """The memory that large bodies take. Each key has a share of it.

    Callers without a key cannot be told apart, so their oldest body gives way to a newer one.
    """

    def __init__(self) -> None:
        self._shares = Shares(_KEYS_BYTES, "the memory for large requests")
        self._of_keys: dict[Upload, int] = {}
        self._of_strangers: dict[Upload, int] = {}  # Oldest first.

    def hold(self, body: Upload, size: int) -> None:
        """Count the current caller's body at the size that it has reached, or refuse it."""
        if (holder := HOLDER.get()) == STRANGERS:
            self._hold_for_a_stranger(body, size)
            return
        self.release(body)
        self._shares.check_room(holder, size)
        self._shares.add(holder, size)
        self._of_keys[body] = size

    def release(self, body: Upload) -> None:
        """Stop counting a body."""
        self._of_strangers.pop(body, None)
        self._shares.add(HOLDER.get(), -self._of_keys.pop(body, 0))

    def _hold_for_a_stranger(self, body: Upload, size: int) -> None:
        self._of_strangers[body] = size
        excess = sum(self._of_strangers.values()) - _STRANGERS_BYTES
        for other in list(self._of_strangers):
            if excess > 0 and other.give_way():
                excess -= self._of_strangers.pop(other)
        if excess > 0:
            raise _no_memory()


def _no_memory() -> Fault:
    return Fault(Code.OVERLOADED, "too many large requests are under way; nothing happened")


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise Refusal(Code.TOO_LARGE, f"the body is larger than {max_bytes} bytes")
