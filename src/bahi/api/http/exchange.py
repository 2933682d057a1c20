"""Ties one HTTP request to its connection, to notice a caller that stalls or hangs up."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from bahi.api.http.connections import MIN_BYTES_PER_SECOND, Connections
from bahi.api.http.sockets import peer_of
from bahi.domain.access.shares import HOLDER, STRANGERS, Holder
from bahi.domain.errors import Refusal, invalid

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]

HUNG_UP = 499  # The status that is logged for a caller that left, as nginx has it.

_RESET_SECONDS = 1


class HungUp(Exception):
    """The caller's connection closed, so nobody waits for the answer."""


def too_slow(idle_seconds: float) -> Refusal:
    """Return the refusal of a body that has stalled."""
    return invalid(
        f"the body stopped for {idle_seconds:g} seconds, or came at under "
        f"{MIN_BYTES_PER_SECOND} bytes a second"
    )


class Exchange:
    """One request and its answer, counted on their connection."""

    __slots__ = ("_connection", "_connections", "_is_multiplexed", "_receive", "_send")

    def __init__(self, connections: Connections, scope: Any, receive: Receive, send: Send) -> None:
        self._connections = connections
        self._connection = connections.begin_request(peer_of(*scope["client"]))
        self._is_multiplexed = scope["http_version"] == "2"
        self._receive = receive
        self._send = send
        HOLDER.set(STRANGERS)

    def end(self) -> None:
        """Count the request as finished."""
        self._connection.end_request()

    def belongs_to(self, holder: Holder) -> None:
        """Count the connection, and all that this request takes, against that holder's shares."""
        self._connection.holder = holder
        HOLDER.set(holder)

    async def start_of_body(self) -> Message:
        """Wait for the first message of the body, or refuse a caller that stalls."""
        try:
            message: Message = await self._wait_for_caller(self._receive())
        except TimeoutError:
            raise too_slow(self._connections.idle_seconds) from None
        return message

    async def send_chunk(self, chunk: bytes) -> None:
        """Send a part of the answer. A caller that has stopped reading counts as having hung up."""
        message = {"type": "http.response.body", "body": chunk, "more_body": True}
        try:
            await self._wait_for_caller(self._send(message))
        except TimeoutError:
            raise HungUp from None

    async def _wait_for_caller(self, step: Awaitable[Any]) -> Any:
        """Count the connection as idle meanwhile, which spares a single post a timer."""
        self._connection.note_progress()
        self._connection.waiting += 1
        try:
            if not self._is_multiplexed:
                return await step
            # Other requests can keep an HTTP/2 connection from ever being idle.
            async with asyncio.timeout(self._connections.idle_seconds):
                return await step
        finally:
            self._connection.waiting -= 1

    @asynccontextmanager
    async def until_hang_up(self) -> AsyncIterator[None]:
        """Cancel the block and raise HungUp if the caller leaves. It must not read the body."""
        try:
            async with asyncio.timeout(None) as block:

                def cancel_block() -> None:
                    if not block.expired():
                        block.reschedule(0)

                async def watch() -> None:
                    await self._hang_up()
                    cancel_block()

                watching = asyncio.create_task(watch())
                # Granian tells only one of the requests on an HTTP/2 connection that it closed.
                self._connection.on_close.add(cancel_block)
                try:
                    yield
                finally:
                    self._connection.on_close.discard(cancel_block)
                    watching.cancel()
        except TimeoutError:
            if block.expired():
                raise HungUp from None
            raise

    async def cut_off(self) -> None:
        """Break the connection, so that the caller can tell that its answer is incomplete.

        Granian would end the answer in good order, even after an exception. The connection is
        reset if it can be, since to an HTTP/1.0 caller an orderly close means that all has come.
        """
        try:
            self._connections.abort(self._connection, socket.SHUT_RD)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._hang_up(), _RESET_SECONDS)
        finally:
            self._connections.abort(self._connection)

    async def _hang_up(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
