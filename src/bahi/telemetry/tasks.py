"""Tasks that must live for as long as their server. One that dies is logged, and started again."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from bahi.telemetry import metrics

# For how long a death shows in the metric. The restart comes far sooner than the next scrape.
_SHOWN_SECONDS = 300

log = structlog.get_logger()


def start_supervised(
    name: str, work: Callable[[], Awaitable[None]], *, pause_s: float = 1
) -> asyncio.Task[None]:
    """Run `work` until the returned task is cancelled, calling it again whenever it ends."""
    deaths = metrics.STOPPED_TASKS.labels(name)

    async def attempt() -> None:
        await work()

    async def supervise() -> None:
        while True:
            running = asyncio.create_task(attempt())
            try:
                await asyncio.wait([running])
            finally:
                running.cancel()
                await asyncio.wait([running])
            deaths.inc()
            asyncio.get_running_loop().call_later(_SHOWN_SECONDS, deaths.dec)
            cause = None if running.cancelled() else running.exception()
            log.error("task_stopped", task=name, exc_info=cause)
            await asyncio.sleep(pause_s)

    return asyncio.create_task(supervise())
