"""Tasks that must live for as long as their server. One that dies is logged, and started again."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress

import structlog

from bahi.telemetry import metrics

# For how long a death shows in the metric. The restart comes far sooner than the next scrape.
_SHOWN_SECONDS = 300
_CLEAN_UP_SECONDS = 5

log = structlog.get_logger()


async def run_apart(work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    """Run `work` in a task of its own, and return that once it has ended.

    A caller that is cancelled cancels the task as often as it takes, since a cancellation can be
    lost: Python's `wait_for` drops one that comes together with the result.
    """
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task])
    finally:
        while task.cancel():
            with suppress(asyncio.CancelledError):  # One is on its way out already.
                await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS)
    return task


def start_supervised(
    name: str, work: Callable[[], Awaitable[None]], *, pause_s: float = 1
) -> asyncio.Task[None]:
    """Run `work` until the returned task is cancelled, calling it again whenever it ends."""
    deaths = metrics.STOPPED_TASKS.labels(name)

    async def attempt() -> None:
        await work()

    async def supervise() -> None:
        while True:
            running = await run_apart(attempt())
            deaths.inc()
            asyncio.get_running_loop().call_later(_SHOWN_SECONDS, deaths.dec)
            cause = None if running.cancelled() else running.exception()
            log.error("task_stopped", task=name, exc_info=cause)
            await asyncio.sleep(pause_s)

    return asyncio.create_task(supervise())
