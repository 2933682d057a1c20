"""Locks for work that a server does one at a time, however many processes it has."""

import asyncio
import fcntl
import zlib
from typing import Literal

_POLL_SECONDS = 0.01

_shared_file: int | None = None  # None: the server is one process.


def share_locks(descriptor: int) -> None:
    """Make every lock hold against the other processes that have this file."""
    global _shared_file
    _shared_file = descriptor


class ServerLock(asyncio.Lock):
    """A lock that also excludes the server's other processes. One that dies gives it up."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._byte = zlib.crc32(name.encode())  # Of the shared file.

    async def acquire(self) -> Literal[True]:
        """Wait for this process's turn, and then for the server's."""
        await super().acquire()
        try:
            while not self._set(fcntl.LOCK_EX | fcntl.LOCK_NB):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)
        except BaseException:
            super().release()
            raise
        return True

    def release(self) -> None:
        """Give the lock up."""
        self._set(fcntl.LOCK_UN)
        super().release()

    def _set(self, operation: int) -> bool:
        try:
            if _shared_file is not None:
                fcntl.lockf(_shared_file, operation, 1, self._byte)
        except BlockingIOError:
            return False
        return True
