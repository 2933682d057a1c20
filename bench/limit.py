"""The second yardstick: PostgreSQL alone, running Bahi's own write statement.

Bahi's code decides the captures and makes their statements before the clock starts. They are then
only sent, one after another, so this is the most that one shard's writer could ever post.
"""

import random
import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from typing import Any
from zoneinfo import ZoneInfo

import uvloop
from msgspec.structs import replace

from bahi.domain.access.callers import Caller
from bahi.domain.commands import Post, Request, Submission, accounts_named, make_request
from bahi.domain.decide import decide
from bahi.domain.entries.legs import Leg
from bahi.ledger import clock
from bahi.ledger.read.records import NOTHING_RECALLED
from bahi.ledger.write import load, save
from bahi.ledger.write.cache import Cache
from bahi.storage.embedded.supervisor import SERVING, cluster_url
from bahi.storage.postgres.connections import INDEX_WALKS, Connection, Pool
from bench import textbook
from bench.market import COMMISSION, RECEIVABLE, Market
from bench.peak import Say, against, medians
from bench.report import Result
from bench.scale import scaled

Statement = tuple[Any, ...]

# Captures in a commit, and commits in a round: as for bulk work, many clients, and a lone one.
_SHAPES = ((500, 120), (64, 400), (1, 2000))
_CALLER = Caller("admin", "service")
_ZONE = ZoneInfo("UTC")
# A statement checks the writer's estimate of the time. This stands for it until it is sent.
_SENT_AT = datetime.fromtimestamp(0, UTC)


def of_postgresql(market: Market, rounds: int, say: Say) -> Iterator[Result]:
    """The market's server must be idle, and do no background work."""
    say("PostgreSQL alone")
    yardstick, *rates = medians(
        rounds,
        lambda: textbook.best_rate(market.rig),
        *(partial(_rate, market, size, scaled(commits)) for size, commits in _SHAPES),
    )
    for (size, _), rate in zip(_SHAPES, rates, strict=True):
        detail = f"{against(rate, yardstick)}; {1000 * size / rate:.2f} ms a commit"
        yield Result(f"PostgreSQL alone, {size} in a commit", rate / yardstick, "x", detail=detail)


def _rate(market: Market, size: int, commits: int) -> float:
    dice = random.Random(market.new_key())
    batches = [
        Submission(tuple(_capture(market, dice) for _ in range(size)), shards=1)
        for _ in range(1 + commits)
    ]

    async def run() -> float:
        url = cluster_url(market.rig.folder / "data", SERVING)
        pool = Pool(url, "bahi_0", size=1, deadline_s=600, settings=INDEX_WALKS)
        async with pool.session() as connection:
            first, *statements = await _statements(connection, batches)
            await connection.execute(*first)
            seconds = await _seconds_to_run(connection, statements)
        await pool.close()
        return size * commits / seconds

    return uvloop.run(run())


def _capture(market: Market, dice: random.Random) -> Request:
    gross, seller = dice.randint(1000, 500_000), f"seller:{dice.randrange(market.sellers)}"
    amounts = {RECEIVABLE: gross, seller: gross // 10 - gross, COMMISSION: -(gross // 10)}
    legs = tuple(Leg(name, amount, "INR") for name, amount in amounts.items())
    market.entries += 1
    market.gross += gross
    return make_request(Post(legs, metadata='{"payment":"pay_1"}'), _CALLER, market.new_key())


async def _statements(connection: Connection, batches: Sequence[Submission]) -> list[Statement]:
    """Plan each batch as the writer would. Only the first reads, and it fills the cache."""
    cache, statements = Cache(), []
    requests = chain(*(batch.requests for batch in batches))
    names = {name for request in requests for name in accounts_named(request.command)}
    for batch in batches:
        if cache.head is None:
            needs = load.needs_of(0, _ZONE, [batch], names)
            loaded = await load.from_database(connection, needs, NOTHING_RECALLED)
        else:
            reading = clock.reading_of(datetime.now(UTC), clock.elapsed())
            cached = load.from_cache(load.needs_of(0, _ZONE, [batch]), cache, reading)
            assert cached, "the writer's cache is too small for the sellers"
            loaded = replace(cached, reading=replace(reading, database=_SENT_AT))
        draft = loaded.draft.copy()
        decide(draft, batch)
        statements.append(save.statement(loaded, draft))
        cache.remember(loaded.head, None, draft)
    return statements


async def _seconds_to_run(connection: Connection, statements: Sequence[Statement]) -> float:
    """Without this process's own time for encoding them, during which PostgreSQL only waits."""
    started, own = time.perf_counter(), time.process_time()
    for sql, *values in statements:
        now = datetime.now(UTC) - timedelta(milliseconds=10)
        await connection.fetch(sql, *(now if value is _SENT_AT else value for value in values))
    return time.perf_counter() - started - (time.process_time() - own)
