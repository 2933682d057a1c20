"""Carries calls between two of a server's processes, over a pair of sockets that only they have.

Whatever one turn of the event loop has to say goes in one frame, so a batch of answers costs one
pickle and one system call. Each side begins with an empty frame, and sends nothing more until it
has the other's. A call that was never sent is therefore known to have had no effect.
"""

import asyncio
import copyreg
import inspect
import pickle
import socket
import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal, cast

import structlog

from bahi.domain.access.four_eyes import AwaitingApproval
from bahi.domain.effects import ADVICE
from bahi.domain.errors import Code, Fault, LedgerError
from bahi.storage.postgres.connections import StartupError

# Each returns a value, or something to await for one.
Handlers = Mapping[str, Callable[..., object]]

_Kind = Literal["call", "cancel", "result", "error", "notice"]
_Message = tuple[_Kind, int, Any]  # The number pairs a call with its answer.

_LENGTH = struct.Struct("=Q")

log = structlog.get_logger()

# Pickle would make this exception from its code and its detail, as it does the others.
copyreg.pickle(AwaitingApproval, lambda waiting: (AwaitingApproval, (waiting.proposal,)))


class Link(asyncio.Protocol):
    """One end of a connection, on which each side can call the other's handlers."""

    def __init__(self, connection: socket.socket, peer: str, handlers: Handlers) -> None:
        self.is_open = False  # The peer has spoken.
        self.closed = asyncio.Event()
        self._peer = peer  # For messages.
        self._handlers = handlers
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._received = bytearray()
        self._unsent: list[_Message] = []
        self._last_call = self._last_sent = 0
        self._waiting: dict[int, asyncio.Future[Any]] = {}  # Our calls.
        self._working: dict[int, asyncio.Future[Any]] = {}  # The peer's.
        self._connecting = asyncio.create_task(
            self._loop.create_unix_connection(lambda: self, sock=connection)
        )

    def call(self, name: str, *arguments: object) -> asyncio.Future[Any]:
        """Call one of the peer's handlers. Calls arrive in order, and can be cancelled."""
        answer = self._loop.create_future()
        if self.closed.is_set():
            answer.set_exception(self._unavailable())
            return answer
        self._last_call += 1
        self._waiting[self._last_call] = answer
        answer.add_done_callback(partial(self._pass_on_cancellation, self._last_call))
        self._send("call", self._last_call, (name, arguments))
        return answer

    async def ask(self, name: str, *arguments: object, seconds: float | None = None) -> Any:
        """Make a call that writes nothing, so that the lack of an answer is only `unavailable`."""
        try:
            async with asyncio.timeout(seconds):
                return await self.call(name, *arguments)
        except TimeoutError:
            raise self._unavailable() from None
        except Fault as fault:
            raise self._unavailable() if fault.code is Code.OUTCOME_UNKNOWN else fault from None

    def tell(self, name: str, *arguments: object) -> None:
        """Call one of the peer's handlers, and expect no answer."""
        self._send("notice", 0, (name, arguments))

    def close(self) -> None:
        """End the connection, fail our calls, and cancel the peer's."""
        self.closed.set()
        if self._transport:
            self._transport.abort()
        for work in self._working.values():
            work.cancel()
        for number, answer in self._waiting.items():
            if not answer.done():
                was_sent = number <= self._last_sent
                answer.set_exception(self._outcome_unknown() if was_sent else self._unavailable())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        """Greet the peer."""
        self._transport = cast(asyncio.Transport, transport)
        if self.closed.is_set():
            self._transport.abort()
        else:
            self._write([])

    def connection_lost(self, error: Exception | None) -> None:
        """Close the link, since the peer has gone."""
        self.close()

    def data_received(self, data: bytes) -> None:
        """Act on each frame that is now whole."""
        received = self._received
        received += data
        while len(received) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(received)[0]
            if len(received) < end:
                return
            messages = pickle.loads(received[_LENGTH.size : end])
            del received[:end]
            if not self.is_open:
                self.is_open = True
                self._flush()
            for message in messages:
                self._take(*message)

    def _take(self, kind: _Kind, number: int, body: Any) -> None:
        if kind == "call":
            self._handle(number, *body)
        elif kind == "notice":
            name, arguments = body
            self._handlers[name](*arguments)
        elif kind == "cancel":
            if work := self._working.get(number):
                work.cancel()
        elif (answer := self._waiting.get(number)) and not answer.done():
            if kind == "result":
                answer.set_result(body)
            else:
                answer.set_exception(body)

    def _handle(self, number: int, name: str, arguments: tuple[object, ...]) -> None:
        try:
            result = self._handlers[name](*arguments)
        except Exception as error:
            self._send_error(number, error)
            return
        if isinstance(result, asyncio.Future) or inspect.iscoroutine(result):
            work = self._working[number] = asyncio.ensure_future(result)
            work.add_done_callback(partial(self._answer, number))
        else:
            self._send("result", number, result)

    def _answer(self, number: int, work: asyncio.Future[Any]) -> None:
        del self._working[number]
        if work.cancelled():
            self._send_error(number, self._outcome_unknown())
        elif error := work.exception():
            self._send_error(number, error)
        else:
            self._send("result", number, work.result())

    def _send_error(self, number: int, error: BaseException) -> None:
        if not isinstance(error, LedgerError | StartupError):
            log.error("call_failed", caller=self._peer, exc_info=error)
            error = Fault(
                Code.INTERNAL_ERROR, "the server failed, and logged why; nothing happened"
            )
        self._send("error", number, error)

    def _pass_on_cancellation(self, number: int, answer: asyncio.Future[Any]) -> None:
        del self._waiting[number]
        if answer.cancelled():
            self._send("cancel", number, None)

    def _send(self, kind: _Kind, number: int, body: object) -> None:
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent.append((kind, number, body))

    def _flush(self) -> None:
        if self.closed.is_set():
            self._unsent.clear()
        elif self.is_open and self._unsent:
            messages, self._unsent = self._unsent, []
            self._last_sent = self._last_call
            try:
                self._write(messages)
            except Exception:  # Those who wait for these messages must not wait for ever.
                log.exception("link_failed", peer=self._peer)
                self.close()

    def _write(self, messages: list[_Message]) -> None:
        assert self._transport
        frame = pickle.dumps(messages, pickle.HIGHEST_PROTOCOL)
        self._transport.write(_LENGTH.pack(len(frame)) + frame)

    def _unavailable(self) -> Fault:
        return Fault(Code.UNAVAILABLE, f"{self._peer} does not answer; nothing happened")

    def _outcome_unknown(self) -> Fault:
        return Fault(Code.OUTCOME_UNKNOWN, f"a process of the server was interrupted; {ADVICE}")
