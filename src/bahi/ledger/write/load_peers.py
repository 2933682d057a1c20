"""Finding what else a batch needs in a ledger of several shards: keys' owners, reserves, parts."""

from collections.abc import Iterator, Sequence

from msgspec.json import decode

from bahi.domain.commands import ChangeAccount, Command, Request, accounts_named, depends_on
from bahi.domain.draft import Draft
from bahi.domain.journal import Entry
from bahi.domain.sharding import clearing, peers
from bahi.domain.sharding.messages import (
    Deliver,
    KeyOwnership,
    Release,
    Reserve,
    ReserveCredits,
    ShardMessage,
)
from bahi.ledger.read import records
from bahi.ledger.read.records import Recalled
from bahi.ledger.write.cache import Peers
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection

SQL = queries.load(__file__, "load")


def local_names(request: Request) -> list[str]:
    """Return the accounts that a request names, but for those it brings from other shards."""
    remote = request.routing.remote_accounts if request.routing else {}
    names = accounts_named(request.command)
    return [name for name in names if name not in remote] if remote else names


def accounts_for(shard: int, requests: Sequence[Request]) -> Iterator[str]:
    """Yield the accounts that shard messages name, and the clearing accounts that entries need."""
    for request in requests:
        if isinstance(request.command, ShardMessage):
            yield from peers.accounts_of(request.command, shard)
        for seen in request.routing.remote_accounts.values() if request.routing else ():
            yield clearing.clearing_account(shard, seen.account.shard, seen.account.terms.currency)


def ended_holds(commands: Sequence[Command]) -> list[str]:
    """Return the ids of the other shards' holds whose endings these commands deliver."""
    return [entry.target_id or "" for entry in _arriving(commands) if entry.ending]


async def read(connection: Connection, shard: int) -> Peers:
    """Read every reserve that stands, and the last records from and for each shard."""
    reserves = await connection.fetch(SQL["reserves"])
    received = await connection.fetch(SQL["received"])
    sent = await connection.fetch(*queries.bind(SQL["sent"], shard=shard))
    return Peers(
        {row["saga"]: decode(row["reserve"], type=Reserve) for row in reserves},
        {row["source"]: row["id"] for row in received},
        {row["peer"]: row["id"] for row in sent},
    )


async def load_key_owners(connection: Connection, draft: Draft, keys: list[str]) -> None:
    """Add to a draft the owners of those keys that its shard has passed on."""
    for row in await connection.fetch(*queries.bind(SQL["passed_keys"], keys=keys)):
        draft.key_owners[row["key"]] = KeyOwnership(row["shard"], row["passes"])


async def load_parts(
    connection: Connection, draft: Draft, ids: list[str], recalled: Recalled
) -> None:
    """Add to a draft its shard's parts of these entries of other shards."""
    parts = await records.parts_named(connection, draft.shard, ids, recalled)
    for state in await records.states_of(connection, draft.shard, parts):
        draft.targets[state.entry.id] = state


def fill(draft: Draft, requests: Sequence[Request], known: Peers) -> list[str]:
    """Add the state that concerns other shards to a draft. Return more accounts that it needs."""
    draft.received.update(known.received)
    draft.sent.update(known.sent)
    reserves = _reserves_for(requests, known) if known.reserves else []
    draft.reserves.update((reserve.saga, reserve) for reserve in reserves)
    names = [name for reserve in reserves for name in reserve.demand.accounts]
    for state in draft.targets.values():
        if span := state.entry.span:
            names += clearing.part_accounts(span, draft.shard, draft.shard)
    return names


def _reserves_for(requests: Sequence[Request], known: Peers) -> list[Reserve]:
    """Return the reserves that these requests end, and those that may be in their way."""
    commands = [request.command for request in requests]
    asked = [command for command in commands if isinstance(command, Reserve | ReserveCredits)]
    if any(map(depends_on, commands)) or any(reserve.demand.pins for reserve in asked):
        return list(known.reserves.values())
    if any(isinstance(command, ChangeAccount) for command in commands):
        return list(known.reserves.values())
    sagas = {command.saga for command in commands if isinstance(command, Release)}
    sagas |= {entry.span.saga for entry in _arriving(commands) if entry.span and entry.span.saga}
    keys = {reserve.key for reserve in asked} | {request.key for request in requests}
    keys.discard(None)
    return [
        reserve
        for reserve in known.reserves.values()
        if reserve.saga in sagas or reserve.key in keys or reserve.demand.pins
    ]


def _arriving(commands: Sequence[Command]) -> list[Entry]:
    delivered = [command.record for command in commands if isinstance(command, Deliver)]
    return [record for record in delivered if isinstance(record, Entry)]
