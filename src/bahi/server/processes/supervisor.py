"""Keeps a server's children running, and holds what must be one for the whole server.

That is the memory of the clock, the shards that are yet to be checked, the keys that have been
seen, and the sum of the metrics. No request passes through here but one for those.
"""

import asyncio
import socket
import tempfile
from contextlib import AsyncExitStack, suppress
from functools import partial

import prometheus_client
import structlog

from bahi.domain.clocks import Reading
from bahi.domain.errors import Fault
from bahi.ledger import Ledger, Shard, Sites, every, for_each_shard
from bahi.ledger.access.api_keys import KeyNews
from bahi.ledger.clock import CLOCK
from bahi.ledger.setup.databases import Identity
from bahi.server import jobs
from bahi.server.endpoints import Endpoints
from bahi.server.processes.children import Child, spawn
from bahi.server.processes.link import Handlers
from bahi.server.processes.plan import Bulletin, Plan, Role, ledger_of, start_patiently
from bahi.server.settings import Settings
from bahi.storage.postgres.connections import StartupError
from bahi.telemetry.merging import MergedMetrics
from bahi.telemetry.tasks import start_supervised

_DRAIN_SECONDS = 45  # A front drains HTTP, and then gRPC.
_WRITER_STOP_SECONDS = 5  # By then, nobody waits for it.
_ANSWER_SECONDS = 3
_RETRY_SECONDS = 2

_Place = tuple[Role, int]

log = structlog.get_logger()


async def start_processes(
    stack: AsyncExitStack,
    settings: Settings,
    sites: Sites,
    identity: Identity,
    endpoints: Endpoints,
    count: int,
) -> None:
    """Start `count` fronts and all that they need on a prepared ledger, for as long as `stack`."""
    listeners = tuple(_new_listener(stack) for _ in range(count))
    # Not `os.memfd_create`, which portable builds of Python lack.
    lock_file = stack.enter_context(tempfile.TemporaryFile(dir=settings.data))  # noqa: SIM115
    plan = Plan(settings, sites, identity, endpoints, listeners, lock_file.fileno())

    async def start(stack: AsyncExitStack) -> None:
        ledger = await stack.enter_async_context(ledger_of(plan, None))
        supervisor = _Supervisor(plan, ledger)
        stack.push_async_callback(supervisor.stop)
        await supervisor.start(fronts=1 if settings.role == "worker" else count)
        jobs.start_watches(stack, ledger, sites)

    await start_patiently(stack, start)


def _new_listener(stack: AsyncExitStack) -> tuple[int, int]:
    """Make a writer's listener. It outlives the writer, so a connection can wait for the next."""
    sending, reading = map(stack.enter_context, socket.socketpair(type=socket.SOCK_DGRAM))
    sending.setblocking(False)
    return sending.fileno(), reading.fileno()


class _Supervisor:
    def __init__(self, plan: Plan, ledger: Ledger) -> None:
        self._plan = plan
        self._ledger = ledger
        self._children: dict[_Place, Child] = {}
        self._keepers: dict[_Place, asyncio.Task[None]] = {}
        self._tasks: list[asyncio.Task[None]] = []
        self._metrics = MergedMetrics()
        self._keys: KeyNews = {}  # All, for a child that is new.
        self._key_news: KeyNews = {}  # Since the last bulletin.

    async def start(self, fronts: int) -> None:
        """Start every child, or raise the first reason why one cannot start."""
        writers = {self._plan.writer_of(shard.number) for shard in self._ledger.last_known.shards}
        places: list[_Place] = [("writer", index) for index in writers]
        places += [("front", index) for index in range(fronts)]
        if self._plan.settings.role != "api":
            places.append(("background", 0))
        self._tasks.append(start_supervised("bulletins", self._keep_informing))
        children = [await self._spawn(place) for place in places]
        await asyncio.gather(*(child.start() for child in children))
        for place in places:
            self._keep(place)
        self._tasks.append(start_supervised("writers", self._follow_layout))

    async def stop(self) -> None:
        """Stop the writers last, so that all the others can finish their work."""
        tasks = [*self._tasks, *self._keepers.values()]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        writers = [child for child in self._children.values() if child.role == "writer"]
        others = [child for child in self._children.values() if child.role != "writer"]
        await asyncio.gather(*(child.stop(_DRAIN_SECONDS) for child in others))
        await asyncio.gather(*(child.stop(_WRITER_STOP_SECONDS) for child in writers))

    async def _spawn(self, place: _Place) -> Child:
        handlers: Handlers = {"metrics": self._all_metrics, "accept_clock": self._accept_clock}
        child = self._children[place] = await spawn(*place, self._plan, handlers)
        child.inform(self._bulletin(self._keys), self._note_keys)
        return child

    def _keep(self, place: _Place) -> None:
        """Have a child in this place from now on. Its deaths count as those of a task."""
        if place not in self._keepers:
            name = "process:{}-{}".format(*place)
            self._keepers[place] = start_supervised(name, partial(self._run, place), pause_s=0.05)

    async def _run(self, place: _Place) -> None:
        """Start a child if the place has none, and return once it has gone."""
        child = self._children.get(place)
        if child is None:
            child = await self._spawn(place)
            try:
                await child.start()
            except StartupError as error:
                log.error("process_did_not_start", process=child.name, cause=str(error))
                await self._retire(place)
                await asyncio.sleep(_RETRY_SECONDS)
                return
        log.error("process_exited", process=child.name, status=await child.exit_status())
        await self._retire(place)

    async def _retire(self, place: _Place) -> None:
        await self._children[place].stop(0)
        self._metrics.retire(self._children.pop(place).name)

    async def _follow_layout(self) -> None:
        """Start the writer of a shard that is added."""

        async def keep_writer(shard: Shard) -> None:
            self._keep(("writer", self._plan.writer_of(shard.number)))

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(every(0.5, "layout", self._ledger.refresh))
            await for_each_shard(self._ledger, "layout", keep_writer)

    async def _keep_informing(self) -> None:
        while True:
            await asyncio.sleep(1)
            for child in self._children.values():
                child.count_a_second()
            self._inform_all()

    def _inform_all(self) -> list[asyncio.Future[KeyNews]]:
        bulletin, self._key_news = self._bulletin(self._key_news), {}
        return [child.inform(bulletin, self._note_keys) for child in self._children.values()]

    def _bulletin(self, keys: KeyNews) -> Bulletin:
        return Bulletin(CLOCK.origin, frozenset(self._plan.sites.gate.unchecked), keys)

    def _note_keys(self, news: KeyNews) -> None:
        self._keys |= news
        self._key_news |= news

    async def _accept_clock(self, reading: Reading) -> None:
        CLOCK.accept(reading)
        await asyncio.wait(self._inform_all(), timeout=_ANSWER_SECONDS)

    async def _all_metrics(self) -> bytes:
        """Return every process's metrics as one. A child that is silent counts as it last did."""

        async def ask(child: Child) -> None:
            with suppress(Fault):
                families = await child.link.ask("metrics", seconds=_ANSWER_SECONDS)
                if not child.link.closed.is_set():  # Or it may be retired, and count twice.
                    self._metrics.note(child.name, families)

        answering = [child for child in self._children.values() if child.link.is_open]
        await asyncio.gather(*map(ask, answering))
        self._metrics.note("supervisor", list(prometheus_client.REGISTRY.collect()))
        return prometheus_client.generate_latest(self._metrics)
