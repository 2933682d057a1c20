"""Watches balance monitors in the background.

A crossing is found once, in the transaction that moves its monitor on, and waits in a table. It is
then announced under a key of its own, so that announcing it again adds nothing.
"""

import asyncio
from functools import partial

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Announce, Request
from bahi.domain.journal import Notice, entry_id
from bahi.domain.money import exact
from bahi.domain.text import RESERVED_KEY_PREFIX, parse_document
from bahi.features.monitors.monitors import SQL, amount_in
from bahi.ledger import Books, Ledger, Shard, carry_out, every, follow, for_each_shard
from bahi.ledger.read import balances
from bahi.storage.postgres import commits, queries
from bahi.storage.postgres.connections import Connection, Row
from bahi.storage.postgres.leases import Lease
from bahi.telemetry import metrics

_NOTICES_AT_ONCE = 200


async def run_monitors(ledger: Ledger) -> None:
    """Watch the monitors of every shard."""

    async def watch(shard: Shard) -> None:
        await every(1, "monitors", partial(_watch_if_needed, ledger, shard))

    await for_each_shard(ledger, "monitors", watch)


async def _watch_if_needed(ledger: Ledger, shard: Shard) -> None:
    """Start a shard's jobs once it has a monitor. Until then, not even a lease is kept."""
    [work] = await shard.lookups.fetch(SQL["work"])
    if not (work["monitors"] or work["crossings"]):
        return
    lease = Lease(shard.lookups, "monitors")
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(lease.keep())
        # Apart, since the last two may need a shard that is down.
        for seconds, job in (
            (0.25, partial(_follow_journal, shard)),
            (0.25, partial(_announce, ledger, shard)),
            (1, partial(_sample_shared, ledger, shard)),
        ):
            tasks.create_task(every(seconds, "monitors", partial(lease.run, job)))


async def _follow_journal(shard: Shard) -> None:
    async def find_crossings(connection: Connection, after: int, through: int) -> None:
        await connection.execute(*queries.bind(SQL["find_crossings"], after=after, through=through))

    [work] = await shard.background.fetch(SQL["work"])
    if work["monitors"]:
        await follow(shard, "monitors", find_crossings)
    else:
        metrics.FOLLOWER_LAG.set(0, shard.name, "monitors")


async def _sample_shared(ledger: Ledger, shard: Shard) -> None:
    monitors = await shard.lookups.fetch(SQL["monitors"] + SQL["sampled"])
    if not monitors:
        return
    read = partial(balances.get_balance, await ledger.books(), LEDGER, moment=balances.NOW)
    samples = await asyncio.gather(*(read(monitor["account"]) for monitor in monitors))
    await shard.background.query(
        SQL["note_samples"],
        ids=[monitor["id"] for monitor in monitors],
        counts=[monitor["crossings"] for monitor in monitors],
        amounts=list(map(amount_in, samples, [monitor["balance"] for monitor in monitors])),
    )


async def _announce(ledger: Ledger, shard: Shard) -> None:
    while (await shard.background.fetch(SQL["work"]))[0]["crossings"]:
        books = await ledger.books()
        crossings = await _unannounced(books, shard)
        if not crossings:
            return  # Another server was quicker.
        await carry_out(books, *(_request(shard, crossing) for crossing in crossings))
        ids = [crossing["id"] for crossing in crossings]
        await shard.background.query(SQL["announced"], ids=ids)


async def _unannounced(books: Books, shard: Shard) -> list[Row]:
    """Read the waiting crossings in a commit, which proves that the standby has them too."""
    statement = queries.bind(SQL["unannounced"], limit=_NOTICES_AT_ONCE)
    require_standby = books.options.require_standby
    return await commits.write(shard.background, *statement, require_standby=require_standby)


def _request(shard: Shard, crossing: Row) -> Request:
    cause_id = None
    if crossing["cause"] == "entry":
        own_id = entry_id(shard.number, crossing["seq"], crossing["crossed_at"])
        cause_id = crossing["origin"] or own_id
    data = {
        "monitor_id": crossing["monitor_id"],
        "number": crossing["number"],
        "account": crossing["account"],
        "currency": crossing["currency"],
        "balance": crossing["balance"],
        "direction": crossing["direction"],
        "threshold": exact(crossing["threshold"]),
        "amount": exact(crossing["amount"]),
        "cause": crossing["cause"],
        "entry_id": cause_id,
        "crossed_at": crossing["crossed_at"],
    }
    event = "monitor.crossed" if crossing["number"] % 2 else "monitor.rearmed"
    notice = Notice(event, parse_document(data, event), crossing["account"])
    key = f"{RESERVED_KEY_PREFIX}{crossing['monitor_id']}:{crossing['number']}"
    return Request(Announce(notice), LEDGER, key)
