"""Defines what the supervisor tells its children, and opens the ledger by it."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Literal

import structlog

from bahi.domain.clocks import Origin
from bahi.domain.errors import Fault
from bahi.ledger import Ledger, Sites
from bahi.ledger.access.api_keys import KeyNews
from bahi.ledger.books import open_ledger
from bahi.ledger.setup.databases import Identity
from bahi.server.endpoints import Endpoints
from bahi.server.processes.writers import WriterClient
from bahi.server.settings import Settings, vault_of

Role = Literal["front", "writer", "background"]

_SMALL_POOL = 2  # Of every process but the one for background work.
_WAIT_SECONDS = 2

log = structlog.get_logger()


@dataclass(frozen=True)
class Plan:
    """All that a process needs to take its part. Its descriptors are inherited."""

    settings: Settings
    sites: Sites
    identity: Identity
    endpoints: Endpoints
    listeners: tuple[tuple[int, int], ...]  # Each writer's: where others send, and where it reads.
    lock_file: int

    @property
    def descriptors(self) -> list[int]:
        """Return the descriptors that every child inherits."""
        return [self.lock_file, *(end for listener in self.listeners for end in listener)]

    def writer_of(self, shard: int) -> int:
        """Return the index of the process that writes to a shard."""
        return shard % len(self.listeners)


@dataclass(frozen=True)
class Bulletin:
    """What must be the same in every process. The supervisor sends it out each second."""

    clock: Origin | None  # So that no process forgets a jump of the clock by starting again.
    unchecked_shards: frozenset[str]
    keys: KeyNews  # So that every front knows a key while the database is away.


@asynccontextmanager
async def ledger_of(plan: Plan, role: Role | None, index: int = 0) -> AsyncIterator[Ledger]:
    """Open the ledger for a child or the supervisor. A writer runs only its own shards' writers."""
    async with AsyncExitStack() as stack:
        listeners = [
            stack.enter_context(socket.fromfd(sending, socket.AF_UNIX, socket.SOCK_DGRAM))
            for sending, _ in plan.listeners
        ]

        def remote_writer(number: int, name: str) -> WriterClient | None:
            if role == "writer" and plan.writer_of(number) == index:
                return None
            return WriterClient(listeners[plan.writer_of(number)], number, name)

        options = replace(
            plan.settings.options,
            vault=vault_of(plan.settings),
            remote_writer=remote_writer,
            largest_pool=None if role == "background" else _SMALL_POOL,
        )
        yield await stack.enter_async_context(open_ledger(plan.sites, plan.identity, options))


async def start_patiently(
    stack: AsyncExitStack, start: Callable[[AsyncExitStack], Awaitable[None]]
) -> None:
    """Call `start` until the database lets it succeed, and keep what it opens in `stack`."""
    while True:
        try:
            async with AsyncExitStack() as attempt:
                await start(attempt)
                await stack.enter_async_context(attempt.pop_all())
                return
        except Fault as fault:
            log.warning("waiting_for_database", cause=fault.detail)
            await asyncio.sleep(_WAIT_SECONDS)
