"""Final refusals, and second attempts at them."""

import asyncio
from itertools import chain

from msgspec import Struct

from bahi.domain.access.callers import LEDGER, Caller, require_role
from bahi.domain.commands import Movement, Redrive, RefusedRequest, Request
from bahi.domain.decide import Verdict
from bahi.domain.errors import FINAL, Code, Refusal, invalid, quoted
from bahi.domain.journal import entry_id
from bahi.domain.text import RESERVED_KEY_PREFIX
from bahi.ledger.access import proposals
from bahi.ledger.books import Books
from bahi.ledger.read import records
from bahi.ledger.read.paging import Page, Pager, Paging, Position, Positions, interleaved, seq_range
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import key_ownership
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)


class RefusalState(Struct, frozen=True):
    """A refused request, with the id of the entry that a redrive has since posted."""

    refused: RefusedRequest
    redriven_as: str | None


async def list_refusals(
    books: Books, caller: Caller, key: str | None, code: Code | None, paging: Paging
) -> Page[RefusalState]:
    """Return refusals, newest first. A key with prefixes sees only its own principal's."""
    pager = Pager(books.id, paging, Positions, "refusals", key, code)
    key = key and await outcome_key(books, key)

    async def on(shard: Shard) -> list[tuple[Position, RefusalState]]:
        rows = await shard.reports.query(
            SQL["list"],
            key=key,
            code=code,
            principal=caller.principal if caller.prefixes else None,
            limit=pager.rows_to_fetch,
            **seq_range(pager, shard.number, newest_first=True),
        )
        return [
            (Position(shard.number, row["id"], row["created_at"]), _state_of(shard, row))
            for row in rows
        ]

    shards = [await key_ownership.locate(books, key)] if key else books.shards
    found = list(chain(*await asyncio.gather(*map(on, shards))))
    return interleaved(pager, found, newest_first=True)


async def outcome_key(books: Books, key: str) -> str:
    """Return the key that holds a request's outcome. It differs if the request was proposed."""
    shard = await key_ownership.locate(books, key)
    return (await proposals.decision_keys([shard], [key])).get(key, key)


def _state_of(shard: Shard, row: Row) -> RefusalState:
    posted = row["entry_seq"] and entry_id(shard.number, row["entry_seq"], row["entry_created_at"])
    return RefusalState(records.refused_of(row), posted)


async def redrive_of(books: Books, caller: Caller, key: str, reason: str, force: bool) -> Redrive:
    """Return the command that tries a refused key's movement again."""
    require_role(caller, "operator", "redriving a refusal")
    found = await list_refusals(books, Caller(caller.principal, caller.role), key, None, Paging(1))
    if not found.data:
        raise Refusal(Code.NOT_FOUND, f"no request with the key {quoted(key)} was refused")
    refused = found.data[0].refused
    if refused.movement is None:
        raise invalid(f"{quoted(key)} moved no money: send that request again with a new key")
    if refused.principal == LEDGER.principal and refused.key.startswith(RESERVED_KEY_PREFIX):
        # Its payment, payout or transfer has gone another way, and would not know of this entry.
        raise invalid(f"{quoted(key)} is the ledger's own step, and it has dealt with the refusal")
    # Every attempt claims the first key of its chain.
    return Redrive(refused.redrives or refused.key, refused.movement, reason, force)


def found_key_used(verdict: Verdict) -> bool:
    """Return whether a request was refused because its key was used, and so was not judged."""
    refusal = verdict.result
    if not isinstance(refusal, Refusal):
        return False
    return refusal.code is Code.IDEMPOTENCY_CONFLICT or (verdict.replayed and refusal.code in FINAL)


def another_attempt(request: Request, reason: str) -> Request:
    """Return a redrive of a refused movement. It has no key, since it claims the refused one."""
    movement = request.command
    assert request.key
    assert isinstance(movement, Movement)
    return Request(Redrive(request.key, movement, reason, movement.force), request.caller)
