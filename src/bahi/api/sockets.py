"""The sockets that this process has accepted on a port.

Granian and gRPC accept them in native code, and neither lets Python list or close them. They are
still this process's file descriptors, so they are found there.
"""

import os
import socket
import stat
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

Peer = tuple[str, str]  # A caller's address and port.

_DESCRIPTORS = "/proc/self/fd" if sys.platform == "linux" else "/dev/fd"
_BYTES_ACKED = struct.Struct("=120xQ")  # The field tcpi_bytes_acked of Linux's struct tcp_info.
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def peer_of(host: str, port: int | str) -> Peer:
    """Name a caller in one way, whether or not its IPv4 address is mapped into IPv6."""
    return host.removeprefix("::ffff:"), str(port)


class Socket(NamedTuple):
    descriptor: int
    inode: int

    def bytes_delivered(self) -> int:
        """Return how much the caller has acknowledged, or 0 if that cannot be known."""
        if sys.platform == "linux":
            with suppress(OSError), self.borrowed() as borrowed:
                info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.size)
                return int(_BYTES_ACKED.unpack(info)[0])
        return 0

    def shut_down(self, how: int = socket.SHUT_RDWR) -> None:
        """Make the server see the connection end, so that it closes it and drops what is unsent."""
        with suppress(OSError), self.borrowed() as borrowed:
            borrowed.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            borrowed.shutdown(how)

    @contextmanager
    def borrowed(self) -> Iterator[socket.socket]:
        """Yield a duplicate, since another thread can close the descriptor and reuse its number."""
        self._check_is_at(self.descriptor)  # Closing a file's duplicate would release its locks.
        duplicate = os.dup(self.descriptor)
        try:
            self._check_is_at(duplicate)
            borrowed = socket.socket(fileno=duplicate)
        except OSError:
            os.close(duplicate)
            raise
        with borrowed:
            yield borrowed

    def _check_is_at(self, descriptor: int) -> None:
        if _socket_at(descriptor) != (descriptor, self.inode):
            raise ConnectionAbortedError("the socket has been closed")


class AcceptedSockets:
    def __init__(self, port: int) -> None:
        self._port = port
        self._peers: dict[Socket, Peer | None] = {}  # None: it is some other socket.

    def scan(self) -> dict[Peer, Socket]:
        """Return those that are open now. A socket that was seen before costs one system call."""
        known, self._peers = self._peers, {}
        for name in os.listdir(_DESCRIPTORS):  # noqa: PTH208 (A Path for each would double the cost.)
            with suppress(OSError):  # It has just been closed, or is not connected.
                if found := _socket_at(int(name)):
                    self._peers[found] = known[found] if found in known else self._peer_at(found)
        return {peer: found for found, peer in self._peers.items() if peer}

    def _peer_at(self, found: Socket) -> Peer | None:
        with found.borrowed() as borrowed:
            is_tcp = borrowed.family in (socket.AF_INET, socket.AF_INET6)
            if not is_tcp or borrowed.getsockname()[1] != self._port:
                return None
            return peer_of(*borrowed.getpeername()[:2])


def _socket_at(descriptor: int) -> Socket | None:
    status = os.fstat(descriptor)
    return Socket(descriptor, status.st_ino) if stat.S_ISSOCK(status.st_mode) else None
