"""Tracks callers' connections to one port, closes the idle ones, and makes room for new ones.

Granian bounds only the wait for HTTP/1 headers. It waits for ever for a first byte, on an idle
HTTP/2 connection and for a caller to read, and when it is full it accepts nobody. So it is allowed
more connections than are wanted, and a sweep closes the surplus.
"""

import asyncio
import resource
import socket
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from prometheus_client import Counter, Gauge

from bahi.api.http.sockets import AcceptedSockets, Peer, Socket
from bahi.domain.access.shares import STRANGERS, Holder
from bahi.telemetry.tasks import start_supervised

MIN_BYTES_PER_SECOND = 1024  # A caller that sends or reads more slowly counts as idle.

_STRANGERS_PART = 8  # When there are too many connections, strangers keep one in this many.
_SWEEP_SECONDS = 1
_CROWDED_SWEEP_SECONDS = 0.1

_OPEN = Gauge("bahi_connections", "Callers' open connections", ["protocol"])
_CLOSED = Counter("bahi_connections_closed", "Connections that the server closed", ["reason"])


def connection_limit(wanted: int, part_of_files: float) -> int:
    """Return how many connections to keep: fewer than wanted, if the process may open few files."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return wanted if files == resource.RLIM_INFINITY else min(wanted, int(files * part_of_files))


@dataclass(slots=True, eq=False)
class Connection:
    """One caller's connection, and what its requests are doing."""

    peer: Peer
    idle_since: float
    holder: Holder = STRANGERS  # Whose its latest request was.
    requests: int = 0  # That are under way.
    waiting: int = 0  # Those of them that wait for the caller, to begin a body or to read.
    socket: Socket | None = None  # None until a sweep has found it.
    delivered: int | None = None  # How many bytes the caller had when it was first seen idle.
    is_closing: bool = False
    on_close: set[Callable[[], None]] = field(default_factory=set)

    @property
    def is_idle(self) -> bool:
        """Return whether the server has nothing to do but wait for the caller."""
        return self.requests == self.waiting

    @property
    def weight(self) -> int:
        """Return how many connections this counts as: one for each request under way."""
        return max(self.requests, 1)

    def note_progress(self) -> None:
        """Restart the time for which the connection has been idle."""
        self.idle_since = time.monotonic()
        self.delivered = None

    def end_request(self) -> None:
        """Count one request as finished."""
        self.requests -= 1
        self.note_progress()


class Connections:
    """The open connections of one port."""

    def __init__(self, protocol: str, port: int, limit: int, idle_seconds: float) -> None:
        self._protocol = protocol
        self._sockets = AcceptedSockets(port)
        self._limit = limit
        self.idle_seconds = idle_seconds
        self._open: dict[Peer, Connection] = {}
        self._gauge = _OPEN.labels(protocol)

    def begin_request(self, peer: Peer) -> Connection:
        """Count a request as under way on its connection, until `end_request`."""
        connection = self._connection_of(peer)
        if not connection.requests:  # A proxy may send a stranger's request after a key's.
            connection.holder = STRANGERS
        connection.requests += 1
        return connection

    def abort(self, connection: Connection, how: int = socket.SHUT_RDWR) -> None:
        """End a connection in the middle of an answer."""
        if accepted := self._sockets.scan().get(connection.peer):
            accepted.shut_down(how)

    @asynccontextmanager
    async def swept(self) -> AsyncIterator[None]:
        """Keep closing idle and surplus connections while the block runs."""
        sweeping = start_supervised(f"connections:{self._protocol}", self._keep_sweeping)
        try:
            yield
        finally:
            sweeping.cancel()

    async def _keep_sweeping(self) -> None:
        while True:
            was_crowded = True
            with suppress(OSError):  # For now, the process has no descriptor to spare.
                was_crowded = self._sweep()
            usual = min(_SWEEP_SECONDS, self.idle_seconds / 4)
            await asyncio.sleep(_CROWDED_SWEEP_SECONDS if was_crowded else usual)

    def _sweep(self) -> bool:
        """Close the idle connections and the surplus. Return whether there was a surplus."""
        self._match_with(self._sockets.scan())
        self._gauge.set(len(self._open))
        now = time.monotonic()
        for connection in self._staying():
            if connection.is_idle and self._has_timed_out(connection, now):
                _close(connection, "idle")
        surplus = surplus_of(self._staying(), self._limit)
        for connection in surplus:
            _close(connection, "surplus")
        return bool(surplus)

    def _match_with(self, sockets: dict[Peer, Socket]) -> None:
        for peer, connection in list(self._open.items()):
            if peer not in sockets:
                del self._open[peer]
                for tell in connection.on_close:
                    tell()
        for peer, accepted in sockets.items():
            connection = self._connection_of(peer)
            if connection.socket not in (None, accepted):  # The caller has used its port again.
                connection.is_closing = False
                connection.note_progress()
            connection.socket = accepted

    def _connection_of(self, peer: Peer) -> Connection:
        if (connection := self._open.get(peer)) is None:
            connection = self._open[peer] = Connection(peer, time.monotonic())
        return connection

    def _staying(self) -> list[Connection]:
        return [connection for connection in self._open.values() if not connection.is_closing]

    def _has_timed_out(self, connection: Connection, now: float) -> bool:
        """Return whether it has idled too long. Reading an answer is not idling."""
        assert connection.socket
        idle_for = now - connection.idle_since
        if connection.delivered is None:
            if idle_for > self.idle_seconds / 10:  # Busy connections cost no system call.
                connection.delivered = connection.socket.bytes_delivered()
            return False
        if idle_for < self.idle_seconds:
            return False
        read = connection.socket.bytes_delivered() - connection.delivered
        if read < MIN_BYTES_PER_SECOND * self.idle_seconds:
            return True
        connection.note_progress()
        return False


def surplus_of(connections: list[Connection], limit: int) -> list[Connection]:
    """Choose the connections to close, so that the rest are within the limit.

    Strangers lose theirs first, down to their part of the limit, and then whichever key has the
    most. Each loses those that have waited longest, and a key its idle ones before any other.
    """
    excess = _weight_of(connections) - limit
    if excess <= 0:
        return []
    held: dict[Holder, list[Connection]] = defaultdict(list)
    for connection in sorted(connections, key=_claim_to_stay, reverse=True):
        held[connection.holder].append(connection)
    weights = {holder: _weight_of(own) for holder, own in held.items()}

    surplus = []
    while excess > 0:
        are_strangers_over = weights.get(STRANGERS, 0) > limit // _STRANGERS_PART
        holder = STRANGERS if are_strangers_over else max(weights, key=weights.__getitem__)
        surplus.append(connection := held[holder].pop())
        weights[holder] -= connection.weight
        excess -= connection.weight
    return surplus


def _claim_to_stay(connection: Connection) -> tuple[bool, float]:
    # A stranger's request gives it no claim, or stalled forms would outlast every new connection.
    is_working = not connection.is_idle and connection.holder != STRANGERS
    return is_working, connection.idle_since


def _weight_of(connections: Iterable[Connection]) -> int:
    return sum(connection.weight for connection in connections)


def _close(connection: Connection, reason: str) -> None:
    assert connection.socket
    connection.socket.shut_down()
    connection.is_closing = True
    _CLOSED.labels(reason).inc()
