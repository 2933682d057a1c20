"""Work behind the writer. Any number of servers may run it at once."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

import structlog

from bahi.books import anchors, metrics
from bahi.books.ledger import Books
from bahi.domain.access import LEDGER
from bahi.domain.commands import Expire, Request, Submission
from bahi.domain.errors import Fault
from bahi.storage import queries
from bahi.storage.connections import Connection

SQL = queries.load("bahi.books", "background")

_HOLDS_AT_ONCE = 1000
_RECORDS_AT_ONCE = 50_000

log = structlog.get_logger()

Step = Callable[[Connection, int, int], Awaitable[None]]


async def run_background(books: Books, key_retention: timedelta | None) -> None:
    async with asyncio.TaskGroup() as jobs:
        jobs.create_task(_every(0.25, partial(_expire_holds, books)))
        jobs.create_task(_every(0.5, partial(follow, books, "anchors", anchors.fold)))
        jobs.create_task(_every(1, partial(_index_metadata, books)))
        jobs.create_task(_every(2, partial(_extend_journal, books)))
        if key_retention:
            jobs.create_task(_every(60, partial(_forget_keys, books, key_retention)))


async def follow(books: Books, name: str, step: Step, age: timedelta | None = None) -> None:
    """Give `step` each range of the journal once, in a transaction that also records the progress.

    With an `age`, only records that old. Sequence order is commit order, so none can be skipped.
    """
    [progress] = await books.background.fetch(*queries.bind(SQL["progress"], name=name, age=age))
    after, goal = progress["seq"], progress["goal"]
    lag = metrics.FOLLOWER_LAG.labels(name)
    lag.set(max(goal - after, 0))
    while after < goal:
        through = min(goal, after + _RECORDS_AT_ONCE)
        claim = queries.bind(SQL["claim"], name=name, after=after, through=through)
        async with books.background.session() as connection, connection.transaction():
            if not await connection.fetch(*claim):
                return
            await step(connection, after, through)
        after = through
        lag.set(goal - after)


async def _every(seconds: float, job: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await job()
        except Fault:
            await asyncio.sleep(1)  # The pool has logged the cause.
        except Exception:
            log.exception("background_work_failed")
        await asyncio.sleep(seconds)


async def _expire_holds(books: Books) -> None:
    while due := await books.lookups.fetch(*queries.bind(SQL["due_holds"], limit=_HOLDS_AT_ONCE)):
        requests = tuple(Request(Expire(row["id"]), LEDGER) for row in due)
        await books.inbox.put(Submission(requests), urgent=True)
        if len(due) < _HOLDS_AT_ONCE:
            return


async def _index_metadata(books: Books) -> None:
    async def index(name: str, connection: Connection, after: int, through: int) -> None:
        statement = queries.bind(SQL["index_metadata"], name=name, after=after, through=through)
        await connection.execute(*statement)

    for row in await books.background.fetch(SQL["metadata_keys"]):
        await follow(books, f"metadata:{row['name']}", partial(index, row["name"]))


async def _extend_journal(books: Books) -> None:
    await books.background.fetch(SQL["extend_journal"])


async def _forget_keys(books: Books, retention: timedelta) -> None:
    async def forget(connection: Connection, after: int, through: int) -> None:
        await connection.execute(
            *queries.bind(SQL["forget_keys"], after=after, through=through, retention=retention)
        )

    await follow(books, "key retention", forget, age=retention)
