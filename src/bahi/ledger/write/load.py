"""Reading the part of the books that a batch needs.

The head is read first and the accounts last. Without the head's lock, another writer may commit in
between; the draft is then complete, though stale, and its write fails on the head's version.
"""

from collections.abc import Iterable, Sequence
from zoneinfo import ZoneInfo

from msgspec import Struct

from bahi.domain.clocks import Reading, times_after
from bahi.domain.commands import (
    ApplyChart,
    Command,
    DeclareMetadataKey,
    OpenAccount,
    Post,
    Redrive,
    RefusedRequest,
    RegisterCurrency,
    Submission,
    accounts_named,
    target_of,
)
from bahi.domain.draft import Draft
from bahi.domain.journal import Change, MetadataKey, Periods, Record
from bahi.domain.money import Currency
from bahi.domain.sharding.clearing import is_clearing
from bahi.domain.sharding.messages import Deliver, Mark, PassKey
from bahi.ledger import clock
from bahi.ledger.read import records
from bahi.ledger.read.records import NOTHING_RECALLED, Recalled
from bahi.ledger.write import load_peers
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row

SQL = queries.load(__file__)


class Loaded(Struct, frozen=True):
    """The part of the books that was read for a batch, and the head's version at the time."""

    version: int  # The column `turn`, which counts commits.
    draft: Draft  # As it was read. Decisions are made on a copy.
    keys: list[str]
    names: set[str]
    reading: Reading  # That the draft's time comes from. Check it before anything is written.


async def load(
    connection: Connection,
    shard: int,
    zone: ZoneInfo,
    submissions: Sequence[Submission],
    recalled: Recalled,
    more_names: Iterable[str] = (),
) -> Loaded:
    """Read all that deciding these submissions needs. New entries take one round trip."""
    requests = [request for submission in submissions for request in submission.requests]
    commands = [request.command for request in requests]
    keys = [request.key for request in requests if request.key is not None]
    keys += [command.refused_key for command in commands if isinstance(command, Redrive)]
    names = {name for command in commands for name in accounts_named(command)}.union(more_names)
    if has_peers := any(submission.shards != 1 for submission in submissions):
        keys += [command.key for command in commands if isinstance(command, PassKey)]
        names.update(load_peers.accounts_for(shard, requests))
    target_ids = {id for command in commands if (id := target_of(command))}

    asked = clock.elapsed()
    rows = await _head_and_accounts(connection, keys, names)
    head = rows[0]
    reading = clock.reading_of(head["now"], asked)
    now, ahead_at = times_after(head["last_recorded_at"], reading.ledger_time)
    if ahead_at:
        marks = [command for command in commands if isinstance(command, Mark)]
        ahead_at = max([ahead_at, *(mark.deadline for mark in marks if mark.deadline)])
    periods = Periods(head["closed_through"], head["closing_through"])
    draft = Draft(shard, head["seq"], now, zone, head["shards"], periods, records.policy_of(head))
    draft.ahead_at, draft.ahead_through = ahead_at, head["ahead_through"]
    named = len(names)
    if head["any_key_used"]:
        draft.refusals = await refusals_of(connection, keys)
        draft.claims = await claims_of(connection, shard, keys, recalled)
    if target_ids:
        await _load_targets(connection, draft, target_ids, recalled)
        names.update(name for state in draft.targets.values() for name in state.entry.accounts)
    if has_peers:
        names.update(await load_peers.load(connection, draft, requests, keys, recalled))
    if head["any_key_used"] or target_ids or len(names) > named:
        rows = await _head_and_accounts(connection, [], names)
    for row in rows:
        if name := row["name"]:
            draft.accounts[name] = records.account_of(row)
            draft.counters[name] = records.counters_of(row)
    opens_clearing = has_peers and any(map(is_clearing, names - draft.accounts.keys()))
    if opens_clearing or any(map(_needs_registers, commands)):
        await _load_registers(connection, draft)
    applies_chart = any(isinstance(command, ApplyChart) for command in commands)
    if applies_chart and (chart := await records.chart_at(connection)):
        draft.charts[chart.version] = chart
    return Loaded(head["turn"], draft, keys, names, reading)


