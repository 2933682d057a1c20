"""Background jobs: the loops that run them, and each shard's own upkeep."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from datetime import datetime, timedelta
from functools import partial

import structlog

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Expire, Request, Submission
from bahi.domain.errors import Fault
from bahi.ledger import clock
from bahi.ledger.books import Books, Ledger
from bahi.ledger.health import transit
from bahi.ledger.read import anchors
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import relay
from bahi.ledger.totals import fold
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row
from bahi.storage.postgres.leases import Lease
from bahi.telemetry import metrics
from bahi.telemetry.tasks import run_apart

SQL = queries.load(__file__)

_HOLDS_AT_ONCE = 1000
_RECORDS_AT_ONCE = 50_000

log = structlog.get_logger()

Step = Callable[[Connection, int, int], Awaitable[None]]
Job = Callable[[], Awaitable[None]]


async def run_background(ledger: Ledger, key_retention: timedelta | None) -> None:
    """Do each shard's upkeep while this server holds its lease, and keep the layout fresh."""
    leases: dict[Shard, Lease] = {}

    def start(shard: Shard, name: str, seconds: float, job: Job) -> None:
        tasks.create_task(every(seconds, name, partial(leases[shard].run, job)))

    async def maintain(shard: Shard) -> None:
        peers = list(leases)
        lease = leases[shard] = Lease(shard.lookups, "upkeep")
        metrics.LEASE_HELD.labels(shard.name).set_function(lambda: lease.is_held)
        start(shard, "hold expiry", 0.25, partial(_expire_holds, shard))
        start(shard, "anchors", 0.5, partial(follow, shard, "anchors", anchors.fold))
        start(shard, "totals", 0.5, partial(fold.keep_up, shard, ledger.last_known.zone))
        start(shard, "metadata", 1, partial(_index_metadata, shard))
        start(shard, "partitions", 2, partial(_extend_journal, shard))
        if key_retention:
            start(shard, "key retention", 60, partial(_forget_keys, shard, key_retention))
        # A job for each pair, so that a shard which is down holds up no other.
        for peer in peers:
            for one, other in ((shard, peer), (peer, shard)):
                start(one, "relay", 0.25, partial(_relay, one, other))
                start(one, "relay", 1, partial(relay.release_overdue, one, other))
        await lease.keep()

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(every(0.5, "layout", ledger.refresh))
        await for_each_shard(ledger, "layout", maintain)


async def for_each_shard(
    ledger: Ledger, name: str, work: Callable[[Shard], Coroutine[None, None, None]]
) -> None:
    """Run `work` on every shard, those that are added later too, until this is cancelled."""
    started: list[Shard] = []

    async def start_on_new_shards() -> None:
        for shard in ledger.last_known.shards[len(started) :]:
            started.append(shard)
            tasks.create_task(work(shard))

    async with asyncio.TaskGroup() as tasks:
        await every(0.5, name, start_on_new_shards)


async def run_leased(
    ledger: Ledger, name: str, jobs: Iterable[tuple[float, Callable[[Books], Awaitable[None]]]]
) -> None:
    """Run a feature's jobs, each with its pause in seconds, on one server at a time."""
    lease = Lease(ledger.last_known.shards[0].lookups, name)

    async def on_the_books(job: Callable[[Books], Awaitable[None]]) -> None:
        await job(await ledger.books())

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(lease.keep())
        for seconds, job in jobs:
            tasks.create_task(every(seconds, name, partial(lease.run, partial(on_the_books, job))))


async def follow(shard: Shard, name: str, step: Step, before: datetime | None = None) -> None:
    """Give `step` each range of the journal once, in a transaction that also records the progress.

    With `before`, only earlier records. Sequence order is commit order, so none can be skipped.
    """
    [progress] = await shard.background.query(SQL["progress"], name=name, before=before)
    after, goal = progress["seq"], progress["goal"]
    metrics.FOLLOWER_LAG.set(max(goal - after, 0), shard.name, name)
    while after < goal:
        through = min(goal, after + _RECORDS_AT_ONCE)
        claim = queries.bind(SQL["claim"], name=name, after=after, through=through)
        async with shard.background.session() as connection, connection.transaction():
            if not await connection.fetch(*claim):
                return
            await step(connection, after, through)
        after = through
        metrics.FOLLOWER_LAG.set(goal - after, shard.name, name)


async def every(seconds: float, name: str, job: Job) -> None:
    """Run a job for ever, with a pause between rounds. A failure is counted, and tried again."""
    failures = metrics.WORK_FAILURES.labels(name)

    async def one_round() -> None:
        try:
            await job()
        except Fault:
            failures.inc()
            await asyncio.sleep(1)  # The pool has logged the cause.
        except Exception:
            failures.inc()
            log.exception("background_work_failed", work=name)

    while True:
        # In a task of its own, a job can neither swallow this loop's cancellation, nor end the
        # loop unseen by awaiting something that was cancelled.
        if (await run_apart(one_round())).cancelled():
            failures.inc()
            log.error("background_work_failed", work=name, cause="it was cancelled")
        await asyncio.sleep(seconds)


async def _expire_holds(shard: Shard) -> None:
    while due := await _due_holds(shard):
        requests = tuple(Request(Expire(row["id"]), LEDGER) for row in due)
        # An expiry is refused only if its hold has ended or been extended meanwhile.
        await shard.inbox.put(Submission(requests, shards=None), urgent=True)
        if len(due) < _HOLDS_AT_ONCE:
            return


async def _due_holds(shard: Shard) -> list[Row]:
    now = await clock.now(shard.lookups)
    return await shard.lookups.query(SQL["due_holds"], now=now, limit=_HOLDS_AT_ONCE)


async def _relay(source: Shard, destination: Shard) -> None:
    stuck_after = await relay.keep_up(source, destination)
    oldest = stuck_after is not None and await transit.oldest_waiting(
        source, destination, stuck_after
    )
    age = oldest["age"].total_seconds() if oldest else 0
    metrics.IN_TRANSIT_SECONDS.set(age, source.name, destination.name)
    if stuck_after is not None:
        await asyncio.sleep(1)


async def _index_metadata(shard: Shard) -> None:
    async def index(name: str, connection: Connection, after: int, through: int) -> None:
        statement = queries.bind(SQL["index_metadata"], name=name, after=after, through=through)
        await connection.execute(*statement)

    for row in await shard.background.fetch(SQL["metadata_keys"]):
        await follow(shard, f"metadata:{row['name']}", partial(index, row["name"]))


async def _extend_journal(shard: Shard) -> None:
    await shard.background.fetch(SQL["extend_journal"])


async def _forget_keys(shard: Shard, retention: timedelta) -> None:
    check_clock = clock.transaction_check()

    async def forget(connection: Connection, after: int, through: int) -> None:
        await check_clock(connection)  # The function that forgets keys goes by its own `now()`.
        await connection.execute(
            *queries.bind(SQL["forget_keys"], after=after, through=through, retention=retention)
        )

    before = await clock.now(shard.background) - retention
    await follow(shard, "key retention", forget, before)
