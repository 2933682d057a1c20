"""Adds, lists and removes balance monitors. `jobs` watches them."""

import asyncio
import re
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from bahi.domain.access.callers import Caller, require_accounts, require_role
from bahi.domain.errors import Code, Refusal, invalid, quoted
from bahi.domain.money import Amount
from bahi.domain.sharding.messages import Reserve
from bahi.domain.sharding.reserves import without_reserves
from bahi.ledger import Books, Page, Pager, Paging, Shard
from bahi.ledger.read import balances, chart, records
from bahi.ledger.read.balances import Balance
from bahi.ledger.rows import new_id, record_of
from bahi.storage.postgres import commits, queries
from bahi.storage.postgres.connections import Connection, Row

SQL = queries.load(__file__)

MAX_MONITORS = 20  # For each account.

_ID = re.compile(r"mon_[0-9a-f]{19,23}(?P<shard>[0-9a-f]{3})")

BalanceName = Literal["available", "posted"]
Direction = Literal["below", "above"]
Status = Literal["armed", "crossed", "removed"]


class Threshold(Struct, frozen=True):
    """What a monitor watches for. No two watch for the same."""

    account: str
    balance: BalanceName
    direction: Direction
    threshold: int


class Monitor(Struct, frozen=True):
    id: str
    account: str
    currency: str
    balance: BalanceName
    direction: Direction
    threshold: Amount
    status: Status
    created_at: datetime
    created_by: str
    removed_at: datetime | None
    removed_by: str | None


async def add_monitor(books: Books, caller: Caller, wanted: Threshold) -> Monitor:
    """Add a monitor, or return the one that already watches for the same."""
    require_role(caller, "operator", "adding a monitor")
    account = await chart.get_account(books, caller, wanted.account)
    sample = await balances.get_balance(books, caller, wanted.account, balances.NOW)
    async with _changing(books, books.shards[account.shard]) as connection:
        await connection.execute(SQL["stop_follower"])
        present = await _find(connection, "of_account", account=wanted.account)
        monitor = next((old for old in present if _threshold_of(old) == wanted), None)
        if monitor is None and len(present) < MAX_MONITORS:
            await connection.execute(SQL["skip_ahead"])
            monitor = await _insert(connection, caller, wanted, sample)
    if monitor is None:
        raise invalid(
            f"{wanted.account} has {MAX_MONITORS} monitors, which is the limit",
            account=wanted.account,
        )
    return monitor


async def list_monitors(
    books: Books, caller: Caller, prefix: str | None, paging: Paging
) -> Page[Monitor]:
    """Return a page of the monitors that the caller can reach, oldest first."""
    pager = Pager(books.id, paging, str, "monitors", prefix)
    statement = queries.bind(
        SQL["monitors"] + SQL["listed"],
        prefix=prefix,
        reach=caller.prefixes,
        after=pager.place or "",
        limit=pager.rows_to_fetch,
    )
    answers = await asyncio.gather(*(shard.reports.fetch(*statement) for shard in books.shards))
    rows = sorted((row for answer in answers for row in answer), key=lambda row: row["id"])
    return pager.page([record_of(row, Monitor) for row in rows], lambda monitor: monitor.id)


async def remove_monitor(books: Books, caller: Caller, id: str) -> Monitor:
    """Stop a monitor, and return it."""
    require_role(caller, "operator", "removing a monitor")
    shard = _shard_of(books, id)
    named = queries.bind(SQL["monitors"] + SQL["named"], id=id)
    if not shard or not (rows := await shard.lookups.fetch(*named)):
        raise Refusal(Code.NOT_FOUND, f"there is no monitor {quoted(id)}")
    require_accounts(caller, [rows[0]["account"]])
    async with _changing(books, shard) as connection:
        await connection.execute(*queries.bind(SQL["remove"], id=id, removed_by=caller.principal))
        [removed] = await _find(connection, "named", id=id)
    return removed


def amount_in(balance: Balance, which: BalanceName) -> int:
    """Return the part of a balance that a monitor watches."""
    amount = balance.posted if which == "posted" else balance.available
    assert amount is not None
    return amount


def _threshold_of(monitor: Monitor) -> Threshold:
    return Threshold(monitor.account, monitor.balance, monitor.direction, monitor.threshold)


async def _insert(
    connection: Connection, caller: Caller, wanted: Threshold, sample: Balance
) -> Monitor:
    [account] = await connection.fetch(*queries.bind(SQL["account"], account=wanted.account))
    id = f"{new_id('mon')}{account['shard']:03x}"  # It ends with its shard.
    balance = sample if account["shared"] else _journalled_balance(account)
    statement = queries.bind(
        SQL["add"],
        **asdict(wanted),
        id=id,
        account_id=account["id"],
        created_by=caller.principal,
        since_seq=account["head_seq"],
        amount=amount_in(balance, wanted.balance),
        sampled=account["shared"],
    )
    await connection.execute(*statement)
    [monitor] = await _find(connection, "named", id=id)
    return monitor


def _journalled_balance(account: Row) -> Balance:
    """Return a balance without what is set aside for entries in transit, which has no record."""
    reserves = [msgspec.json.decode(text, type=Reserve) for text in account["reserves"]]
    counters = without_reserves(account["name"], records.counters_of(account), reserves)
    return balances.present_balance(records.account_of(account).terms, counters)


async def _find(connection: Connection, which: str, **parameters: object) -> list[Monitor]:
    rows = await connection.fetch(*queries.bind(SQL["monitors"] + SQL[which], **parameters))
    return [record_of(row, Monitor) for row in rows]


def _shard_of(books: Books, id: str) -> Shard | None:
    match = _ID.fullmatch(id)
    number = int(match["shard"], 16) if match else None
    return next((shard for shard in books.shards if shard.number == number), None)


def _changing(books: Books, shard: Shard) -> AbstractAsyncContextManager[Connection]:
    return commits.transaction(shard.background, require_standby=books.options.require_standby)
