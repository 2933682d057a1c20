"""Both ends of the way from any of a server's processes to a shard's writer.

Each writing process has a *listener*: a pair of sockets that the supervisor makes, and that every
child inherits. To connect, a process makes a new pair, and sends one end of it there. No socket has
a path, so no other program can reach a writer, and a killed server leaves nothing behind.

The queue is in the writing process, so its limit and each caller's share hold for the whole server.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress

from bahi.domain.access.shares import HOLDER, Holder
from bahi.domain.commands import Submission
from bahi.domain.decide import Decision
from bahi.domain.errors import Code, Fault
from bahi.ledger import Ledger, Shard
from bahi.ledger.write.inbox import Inbox
from bahi.server.processes.link import Handlers, Link
from bahi.telemetry import tracing
from bahi.telemetry.tracing import Passage

_CONNECT_SECONDS = 8  # Long enough for a writer that has died to be started again.
_READINESS_SECONDS = 2  # A balancer has little patience.
_READER_SECONDS = 0.25  # A reader can also find out from the database.


class WriterClient:
    """A shard's writer, as the other processes reach it. It connects whenever it has to."""

    def __init__(self, listener: socket.socket, number: int, name: str) -> None:
        self._listener = listener
        self._number = number
        self._name = name
        self._link: Link | None = None

    def put(self, submission: Submission, *, urgent: bool = False) -> asyncio.Future[Decision]:
        """Queue a submission. Urgent work is the ledger's own, and never waits behind bulk work."""
        return self._write(submission, urgent=urgent, may_refuse=False)

    def offer(self, submission: Submission) -> asyncio.Future[Decision]:
        """Queue a submission, or refuse a caller that already has its share of the lane."""
        return self._write(submission, urgent=False, may_refuse=True)

    async def check_room(self, *, for_bulk: bool) -> None:
        """Refuse a caller that already has its share of the lane."""
        await self._connected().ask("check_room", HOLDER.get(), for_bulk)

    async def recent_failure(self) -> Fault | None:
        """Return why a write failed in the last few seconds. Raise if the writer is silent."""
        asking = self._connected().ask("recent_failure", seconds=_READINESS_SECONDS)
        failure: Fault | None = await asking
        return failure

    async def replicated_version(self) -> int:
        """Return the latest version of the head that the writer knows the standby to have."""
        version: int = await self._connected().ask("replicated_version", seconds=_READER_SECONDS)
        return version

    def _write(
        self, submission: Submission, *, urgent: bool, may_refuse: bool
    ) -> asyncio.Future[Decision]:
        try:
            link = self._connected()
        except Fault as fault:  # Not raised, for it may follow a commit that it must not deny.
            failed: asyncio.Future[Decision] = asyncio.Future()
            failed.set_exception(fault)
            return failed
        arguments = submission, HOLDER.get(), urgent, may_refuse
        passage = tracing.new_passage()
        if passage is None:
            return link.call("write", *arguments)
        timed = link.call("write_timed", *arguments)
        answer = asyncio.create_task(_without_timing(timed, passage))
        tracing.follow(passage, answer, self._name, len(submission.requests))
        return answer

    def _connected(self) -> Link:
        if self._link and not self._link.closed.is_set():
            return self._link
        peer = f"the writer of shard {self._name}"
        try:
            ours, theirs = socket.socketpair()
        except OSError:
            raise Fault(Code.UNAVAILABLE, f"{peer} cannot be reached; nothing happened") from None
        with theirs, suppress(OSError):  # The link then finds its other end closed.
            socket.send_fds(self._listener, [b"%d" % self._number], [theirs.fileno()])
        link = self._link = Link(ours, peer, handlers={})
        asyncio.get_running_loop().call_later(_CONNECT_SECONDS, _close_unless_open, link)
        return link


def _close_unless_open(link: Link) -> None:
    if not link.is_open:
        link.close()


async def _without_timing(
    timed: asyncio.Future[tuple[Decision | Fault, int]], passage: Passage
) -> Decision:
    outcome, passage.taken_at = await timed
    if isinstance(outcome, Fault):
        raise outcome
    return outcome


@asynccontextmanager
async def serving_writers(ledger: Ledger, listener: socket.socket) -> AsyncIterator[None]:
    """Let the other processes reach this one's writers, while the block runs."""
    serving: set[asyncio.Task[None]] = set()

    def accept() -> None:
        number, descriptors, _, _ = socket.recv_fds(listener, bufsize=16, maxfds=1)
        for descriptor in descriptors:
            task = asyncio.create_task(
                _serve(ledger, int(number), socket.socket(fileno=descriptor))
            )
            serving.add(task)
            task.add_done_callback(serving.discard)

    asyncio.get_running_loop().add_reader(listener, accept)
    try:
        yield
    finally:
        asyncio.get_running_loop().remove_reader(listener)
        for task in serving:
            task.cancel()


async def _serve(ledger: Ledger, number: int, connection: socket.socket) -> None:
    if number >= len(ledger.last_known.shards):  # It has just been added.
        with suppress(Fault):
            await ledger.refresh()
    if number >= len(ledger.last_known.shards):
        connection.close()
        return
    link = Link(connection, "another process", _handlers_of(ledger.last_known.shards[number]))
    try:
        await link.closed.wait()
    finally:
        link.close()


def _handlers_of(shard: Shard) -> Handlers:
    inbox = shard.inbox
    assert isinstance(inbox, Inbox)

    def write_timed(
        submission: Submission, holder: Holder, urgent: bool, may_refuse: bool
    ) -> Awaitable[tuple[Decision | Fault, int]]:
        passage = Passage()
        # It is queued at once, and not in the coroutine, to keep its order.
        answer = inbox.accept(submission, holder, urgent, may_refuse, passage)
        return _with_timing(answer, passage)

    async def check_room(holder: Holder, for_bulk: bool) -> None:
        HOLDER.set(holder)
        await inbox.check_room(for_bulk=for_bulk)

    return {
        "write": inbox.accept,
        "write_timed": write_timed,
        "check_room": check_room,
        "recent_failure": shard.recent_failure,
        "replicated_version": lambda: shard.standby and shard.standby.version,
    }


async def _with_timing(
    answer: asyncio.Future[Decision], passage: Passage
) -> tuple[Decision | Fault, int]:
    try:
        return await answer, passage.taken_at
    except Fault as fault:
        return fault, passage.taken_at
