"""Receiving request bodies, within a bound on each and on all of them together."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from bahi.domain.errors import Code, Fault, Refusal, invalid

MAX_BODY_BYTES = 8 * 2**20
_MAX_HELD_BYTES = 2 * MAX_BODY_BYTES  # Decoded, a body takes about ten times its size.
SMALL_BYTES = 16_384  # Bulk work never crowds out a body this small.
_MAX_DISCARDED_BYTES = 8 * MAX_BODY_BYTES
_UPLOAD_SECONDS = 30

Receive = Callable[[], Awaitable[dict[str, Any]]]


class SignedBody(NamedTuple):
    """An outsider's message, byte for byte, with the headers that hold its signature."""

    content: bytes
    headers: dict[str, str]


class Upload:
    """A body that its route reads as it comes, and bounds for itself."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._has_more = True

    async def chunks(self) -> AsyncIterator[bytes]:
        while self._has_more:
            self._has_more = False
            try:
                message = await asyncio.wait_for(self._receive(), _UPLOAD_SECONDS)
            except TimeoutError:
                raise invalid(f"no more of the body came for {_UPLOAD_SECONDS} seconds") from None
            if message["type"] != "http.request":
                raise invalid("the client hung up before the end of the body")
            self._has_more = message.get("more_body", False)
            yield message["body"]

    async def discard(self) -> None:
        """A client that is cut off mid-send never sees the answer."""
        size = 0
        with suppress(Refusal):
            async for chunk in self.chunks():
                if (size := size + len(chunk)) > _MAX_DISCARDED_BYTES:
                    return


class Bodies:
    def __init__(self) -> None:
        self._held_bytes = 0

    async def receive(self, receive: Receive, content_length: bytes | None) -> bytes:
        """The whole body, which counts against the bound until it is given to `release`."""
        message = await receive()
        body: bytes = message.get("body", b"")
        if len(body) <= SMALL_BYTES and content_length == b"%d" % len(body):
            return body
        chunks: list[bytes] = []
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                await self._receive_rest(receive, message, chunks)
        except TimeoutError:
            raise invalid(f"the body did not arrive within {_UPLOAD_SECONDS} seconds") from None
        finally:
            self._held_bytes -= sum(map(len, chunks))
        body = b"".join(chunks)
        self._held_bytes += len(body) if len(body) > SMALL_BYTES else 0
        return body

    def release(self, body: bytes) -> None:
        self._held_bytes -= len(body) if len(body) > SMALL_BYTES else 0

    async def _receive_rest(
        self, receive: Receive, message: dict[str, Any], chunks: list[bytes]
    ) -> None:
        size = 0
        wanted = True
        # An unwanted body is still read: a client that is cut off mid-send never sees the answer.
        while size <= _MAX_DISCARDED_BYTES:
            if message["type"] != "http.request":
                raise invalid("the client hung up before the end of the body")
            size += len(message["body"])
            if size > SMALL_BYTES and (size > MAX_BODY_BYTES or self._held_bytes > _MAX_HELD_BYTES):
                wanted = False
                self._held_bytes -= sum(map(len, chunks))
                chunks.clear()
            if wanted:
                chunks.append(message["body"])
                self._held_bytes += len(message["body"])
            if not message.get("more_body"):
                break
            message = await receive()
        if size > MAX_BODY_BYTES:
            raise Refusal(Code.TOO_LARGE, f"the body is larger than {MAX_BODY_BYTES} bytes")
        if not wanted:
            raise Fault(Code.OVERLOADED, "too many large requests are under way; nothing happened")
