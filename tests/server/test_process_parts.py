"""The parts from which a server of several processes is made."""

import asyncio
import errno
import socket
import subprocess
import sys

import pytest

from bahi.domain.access.callers import LEDGER
from bahi.domain.access.four_eyes import AwaitingApproval
from bahi.domain.commands import Submission
from bahi.domain.errors import Code, Fault, Quarantined
from bahi.domain.journal import Proposal
from bahi.server.processes import sizing
from bahi.server.processes.link import Link
from bahi.server.processes.writers import WriterClient
from bahi.storage import locks

pytestmark = pytest.mark.one_shard

GB = 2**30
HOLD_A_LOCK = """
import asyncio, sys
from bahi.storage import locks
locks.share_locks(int(sys.argv[1]))
asyncio.run(locks.ServerLock("closing").acquire())
print("held", flush=True)
input()
"""


def linked(**handlers):
    ours, theirs = socket.socketpair()
    return Link(ours, "the callee", {}), Link(theirs, "the caller", handlers)


def test_a_lost_call_is_in_doubt_only_if_it_was_sent():
    async def story():
        arrived = asyncio.Event()

        async def never_answer():
            arrived.set()
            await asyncio.Future()

        caller, callee = linked(work=never_answer)
        sent = caller.call("work")
        await arrived.wait()
        callee.close()

        ours, never_accepted = socket.socketpair()
        unsent = Link(ours, "the callee", {}).call("work")
        await asyncio.sleep(0.01)
        never_accepted.close()
        faults = await asyncio.gather(sent, unsent, return_exceptions=True)
        return [fault.code for fault in faults if isinstance(fault, Fault)]

    assert asyncio.run(story()) == [Code.OUTCOME_UNKNOWN, Code.UNAVAILABLE]


def test_a_writer_that_cannot_be_reached_fails_the_answer_and_not_the_sender(monkeypatch):
    """The sender may have committed on another shard, and be only tidying up on this one."""

    def no_files_left():
        raise OSError(errno.EMFILE, "Too many open files")

    async def story():
        monkeypatch.setattr(socket, "socketpair", no_files_left)
        return WriterClient(None, 0, "east").put(Submission(())).exception()

    assert asyncio.run(story()).code is Code.UNAVAILABLE


def test_a_caller_that_gives_up_withdraws_its_call():
    async def story():
        queued = asyncio.Future()
        caller, _ = linked(work=lambda: queued)
        call = caller.call("work")
        call.cancel()
        await asyncio.wait([queued], timeout=30)
        return queued.cancelled()

    assert asyncio.run(story())


def test_refusals_and_large_answers_cross_whole():
    waiting = AwaitingApproval(Proposal("prop_1", LEDGER, "{}", b"12345678"))
    frozen = Quarantined(Code.UNAVAILABLE, "it is in doubt", account="asha")

    async def story():
        caller, _ = linked(echo=lambda given: given)
        return await caller.call("echo", [waiting, frozen, 10**37, "x" * 10**6])

    proposed, refusal, *others = asyncio.run(story())
    assert (proposed.proposal, proposed.detail) == (waiting.proposal, waiting.detail)
    assert (type(refusal), refusal.facts) == (Quarantined, frozen.facts)
    assert others == [10**37, "x" * 10**6]


def test_a_lock_holds_against_another_process_until_that_dies(monkeypatch, tmp_path):
    async def story(holder):
        async with locks.ServerLock("sealing"):
            taking = asyncio.create_task(locks.ServerLock("closing").acquire())
        await asyncio.wait([taking], timeout=0.05)
        assert not taking.done()
        holder.kill()
        await asyncio.wait_for(taking, 30)

    with (tmp_path / "locks").open("w") as file:
        monkeypatch.setattr(locks, "_shared_file", file.fileno())
        command = [sys.executable, "-c", HOLD_A_LOCK, str(file.fileno())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, pass_fds=[file.fileno()], **pipes) as holder:
            assert holder.stdout.readline() == b"held\n"
            asyncio.run(story(holder))


@pytest.mark.parametrize(
    ("cores", "gigabytes", "fronts"),
    [
        (1, 8, 1),
        (2, 8, 1),
        (3.5, 8, 1),
        (4, 8, 2),
        (8, 16, 4),
        (64, 256, 8),
        (64, 5, 3),
        (64, 1, 1),
    ],
)
def test_the_default_follows_the_cores_and_fits_in_memory(cores, gigabytes, fronts):
    assert sizing.fronts_for(cores, gigabytes * GB, shards=1) == fronts


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/app",
            "sys/fs/cgroup/pod/app/cpu.max": "max 100000",
            "sys/fs/cgroup/pod/cpu.max": "50000 100000",
            "sys/fs/cgroup/pod/app/memory.max": "1000000",
        },
        {
            "proc/self/cgroup": "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000000",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_limits_count(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (sizing.usable_cores(tmp_path), sizing.usable_memory(tmp_path)) == (0.5, 1_000_000)
