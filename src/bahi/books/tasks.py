"""Tasks that must live for as long as their server. Nobody awaits them, so none may end unseen."""

import asyncio
from collections.abc import Coroutine

import structlog

from bahi.books import metrics

log = structlog.get_logger()


def start_watched(name: str, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
    stopped = metrics.STOPPED_TASKS.labels(name)

    def on_end(task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            stopped.inc()
            log.error("task_stopped", task=name, exc_info=task.exception())

    task = asyncio.create_task(work)
    task.add_done_callback(on_end)
    return task
