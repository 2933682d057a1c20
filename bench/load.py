"""A load generator that costs as little as it can, since it shares the machine with the server.

Requests are made before the clock starts, and answers are read after it stops.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import cast

import uvloop

_MOST_SECONDS = 900


@dataclass
class Outcome:
    """Each list is in the order of the requests. Status 0 means that a request was not sent."""

    statuses: list[int]
    bodies: list[bytes]
    latencies_s: list[float]
    elapsed_s: float = 0

    @property
    def rate(self) -> float:
        return self.statuses.count(200) / self.elapsed_s

    def percentile_ms(self, percent: int) -> float:
        ordered = sorted(self.latencies_s)
        return 1000 * ordered[len(ordered) * percent // 100]


@dataclass
class Stream:
    """With a `rate`, requests fall due on a schedule, and latency counts from then, even if no
    connection was free. Without one, each connection sends its next when it has its answer."""

    requests: Sequence[bytes]
    connections: int
    rate: float | None = None
    outcome: Outcome = field(init=False)


def run(port: int, stream: Stream, beside: Stream | None = None) -> Outcome:
    """Send all of `stream`. Meanwhile, send as much of `beside` as there is time for."""

    async def both() -> None:
        main = await _Driver.connected(port, stream)
        other = await _Driver.connected(port, beside) if beside else None
        async with asyncio.timeout(_MOST_SECONDS), asyncio.TaskGroup() as tasks:
            if other:
                tasks.create_task(other.drive())
            await main.drive()
            if other:
                other.stop()

    uvloop.run(both())
    return stream.outcome


class _Connection(asyncio.Protocol):
    def __init__(self, answered: Callable[["_Connection", int, bytes], None]) -> None:
        self._answered = answered
        self._received = b""
        self.index = 0
        self.due = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        data = self._received + data
        head, blank_line, body = data.partition(b"\r\n\r\n")
        if blank_line and len(body) == int(head.partition(b"content-length: ")[2].split(b"\r")[0]):
            self._received = b""
            self._answered(self, int(head[9:12]), body)
        else:
            self._received = data


class _Driver:
    def __init__(self, stream: Stream) -> None:
        count = len(stream.requests)
        self._stream = stream
        self._outcome = stream.outcome = Outcome([0] * count, [b""] * count, [0.0] * count)
        self._idle: deque[_Connection] = deque()
        self._sent = 0
        self._due = 0  # How many requests may have been sent by now.
        self._last = count
        self._started = 0.0
        self._done = asyncio.Event()

    @classmethod
    async def connected(cls, port: int, stream: Stream) -> "_Driver":
        driver = cls(stream)
        for _ in range(stream.connections):
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: _Connection(driver._answered), "127.0.0.1", port
            )
            driver._idle.append(connection)
        return driver

    async def drive(self) -> None:
        self._started = time.perf_counter()
        rate = self._stream.rate
        while rate and self._due < self._last:
            self._due = min(int((time.perf_counter() - self._started) * rate) + 1, self._last)
            self._send_due()
            await asyncio.sleep(0.001)
        self._due = self._last
        self._send_due()
        await self._done.wait()
        self._outcome.elapsed_s = time.perf_counter() - self._started
        for connection in self._idle:
            connection.transport.close()

    def stop(self) -> None:
        self._due = self._last = self._sent

    def _send_due(self) -> None:
        rate = self._stream.rate
        while self._idle and self._sent < self._due:
            connection = self._idle.pop()
            connection.index = self._sent
            connection.due = self._started + self._sent / rate if rate else time.perf_counter()
            connection.transport.write(self._stream.requests[self._sent])
            self._sent += 1
        if self._sent == self._last and len(self._idle) == self._stream.connections:
            self._done.set()

    def _answered(self, connection: _Connection, status: int, body: bytes) -> None:
        self._outcome.latencies_s[connection.index] = time.perf_counter() - connection.due
        self._outcome.statuses[connection.index] = status
        self._outcome.bodies[connection.index] = body
        self._idle.append(connection)
        self._send_due()
