"""A lease names the one server that does a job, for as long as it keeps renewing it.

A server can be paused just after it has looked, so a job's writes must still be safe to repeat.
"""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from datetime import timedelta

from bahi.domain.errors import Fault
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Pool

SQL = queries.load(__file__)

_TERM = timedelta(seconds=3)
_RENEW_SECONDS = 0.5

IN_FORCE: ContextVar["Lease"] = ContextVar("lease")  # The one under which a task last ran a job.


class Lease:
    """This server's claim to do one job."""

    def __init__(self, pool: Pool, job: str) -> None:
        self._pool = pool
        self._names = {
            "job": job,
            "holder": f"{socket.gethostname()}/{os.getpid()}/{secrets.token_hex(4)}",
        }
        self._held_until = 0.0
        self._renewed = asyncio.Event()

    @property
    def is_held(self) -> bool:
        """Whether this server holds the lease now."""
        return time.monotonic() < self._held_until

    async def run(self, job: Callable[[], Awaitable[None]]) -> None:
        """Wait until this server holds the lease, and then do the job."""
        while not self.is_held:
            self._renewed.clear()
            await self._renewed.wait()
        IN_FORCE.set(self)
        await job()

    async def keep(self) -> None:
        """Take the lease whenever it is free, renew it, and give it up when cancelled."""
        try:
            while True:
                asked_at = time.monotonic()
                with suppress(Fault):
                    if await self._ask("take"):
                        self._held_until = asked_at + _TERM.total_seconds()
                        self._renewed.set()
                await asyncio.sleep(_RENEW_SECONDS)
        finally:
            with suppress(Fault, TimeoutError):
                await asyncio.wait_for(self._ask("give_up"), 1)

    async def _ask(self, query: str) -> bool:
        return bool(await self._pool.query(SQL[query], term=_TERM, **self._names))
