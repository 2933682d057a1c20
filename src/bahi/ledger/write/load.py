"""Gathering the part of the books that a batch needs, from the writer's cache or the database.

The head comes first. Without its lock, another writer may commit before the rest is read; the draft
is then stale, and its write fails on the head's version.
"""

from collections.abc import Iterable, Sequence
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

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
    Request,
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
from bahi.ledger.write.cache import Cache, Head, Peers
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row

SQL = queries.load(__file__)


class Needs(Struct, frozen=True):
    """What a batch names, and so must be known to decide it."""

    shard: int
    zone: ZoneInfo
    requests: list[Request]
    unusual: list[Command]  # All but the entries that need only their keys and accounts.
    keys: list[str]
    names: set[str]
    has_peers: bool


class Loaded(Struct, frozen=True):
    """The part of the books that a batch needs, as it stood at one head."""

    head: Head
    draft: Draft  # Decisions are made on a copy.
    names: set[str]
    peers: Peers | None
    reading: Reading  # That the draft's time comes from. Check it before anything is written.
    # What was taken on trust, and the write must therefore check.
    is_from_cache: bool  # Wholly, so that its reading is only an estimate.
    unread_keys: list[str]


def needs_of(
    shard: int, zone: ZoneInfo, submissions: Sequence[Submission], more_names: Iterable[str] = ()
) -> Needs:
    """Work out what deciding these submissions needs."""
    requests = [request for submission in submissions for request in submission.requests]
    keys = [request.key for request in requests if request.key is not None]
    names, unusual = set(more_names), []
    for request in requests:
        command = request.command
        names.update(
            load_peers.local_names(request) if request.routing else accounts_named(command)
        )
        if type(command) is not Post or command.corrects or command.fx:
            unusual.append(command)
    keys += [command.refused_key for command in unusual if isinstance(command, Redrive)]
    if has_peers := any(submission.shards != 1 for submission in submissions):
        keys += [command.key for command in unusual if isinstance(command, PassKey)]
        names.update(load_peers.accounts_for(shard, requests))
    return Needs(shard, zone, requests, unusual, keys, names, has_peers)


def from_cache(needs: Needs, cache: Cache, estimate: Reading) -> Loaded | None:
    """Return what a batch needs if its keys are new, or None if the cache lacks some of that."""
    if cache.head is None or any(map(_needs_database, needs.unusual)):
        return None
    draft, names = _draft_at(cache.head, needs, estimate), needs.names
    if needs.has_peers:
        if cache.peers is None or load_peers.ended_holds(needs.unusual):
            return None
        names = names.union(load_peers.fill(draft, needs.requests, cache.peers))
    cache.fill(draft, names)
    if len(draft.accounts) < len(names):
        return None
    peers = cache.peers if needs.has_peers else None
    return Loaded(cache.head, draft, names, peers, estimate, True, needs.keys)


async def from_database(
    connection: Connection,
    needs: Needs,
    recalled: Recalled,
    cache: Cache | None = None,
    *,
    reads_keys: bool = True,
) -> Loaded:
    """Read what a batch needs and the cache lacks. New entries take one round trip."""
    cache = cache or Cache()
    reads_keys = reads_keys or any(isinstance(command, Redrive) for command in needs.unusual)
    keys, asked_names = needs.keys if reads_keys else [], cache.lacks(needs.names)
    asked = clock.elapsed()
    rows = await _head_and_accounts(connection, keys, asked_names)
    head, reading = _head_of(rows[0]), clock.reading_of(rows[0]["now"], asked)
    draft, names = _draft_at(head, needs, reading), set(needs.names)

    if rows[0]["any_key_used"]:
        draft.refusals = await refusals_of(connection, keys)
        draft.claims = await claims_of(connection, needs.shard, keys, recalled)
    if target_ids := {id for command in needs.unusual if (id := target_of(command))}:
        await _load_targets(connection, draft, target_ids, recalled)
    peers = None
    if needs.has_peers:
        peers = cache.peers if cache.head == head else None
        peers = peers or await load_peers.read(connection, needs.shard)
        if keys:
            await load_peers.load_key_owners(connection, draft, keys)
        if ended := load_peers.ended_holds(needs.unusual):
            await load_peers.load_parts(connection, draft, ended, recalled)
        names.update(load_peers.fill(draft, needs.requests, peers))
    names.update(name for state in draft.targets.values() for name in state.entry.accounts)

    if cache.head == head:
        cache.fill(draft, names)
    if unread := names.difference(draft.accounts, asked_names):
        rows += await _head_and_accounts(connection, [], unread)
    for row in rows:
        if name := row["name"]:
            draft.accounts[name] = records.account_of(row)
            draft.counters[name] = records.counters_of(row)

    opens_clearing = needs.has_peers and any(map(is_clearing, names.difference(draft.accounts)))
    if opens_clearing or any(map(_needs_registers, needs.unusual)):
        await _load_registers(connection, draft)
    applies_chart = any(isinstance(command, ApplyChart) for command in needs.unusual)
    if applies_chart and (chart := await records.chart_at(connection)):
        draft.charts[chart.version] = chart
    return Loaded(head, draft, names, peers, reading, False, [] if reads_keys else needs.keys)


def on_top_of(loaded: Loaded, needs: Needs, earlier: Draft) -> Loaded:
    """Return what would have been loaded if the batch that is being written had committed."""
    head, draft = loaded.head.after(earlier), loaded.draft
    draft.seq, draft.ahead_through = head.seq, head.ahead_through
    draft.now, draft.ahead_at = times_after(head.recorded_at, loaded.reading.ledger_time)
    draft.last_account_id = max(draft.last_account_id, earlier.last_account_id)
    for name in earlier.accounts.keys() & loaded.names:
        draft.accounts[name], draft.counters[name] = earlier.accounts[name], earlier.counters[name]
    for key in earlier.claims.keys() & needs.keys:
        draft.claims[key] = earlier.claims[key]
    for key in earlier.refusals.keys() & needs.keys:
        draft.refusals[key] = earlier.refusals[key]
    for id in earlier.targets.keys() & draft.targets.keys():
        draft.targets[id] = earlier.targets[id]
    draft.periods, draft.policy = earlier.periods, earlier.policy
    draft.charts.update(earlier.charts)
    draft.currencies.update(earlier.currencies)
    draft.metadata_keys.update(earlier.metadata_keys)
    return replace(loaded, head=head)


def _head_of(row: Row) -> Head:
    return Head(
        row["turn"],
        row["last_recorded_at"],
        row["seq"],
        row["shards"],
        row["closed_through"],
        row["closing_through"],
        records.policy_of(row),
        row["ahead_through"],
    )


def _draft_at(head: Head, needs: Needs, reading: Reading) -> Draft:
    now, ahead_at = times_after(head.recorded_at, reading.ledger_time)
    if ahead_at:
        marks = [command for command in needs.unusual if isinstance(command, Mark)]
        ahead_at = max([ahead_at, *(mark.deadline for mark in marks if mark.deadline)])
    periods = Periods(head.closed_through, head.closing_through)
    draft = Draft(needs.shard, head.seq, now, needs.zone, head.shards, periods, head.policy)
    draft.ahead_at, draft.ahead_through = ahead_at, head.ahead_through
    return draft


def _needs_database(command: Command) -> bool:
    return isinstance(command, Redrive) or bool(target_of(command)) or _needs_registers(command)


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