def on_top_of(loaded: Loaded, earlier: Draft) -> Loaded:
    """Return what would have been read if the batch that is being written had committed."""
    draft = loaded.draft.copy()
    draft.seq = earlier.seq
    draft.now, draft.ahead_at = times_after(earlier.recorded_at, loaded.reading.ledger_time)
    draft.ahead_through = earlier.seq if earlier.ahead_at else earlier.ahead_through
    draft.last_account_id = max(draft.last_account_id, earlier.last_account_id)
    for name in earlier.accounts.keys() & loaded.names:
        draft.accounts[name], draft.counters[name] = earlier.accounts[name], earlier.counters[name]
    for key in earlier.claims.keys() & loaded.keys:
        draft.claims[key] = earlier.claims[key]
    for key in earlier.refusals.keys() & loaded.keys:
        draft.refusals[key] = earlier.refusals[key]
    for id in earlier.targets.keys() & draft.targets.keys():
        draft.targets[id] = earlier.targets[id]
    draft.periods, draft.policy = earlier.periods, earlier.policy
    draft.charts.update(earlier.charts)
    draft.currencies.update(earlier.currencies)
    draft.metadata_keys.update(earlier.metadata_keys)
    return Loaded(loaded.version + 1, draft, loaded.keys, loaded.names, loaded.reading)


async def _head_and_accounts(connection: Connection, keys: list[str], names: set[str]) -> list[Row]:
    statement = queries.bind(SQL["head_and_accounts"], keys=keys, names=list(names))
    return await connection.fetch(*statement)


async def refusals_of(connection: Connection, keys: list[str]) -> dict[str, RefusedRequest]:
    """Return the final refusals that are stored under these keys."""
    rows = await connection.fetch(*queries.bind(SQL["refusals"], keys=keys))
    return {row["key"]: records.refused_of(row) for row in rows}


async def claims_of(
    connection: Connection, shard: int, keys: list[str], recalled: Recalled = NOTHING_RECALLED
) -> dict[str, Record]:
    """Return the records that have used these keys."""
    claims = await connection.fetch(*queries.bind(SQL["claims"], keys=keys))
    by_seq = await records.records_at(
        connection, shard, [claim["seq"] for claim in claims], recalled
    )
    return {claim["key"]: by_seq[claim["seq"]] for claim in claims}


async def _load_targets(
    connection: Connection, draft: Draft, ids: set[str], recalled: Recalled
) -> None:
    entries = await records.entries_named(connection, draft.shard, ids, recalled)
    # Reversing a refund gives its amount back to the entry that it refunded.
    earlier = {entry.target_id or "" for entry in entries if entry.type in ("refund", "reversal")}
    entries += await records.entries_named(connection, draft.shard, earlier - ids, recalled)
    for state in await records.states_of(connection, draft.shard, entries):
        draft.targets[state.entry.id] = state


def _needs_registers(command: Command) -> bool:
    match command:
        case Post():
            return command.fx is not None
        case Redrive():
            return _needs_registers(command.movement)
        case Deliver():
            return isinstance(command.record, Change)
    return isinstance(command, OpenAccount | RegisterCurrency | DeclareMetadataKey | ApplyChart)


async def _load_registers(connection: Connection, draft: Draft) -> None:
    for row in await connection.fetch(SQL["currencies"]):
        draft.currencies[row["code"]] = Currency(row["code"], row["scale"])
    for row in await connection.fetch(SQL["metadata_keys"]):
        draft.metadata_keys[row["name"]] = MetadataKey(row["name"])
    draft.last_account_id = await connection.fetchval(SQL["last_account_id"])
