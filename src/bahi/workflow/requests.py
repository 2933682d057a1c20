"""Callers' requests, each carried out once and always given its first answer.

A notice in the journal claims the caller's key, so it is in the ledger's one namespace, and holds
the ids that the request was given. All that follows is safe to repeat under those ids.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import sha256
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller, require_role, require_template
from bahi.domain.commands import (
    Announce,
    Command,
    RejectedRequest,
    Request,
    encode_command,
)
from bahi.domain.decide import Verdict
from bahi.domain.errors import FINAL, Code, Fault, Refusal, invalid
from bahi.domain.journal import Matter, Notice
from bahi.ledger import Books, submit_one
from bahi.ledger.access import proposals
from bahi.ledger.rows import fetch, new_id, write_for
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.workflow import steps

SQL = queries.load(__file__)

Result = TypeVar("Result")

_DRIVE_SECONDS = 15
_POLL_SECONDS = 0.05


class Asked(Struct, frozen=True, omit_defaults=True, tag_field="event"):
    """What a caller sent. Its tag is its event in the feed. It is hashed, so rename no field."""


class Claim(Struct, frozen=True):
    """The ids that a request was given, as its notice in the journal holds them."""

    id: str  # Of what the request makes, or acts on.
    request_id: str


class Answer(Struct, Generic[Result], frozen=True):
    """A request's first result, and whether this was a replay."""

    result: Result
    replayed: bool


class Repeated(Refusal):
    """The refusal that this key has had before."""


async def answer_once(
    books: Books,
    caller: Caller,
    key: str | None,
    asked: Asked,
    *,
    id: str,
    account: str | None,
    check: Callable[[], Awaitable[object]],
    carry_out: Callable[[Claim], Awaitable[Result]],
    shape: type[Result],
) -> Answer[Result]:
    """Carry out a request once for its key, and give every repeat the first answer.

    `check` may refuse a new request. `carry_out` may have been begun by an earlier copy.
    """
    require_role(caller, "service", "moving money")
    require_template(caller, None)  # The writer would refuse it too, but `check` opens accounts.
    if key is None:
        raise invalid("the Idempotency-Key header is required")

    async def notice() -> Command:
        await check_four_eyes(books, caller)
        await check()
        data = msgspec.json.encode(Claim(id, new_id("rq"))).decode()
        return Announce(Notice(str(asked.__struct_config__.tag), data, account))

    verdict = await decide_once(books, caller, key, asked, notice)
    assert isinstance(verdict.result, Notice)
    claim = msgspec.json.decode(verdict.result.data, type=Claim)
    kept = await _kept(books, claim) if verdict.replayed else None
    kept = kept or await _keep(books, claim, carry_out)
    refusal, result = msgspec.json.decode(kept, type=tuple[RejectedRequest | None, msgspec.Raw])
    if refusal:
        raise (Repeated if verdict.replayed else Refusal)(
            refusal.code, refusal.detail, refusal.facts
        )
    return Answer(msgspec.json.decode(result, type=shape), verdict.replayed)


async def decide_once(
    books: Books,
    caller: Caller,
    key: str | None,
    asked: Asked,
    command: Callable[[], Awaitable[Command]],
) -> Verdict:
    """Write the command that a request makes, under its key, and raise any refusal.

    The key is tied to what the caller sent. It is looked up even if the command cannot be made now,
    so that a repeat gets its first answer.
    """
    try:
        made = await command()
    except Refusal as refusal:
        made = RejectedRequest.of(refusal)
    fingerprint = None if key is None else sha256(encode_command(asked)).digest()[:8]
    verdict = await submit_one(books, Request(made, caller, key, fingerprint))
    if isinstance(result := verdict.result, Refusal):
        if verdict.replayed and result.code in FINAL:
            raise Repeated(result.code, result.detail, result.facts)
        raise result
    return verdict


async def check_four_eyes(
    books: Books, caller: Caller, unless: Matter | None = None, matter: Matter = "entries"
) -> None:
    """Refuse an operator who needs four eyes for this.

    The ledger posts a saga's entries in its own name, so the writer would let them pass.
    """
    covers = (await proposals.get_policy(books)).covers if caller.is_operator else ()
    if matter in covers and unless not in covers:
        other_way = "do without force" if matter == "forced" else "use a service's key"
        remedy = f"have it cover {unless} too" if unless else other_way
        detail = f"an operator may not do this alone while the policy covers {matter}: {remedy}"
        raise Refusal(Code.FORBIDDEN, detail)


async def drive(books: Books, saga: steps.Steps, id: str) -> None:
    """Run a saga for as long as a caller should wait. A worker finishes whatever is left."""
    with suppress(TimeoutError, Fault):
        async with asyncio.timeout(_DRIVE_SECONDS):
            await steps.drive(books, saga, id)
            is_claimed = SQL["is_claimed"].replace("{table}", saga.table)
            while await fetch(books, is_claimed, id=id):  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)


def refusal_columns(refusal: Refusal) -> dict[str, object]:
    """Return the columns in which a saga's row keeps the refusal that stopped it."""
    whole = msgspec.json.encode(RejectedRequest.of(refusal)).decode()
    return {"refusal": refusal.code, "refused_with": whole}


def refusal_in(row: Row, reason: str | None) -> Refusal:
    """Return the refusal that a saga's row keeps. An older row has only a code and a reason."""
    if row["refused_with"]:
        return msgspec.json.decode(row["refused_with"], type=RejectedRequest).refusal
    return Refusal(Code(row["refusal"]), reason or "")


async def _kept(books: Books, claim: Claim) -> bytes | None:
    rows = await fetch(books, SQL["first_answer"], id=claim.request_id)
    return rows[0]["answer"] if rows else None


async def _keep(
    books: Books, claim: Claim, carry_out: Callable[[Claim], Awaitable[object]]
) -> bytes:
    try:
        answer = msgspec.json.encode((None, await carry_out(claim)))
    except Refusal as refusal:
        if refusal.code not in FINAL:
            raise
        answer = msgspec.json.encode((RejectedRequest.of(refusal), None))
    id = claim.request_id
    is_first = await write_for(books, id, SQL["keep_answer"], id=id, answer=answer)
    return answer if is_first else await _kept(books, claim) or answer
