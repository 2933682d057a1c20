"""An operator's word on a payment or a refund whose provider will not say what became of it."""

from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

from bahi.books import instructions, requests, steps
from bahi.books.instructions import Given
from bahi.books.ledger import Books
from bahi.books.requests import Answer, Asked
from bahi.books.rows import Record, record_of
from bahi.domain.access import LEDGER, Caller, require_every_account, require_role
from bahi.domain.commands import Command, Instruct
from bahi.domain.errors import Code, Fault, Refusal, invalid
from bahi.payments import payment_steps, records, refund_steps
from bahi.payments.providers import Providers
from bahi.storage.connections import Row

Noun = Literal["payment", "refund"]

_ACTIONS: dict[str, Noun] = {"payment.settled": "payment", "refund.settled": "refund"}
_AT_THE_PROVIDER = ("authorize", "send", "check", "capture", "cancel")


class Settlement(Asked, frozen=True, tag="settled"):
    noun: Noun
    id: str
    moved: bool  # Whether the provider took, or repaid, the money.
    reason: str


class _Ruling(Struct, frozen=True):
    moved: bool
    reason: str
    stuck_at: datetime  # It may be approved late, and then holds only if nothing has changed.


async def settle(
    books: Books,
    adapters: Providers,
    caller: Caller,
    key: str | None,
    asked: Settlement,
    shape: type[Record],
) -> Answer[Record]:
    require_role(caller, "operator", f"settling a {asked.noun}")
    require_every_account(caller, f"settling a {asked.noun}")
    row = await _row(books, asked.noun, asked.id)

    async def ruling() -> Command:
        await requests.check_not_alone(books, caller, unless="rulings")
        if not row["stuck_at"]:
            detail = f"{asked.id} has not waited ten minutes for its provider, so it is not settled"
            raise Refusal(Code.CONDITION_FAILED, detail)
        if row["step"] not in _AT_THE_PROVIDER:
            cause = steps.history_of(row)[-1].note
            detail = f"{asked.id} waits for the ledger, and goes on once this is mended: {cause}"
            raise Refusal(Code.CONDITION_FAILED, detail)
        if asked.moved and asked.noun == "payment" and not row["provider_id"]:
            raise invalid(f"{asked.id} was never sent for capture, so it can only have failed")
        data = _Ruling(asked.moved, asked.reason, row["stuck_at"])
        return Instruct(
            instructions.instruction("rulings", f"{asked.noun}.settled", asked.id, data)
        )

    verdict = await requests.decide_once(books, caller, key, asked, ruling)
    saga = payment_steps.saga if asked.noun == "payment" else refund_steps.saga
    try:
        for given in await instructions.given_after(books, list(_ACTIONS), 0):
            if given.instruction.id == asked.id:
                await _apply(books, given)
        await requests.drive(books, saga(adapters), asked.id)
        return Answer(record_of(await _row(books, asked.noun, asked.id), shape), verdict.replayed)
    except Fault as fault:
        detail = f"the ruling is recorded, and a worker will carry it out; read {asked.id}"
        raise Fault(Code.OUTCOME_UNKNOWN, detail) from fault


class Follower:
    """Applies rulings that were approved later. One that has had its effect never has another."""

    def __init__(self) -> None:
        self._seq = 0

    async def catch_up(self, books: Books) -> None:
        for given in await instructions.given_after(books, list(_ACTIONS), self._seq):
            await _apply(books, given)
            self._seq = given.stamp.seq


async def _apply(books: Books, given: Given) -> None:
    noun, id = _ACTIONS[given.instruction.action], given.instruction.id
    ruling = msgspec.json.decode(given.instruction.data, type=_Ruling)
    changes: dict[str, object] = {"step": "book", "failure": None}
    if not ruling.moved:
        changes = {"step": "void", "failure": "settled_by_an_operator"}
        if noun == "payment":
            changes["intent"] = "cancel"  # Should its authorisation come to light after all.
    finding = "moved" if ruling.moved else "did not move"
    note = f"{given.stamp.principal} ruled that the money {finding}: {ruling.reason}"
    while (row := await _row(books, noun, id))["stuck_at"] == ruling.stuck_at:
        await steps.redirect(books, f"{noun}s", row, steps.Next(note, changes))


async def _row(books: Books, noun: Noun, id: str) -> Row:
    find = records.payment_row if noun == "payment" else records.refund_row
    return await find(books, LEDGER, id)
