"""Starts, watches and stops one of the supervisor's children."""

import asyncio
import os
import socket
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Callable
from contextlib import suppress

import structlog

from bahi.domain.errors import Fault
from bahi.ledger.access.api_keys import KeyNews
from bahi.server.logs import OUTPUT
from bahi.server.processes.link import Handlers, Link
from bahi.server.processes.plan import Bulletin, Plan, Role
from bahi.storage.postgres.connections import StartupError

# How many bulletins a child may leave unanswered. They are counted, and not timed, so that a pause
# of the whole machine kills nobody. Every write waits for a writer, so that gets fewer.
_PATIENCE = 60
_PATIENCE_WITH_WRITER = 15
_READ_BYTES = 2**20

log = structlog.get_logger()


class Child:
    """One run of a process, from its start to its exit."""

    def __init__(self, role: Role, name: str, process: Process, link: Link) -> None:
        self.role = role
        self.name = name
        self.link = link
        self._process = process
        self._has_started = False
        self._unanswered = 0
        self._relaying = asyncio.create_task(_relay_log(process))

    async def start(self) -> None:
        """Return once the child does its work, or raise the reason why it cannot."""
        try:
            await self.link.ask("start")
        except Fault:
            raise StartupError(f"the process {self.name} failed as it started") from None
        self._has_started = True

    def inform(
        self, bulletin: Bulletin, on_news: Callable[[KeyNews], None]
    ) -> asyncio.Future[KeyNews]:
        """Send a bulletin, and pass on what the child answers."""

        def take(answer: asyncio.Future[KeyNews]) -> None:
            if not answer.cancelled() and not answer.exception():
                self._unanswered = 0
                on_news(answer.result())

        answer = self.link.call("hear", bulletin)
        answer.add_done_callback(take)
        return answer

    def count_a_second(self) -> None:
        """Kill the child if it has been silent for too long, so that another takes its place."""
        self._unanswered += 1
        is_urgent = self.role == "writer" and self._has_started
        if self._unanswered > (_PATIENCE_WITH_WRITER if is_urgent else _PATIENCE):
            log.error("process_is_silent", process=self.name)
            self._kill()

    async def exit_status(self) -> int:
        """Wait for the child to exit."""
        status = await self._process.wait()
        self.link.close()
        return status

    async def stop(self, seconds: float) -> None:
        """Let the child finish its work, and kill it if it takes longer than that."""
        if self._has_started:
            self.link.tell("stop")
            with suppress(TimeoutError):
                await asyncio.wait_for(self.exit_status(), seconds)
        self._kill()
        await self.exit_status()
        await asyncio.wait([self._relaying], timeout=1)

    def _kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()


async def spawn(role: Role, index: int, plan: Plan, handlers: Handlers) -> Child:
    """Start a process, and give it the plan. No secret goes on its command line."""
    ours, theirs = socket.socketpair()
    with theirs:
        process = await asyncio.create_subprocess_exec(
            *[sys.executable, "-P", "-m", "bahi.server.processes", role, str(index)],
            stdin=theirs.fileno(),
            stdout=DEVNULL,
            stderr=PIPE,
            pass_fds=plan.descriptors,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},  # This very Bahi.
            start_new_session=True,  # Ctrl-C is for the supervisor, which stops each in its turn.
        )
    name = f"{role}-{index}"
    link = Link(ours, f"the process {name}", handlers)
    link.tell("prepare", plan)
    return Child(role, name, process, link)


async def _relay_log(process: Process) -> None:
    """Pass on a child's log in whole lines. A pipe would mix long ones from several writers."""
    assert process.stderr
    unfinished = b""
    while chunk := await process.stderr.read(_READ_BYTES):
        lines, newline, unfinished = (unfinished + chunk).rpartition(b"\n")
        OUTPUT.write(lines + newline)
        OUTPUT.flush()
