"""Folds the journal into the totals behind the writer, and builds them anew when it must.

A prefix can join an edition for as long as none of its accounts has been counted in another group.
After that it takes a new edition, and reads go on using the old one until the new has caught up.
"""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import structlog

from bahi.domain.templating.model import Chart
from bahi.domain.times import EARLIEST
from bahi.ledger.read import records
from bahi.ledger.shard import Shard
from bahi.ledger.totals.groups import Groups, prefixes_of
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row
from bahi.telemetry import metrics

SQL = queries.load(__file__)

# Past this many, only the chart adds prefixes. Otherwise, where accounts share no first segment,
# the totals would be a copy of the postings.
MAX_PREFIXES = 250
_ROWS_AT_ONCE = 10_000

log = structlog.get_logger()


async def keep_up(shard: Shard, zone: ZoneInfo) -> None:
    """Bring a shard's totals up to its head, in short transactions."""
    while True:
        [(lag, is_settled)] = await shard.background.fetch(SQL["progress"])
        metrics.FOLLOWER_LAG.set(lag, shard.name, "totals")
        if is_settled and not lag:
            return
        async with shard.background.session() as connection, connection.transaction():
            if not await connection.fetch(SQL["take_follower"]):
                return  # Another server is at this work.
            await step(connection, shard.number, zone)
        if is_settled and lag <= _ROWS_AT_ONCE:
            return  # What has come meanwhile is cheaper to fold with more.


async def step(connection: Connection, shard: int, zone: ZoneInfo) -> None:
    """Take each edition a step further, and clear away some of what is retired."""
    await connection.execute(SQL["settings"])
    [(head, chart_version)] = await connection.fetch(SQL["head"])
    editions = await connection.fetch(SQL["editions"])
    if not editions or editions[-1]["chart_version"] != chart_version:
        await _follow_chart(connection, editions[-1] if editions else None, zone)
        editions = await connection.fetch(SQL["editions"])
    for edition in editions:
        await _advance(connection, shard, edition, head)
    await connection.execute(SQL["retire_overtaken"])
    for [id] in await connection.fetch(SQL["retired"]):
        if not await connection.fetchval(*queries.bind(SQL["clear"], id=id, limit=_ROWS_AT_ONCE)):
            await connection.execute(*queries.bind(SQL["forget"], id=id))
    await connection.execute(SQL["move_follower"])


async def _follow_chart(connection: Connection, newest: Row | None, zone: ZoneInfo) -> None:
    """Give the chart's prefixes their groups, in the newest edition or else in a new one."""
    chart = await records.chart_at(connection) or Chart()
    prefixes = sorted(prefixes_of(chart))
    wanted = {"prefixes": prefixes, "chart_version": chart.version}
    if newest and await connection.fetch(*queries.bind(SQL["adopt"], id=newest["id"], **wanted)):
        return
    await connection.execute(SQL["retire_unfinished"])
    await connection.execute(*queries.bind(SQL["begin"], origin=_origin(zone), **wanted))
    log.info("totals_begun", chart_version=chart.version)


def _origin(zone: ZoneInfo) -> datetime:
    """Return a time before any entry, from which hours begin as they do in the zone today."""
    return EARLIEST - timedelta(days=1) - (zone.utcoffset(datetime.now(zone)) or timedelta())


async def _advance(connection: Connection, shard: int, edition: Row, head: int) -> None:
    """Add the next accounts to an edition's base, or once that is whole, the next records."""
    after, counted = edition["folded"], edition["last_account"]
    through = min(max(head, after), after + _ROWS_AT_ONCE) if edition["has_base"] else after
    opened = await connection.fetchval(*queries.bind(SQL["last_account"], through=through))
    last_account = opened if edition["has_base"] else min(opened, counted + _ROWS_AT_ONCE)
    span = {"after": after, "through": through, "counted": counted, "last_account": last_account}

    prefixes = list(edition["prefixes"])
    if last_account > counted and (room := MAX_PREFIXES - len(prefixes)) > 0:
        statement = queries.bind(SQL["first_segments"], known=prefixes, limit=room, **span)
        prefixes += [segment for [segment] in await connection.fetch(*statement)]
    groups = Groups(prefixes)
    sql = SQL["from_journal" if edition["has_base"] else "from_checkpoints"] + SQL["add"]
    await connection.execute(
        *queries.bind(
            sql,
            id=edition["id"],
            blocks=edition["blocks"],
            periods=edition["periods"],
            origin=edition["origin"],
            shard=shard,
            starts=groups.starts,
            names=groups.names,
            **span,
        )
    )
    has_base = last_account == opened
    await connection.execute(
        *queries.bind(
            SQL["advance"], id=edition["id"], prefixes=prefixes, has_base=has_base, **span
        )
    )
