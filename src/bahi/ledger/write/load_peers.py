"""Reading what else a batch needs in a ledger of several shards: keys' owners, reserves, parts."""

from collections.abc import Iterator, Sequence

from msgspec.json import decode

from bahi.domain.commands import Request, depends_on
from bahi.domain.draft import Draft
from bahi.domain.journal import Entry
from bahi.domain.sharding import clearing, peers
from bahi.domain.sharding.messages import (
    Deliver,
    KeyOwnership,
    PassKey,
    Release,
    Reserve,
    ShardMessage,
)
from bahi.ledger.read import records
from bahi.ledger.read.records import Recalled
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection

SQL = queries.load(__file__, "load")


def accounts_for(shard: int, requests: Sequence[Request]) -> Iterator[str]:
    """Yield the accounts that shard messages name, and the clearing accounts that entries need."""
    for request in requests:
        if isinstance(request.command, ShardMessage):
            yield from peers.accounts_of(request.command, shard)
        for seen in request.routing.remote_accounts.values() if request.routing else ():
            yield clearing.clearing_account(shard, seen.account.shard, seen.account.terms.currency)


async def load(
    connection: Connection,
    draft: Draft,
    requests: Sequence[Request],
    keys: list[str],
    recalled: Recalled,
) -> list[str]:
    """Add the state that concerns other shards to a draft. Return more accounts to load."""
    commands = [request.command for request in requests]
    deliveries = [command for command in commands if isinstance(command, Deliver)]
    arriving = [delivery.record for delivery in deliveries if isinstance(delivery.record, Entry)]
    if keys:
        for row in await connection.fetch(*queries.bind(SQL["passed_keys"], keys=keys)):
            draft.key_owners[row["key"]] = KeyOwnership(row["shard"], row["passes"])
    if deliveries:
        for row in await connection.fetch(SQL["received"]):
            draft.received[row["source"]] = row["seq"]
    if ended := [entry.target_id or "" for entry in arriving if entry.ending]:
        parts = await records.parts_named(connection, draft.shard, ended, recalled)
        for state in await records.states_of(connection, draft.shard, parts):
            draft.targets[state.entry.id] = state
    await _load_reserves(connection, draft, requests, arriving)

    names = [
        name for reserve in draft.reserves.values() if reserve for name in reserve.demand.accounts
    ]
    for state in draft.targets.values():
        names += state.entry.accounts
        if span := state.entry.span:
            names += clearing.part_accounts(span, draft.shard, draft.shard)
    return names


async def _load_reserves(
    connection: Connection, draft: Draft, requests: Sequence[Request], arriving: list[Entry]
) -> None:
    commands = [request.command for request in requests]
    asked = [command for command in commands if isinstance(command, Reserve)]
    sagas = [command.saga for command in commands if isinstance(command, Release)]
    sagas += [entry.span.saga for entry in arriving if entry.span and entry.span.saga]
    if any(map(depends_on, commands)) or any(reserve.demand.depends_on for reserve in asked):
        rows = await connection.fetch(SQL["all_reserves"])
    elif not all(isinstance(command, PassKey) for command in commands):
        keys = [reserve.key for reserve in asked] + [
            request.key for request in requests if request.key
        ]
        rows = await connection.fetch(*queries.bind(SQL["reserves"], sagas=sagas, keys=keys))
    else:
        return
    for row in rows:
        draft.reserves[row["saga"]] = decode(row["reserve"], type=Reserve)
