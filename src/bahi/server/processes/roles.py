"""Runs a child in its role, from the supervisor's first word to its last."""

import asyncio
import os
import signal
import socket
from contextlib import AsyncExitStack

from prometheus_client import REGISTRY

from bahi.api.whole_server import WholeServer
from bahi.domain.clocks import Reading
from bahi.features.audit.signing_keys import EvidenceError
from bahi.ledger.access.api_keys import KeyNews, Keyring
from bahi.ledger.clock import CLOCK
from bahi.server import jobs, wiring
from bahi.server.listener import listening
from bahi.server.logs import configure_logs
from bahi.server.processes.link import Link
from bahi.server.processes.plan import Bulletin, Plan, Role, ledger_of, start_patiently
from bahi.server.processes.writers import serving_writers
from bahi.server.traces import start_tracing
from bahi.storage.locks import share_locks
from bahi.storage.postgres.connections import StartupError

_SUPERVISOR_SECONDS = 10


async def run_child(role: Role, index: int, supervisor: socket.socket) -> None:
    """Start when the supervisor says so, and work until it or a signal says to stop."""
    async with AsyncExitStack() as stack:
        child = _Child(role, index, supervisor, stack)
        if role != "writer":
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, child.stopping.set)
        orphaned = asyncio.create_task(child.supervisor.closed.wait())
        orphaned.add_done_callback(lambda _: child.stopping.set())
        await child.stopping.wait()


class _Child:
    def __init__(
        self, role: Role, index: int, supervisor: socket.socket, stack: AsyncExitStack
    ) -> None:
        self._role = role
        self._index = index
        self._stack = stack
        self._plan: Plan | None = None
        self._keyring: Keyring | None = None
        self._keys_heard: KeyNews = {}  # Since the last that the keyring has learnt.
        self.stopping = asyncio.Event()
        self.supervisor = Link(
            supervisor,
            "the server's supervisor",
            {
                "prepare": self._prepare,
                "start": self._start,
                "hear": self._hear,
                "metrics": lambda: list(REGISTRY.collect()),
                "stop": self.stopping.set,
            },
        )

    def _prepare(self, plan: Plan) -> None:
        self._plan = plan
        configure_logs(plan.settings.log_level)
        for descriptor in plan.descriptors:
            os.set_inheritable(descriptor, False)
        share_locks(plan.lock_file)

    def _hear(self, bulletin: Bulletin) -> KeyNews:
        """Take in a bulletin, and return what this process has found out about keys."""
        assert self._plan
        CLOCK.origin = bulletin.clock or CLOCK.origin
        self._plan.sites.gate.unchecked.intersection_update(bulletin.unchecked_shards)
        self._keys_heard |= bulletin.keys
        if self._keyring is None:
            return {}
        self._keyring.learn(self._keys_heard)
        self._keys_heard = {}
        return self._keyring.take_news()

    async def _start(self) -> None:
        try:
            if self._role != "writer":  # The spans of a write are made where it came from.
                start_tracing(self._stack)
            await start_patiently(self._stack, self._open)
        except (EvidenceError, OSError) as error:
            raise StartupError(str(error)) from None
        wiring.tune_collector()

    async def _open(self, stack: AsyncExitStack) -> None:
        assert self._plan
        plan, settings = self._plan, self._plan.settings
        ledger = await stack.enter_async_context(ledger_of(plan, self._role, self._index))
        self._keyring = ledger.last_known.keyring
        self._keyring.learn(self._keys_heard)
        if self._role == "writer":
            listener = socket.fromfd(
                plan.listeners[self._index][1], socket.AF_UNIX, socket.SOCK_DGRAM
            )
            await stack.enter_async_context(serving_writers(ledger, stack.enter_context(listener)))
            return
        whole = _ThroughSupervisor(self.supervisor)
        services = await wiring.open_services(
            stack, settings, ledger, plan.sites, self.stopping, whole
        )
        if self._role == "front":
            await stack.enter_async_context(listening(ledger, services, settings, plan.endpoints))
        else:
            publish = jobs.kafka_publisher(settings)
            jobs.start_background_work(stack, settings, ledger, plan.sites, services, publish)


class _ThroughSupervisor(WholeServer):
    def __init__(self, supervisor: Link) -> None:
        self._supervisor = supervisor

    async def metrics(self) -> bytes:
        text: bytes = await self._supervisor.ask("metrics", seconds=_SUPERVISOR_SECONDS)
        return text

    async def accept_clock(self, reading: Reading) -> None:
        await self._supervisor.ask("accept_clock", reading, seconds=_SUPERVISOR_SECONDS)
