"""Finds and closes the sockets that this process has accepted on a port.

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
    """An accepted socket. Its descriptor may since have been closed, and used for another."""

    descriptor: int
    inode: int
    port: int
    peer: Peer

    def bytes_delivered(self) -> int:
        """Return how much the caller has acknowledged, or 0 if that cannot be known."""
        if sys.platform == "linux":
            with suppress(OSError), self._borrowed() as borrowed:
                info = borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.size)
                return int(_BYTES_ACKED.unpack(info)[0])
        return 0

    def shut_down(self, how: int = socket.SHUT_RDWR) -> None:
        """Make the server see the connection end, so that it closes it and drops what is unsent."""
        with suppress(OSError), self._borrowed() as borrowed:
            borrowed.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            borrowed.shutdown(how)

    @contextmanager
    def _borrowed(self) -> Iterator[socket.socket]:
        with _duplicate_of(self.descriptor) as duplicate:
            if _caller_at(duplicate, self.port) != self.peer:
                raise ConnectionAbortedError("the socket has been closed")
            yield duplicate


class AcceptedSockets:
    """A finder of one port's accepted sockets, which remembers those that it has seen."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._seen: dict[tuple[int, int], Socket | None] = {}  # None: it is some other socket.

    def scan(self) -> dict[Peer, Socket]:
        """Return those that are open now. A socket that was seen before costs one system call."""
        known, self._seen = self._seen, {}
        for name in os.listdir(_DESCRIPTORS):  # noqa: PTH208 (A Path for each would double the cost.)
            with suppress(OSError):  # It has just been closed, or is not connected.
                status = os.fstat(int(name))
                if stat.S_ISSOCK(status.st_mode):
                    key = int(name), status.st_ino
                    is_known = status.st_ino and key in known  # On macOS every inode is 0.
                    self._seen[key] = known[key] if is_known else self._identify(*key)
        return {found.peer: found for found in self._seen.values() if found}

    def _identify(self, descriptor: int, inode: int) -> Socket | None:
        with _duplicate_of(descriptor) as duplicate:
            peer = _caller_at(duplicate, self._port)
        return Socket(descriptor, inode, self._port, peer) if peer else None


def _duplicate_of(descriptor: int) -> socket.socket:
    """Return a duplicate, which no other thread can close and replace while it is being used."""
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):  # Closing a file's would release its locks.
        raise ConnectionAbortedError("the socket has been closed")
    duplicate = os.dup(descriptor)
    try:
        return socket.socket(fileno=duplicate)
    except OSError:
        os.close(duplicate)
        raise


def _caller_at(found: socket.socket, port: int) -> Peer | None:
    """Return the peer of a socket, if it was accepted on that port."""
    is_tcp = found.family in (socket.AF_INET, socket.AF_INET6)
    return peer_of(*found.getpeername()[:2]) if is_tcp and found.getsockname()[1] == port else None
