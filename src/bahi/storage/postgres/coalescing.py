"""Many concurrent look-ups, answered by one query."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Mapping
from typing import Generic, TypeVar

from bahi.domain.access.shares import HOLDER
from bahi.domain.errors import Fault

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Coalescer(Generic[Key, Value]):
    """Gathers look-ups into queries. Each joins one that has not begun, so none is stale."""

    def __init__(self, fetch: Callable[[list[Key]], Awaitable[Mapping[Key, Value]]]) -> None:
        self._fetch = fetch
        self._waiting: list[tuple[Key, asyncio.Future[Value | None]]] = []
        self._task: asyncio.Task[None] | None = None

    def get(self, key: Key) -> asyncio.Future[Value | None]:
        """Look a key up in the next query. The answer is None if that does not find it."""
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Value | None] = loop.create_future()
        self._waiting.append((key, answer))
        if self._task is None:
            self._task = loop.create_task(self._drain())
        return answer

    async def _drain(self) -> None:
        HOLDER.set(None)  # It works for all callers, and not for the one that started it.
        while self._waiting:
            batch, self._waiting = self._waiting, []
            try:
                found = await self._fetch([key for key, _ in batch])
            except Exception as error:
                for _, answer in batch:
                    if not answer.done():
                        # A copy each: one exception would gather every caller's traceback.
                        is_fault = isinstance(error, Fault)
                        answer.set_exception(Fault(*error.args) if is_fault else error)
            else:
                for key, answer in batch:
                    if not answer.done():
                        answer.set_result(found.get(key))
        self._task = None
