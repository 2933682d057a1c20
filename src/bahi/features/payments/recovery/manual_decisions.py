"""Applies an operator's decision on a payment or a refund whose provider gives no answer.

The provider has the last word, so it is still asked until it confirms or overturns the decision. In
the journal and in the policy of four eyes, these decisions are called `rulings`.
"""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import (
    LEDGER,
    Caller,
    require_role_everywhere,
)
from bahi.domain.commands import Command, RecordSettings
from bahi.domain.errors import Code, Refusal, invalid
from bahi.domain.journal import SettingsRecord
from bahi.features.payments import records
from bahi.features.payments.charges import payment_steps
from bahi.features.payments.providers import events
from bahi.features.payments.providers.interface import NO_FAILURE, Message
from bahi.features.payments.providers.providers import Providers
from bahi.features.payments.records import Refund
from bahi.features.payments.recovery import unrecorded
from bahi.features.payments.refunds import refund_steps
from bahi.ledger import Books
from bahi.ledger.rows import Record, fetch, new_id, record_of, write
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.workflow import requests, settings_records, steps
from bahi.workflow.circuit_breaker import NoAnswer
from bahi.workflow.requests import Answer, Asked
from bahi.workflow.settings_records import StoredRecord

SQL = queries.load(__file__)

Noun = Literal["payment", "refund"]

ACTIONS: dict[str, Noun] = {"payment.settled": "payment", "refund.settled": "refund"}
_AT_THE_PROVIDER = ("authorize", "send", "check", "capture", "cancel")
_FIRST_ASK = timedelta(minutes=1)


class Settlement(Asked, frozen=True, tag="settled"):
    """An operator's request to say what became of a stuck payment or refund."""

    noun: Noun
    id: str
    moved: bool  # Whether the provider took, or repaid, the money.
    reason: str


class _Decision(Struct, frozen=True):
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
    """Record the decision, apply it, and return the payment or refund as it then stands."""
    require_role_everywhere(caller, "operator", f"settling a {asked.noun}")
    row = await _row(books, asked.noun, asked.id)

    async def decision() -> Command:
        await requests.check_four_eyes(books, caller, unless="rulings")
        if not row["stuck_at"]:
            detail = f"{asked.id} has not waited ten minutes for its provider, so it is not settled"
            raise Refusal(Code.CONDITION_FAILED, detail)
        if row["step"] not in _AT_THE_PROVIDER:
            cause = steps.history_of(row)[-1].note
            detail = f"{asked.id} waits for the ledger, and goes on once this is mended: {cause}"
            raise Refusal(Code.CONDITION_FAILED, detail)
        if asked.moved and asked.noun == "payment" and not row["provider_id"]:
            raise invalid(f"{asked.id} was never sent for capture, so it can only have failed")
        data = _Decision(asked.moved, asked.reason, row["stuck_at"])
        return RecordSettings(
            settings_records.new("rulings", f"{asked.noun}.settled", asked.id, data)
        )

    verdict = await requests.decide_once(books, caller, key, asked, decision)
    saga = payment_steps.saga if asked.noun == "payment" else refund_steps.saga
    for stored in await settings_records.stored_after(books, list(ACTIONS), 0):
        if stored.record.id == asked.id:
            await _apply(books, stored)
    await requests.drive(books, saga(adapters), asked.id)
    return Answer(record_of(await _row(books, asked.noun, asked.id), shape), verdict.replayed)


async def check_fits(books: Books, record: SettingsRecord) -> None:
    """Refuse a proposed decision if its payment or refund has moved on since."""
    row = await _row(books, ACTIONS[record.action], record.id)
    if row["stuck_at"] != msgspec.json.decode(record.data, type=_Decision).stuck_at:
        raise Refusal(Code.ALREADY_DECIDED, f"{record.id} has moved on")


class DecisionFollower:
    """Applies the decisions that were approved later. None has its effect twice."""

    def __init__(self) -> None:
        self._seq = 0

    async def catch_up(self, books: Books) -> None:
        """Apply each decision that has been recorded since the last call."""
        for stored in await settings_records.stored_after(
            books, [*ACTIONS, *unrecorded.ACTIONS], self._seq
        ):
            apply = _apply if stored.record.action in ACTIONS else unrecorded.apply
            await apply(books, stored)
            self._seq = stored.stamp.seq


async def ask_again(adapters: Providers, books: Books) -> None:
    """Ask the providers about manually settled payments and refunds, and queue what they say."""
    for table, ask in (("payments", _ask_of_payment), ("refunds", _ask_of_refund)):
        for [id] in await fetch(books, SQL["to_ask"].replace("{table}", table)):
            with suppress(NoAnswer):  # It is asked again later.
                await ask(books, adapters, id)
            await write(books, SQL["ask_later"].replace("{table}", table), id=id)


async def stop_asking(books: Books, table: str, row: Row) -> None:
    """Stop asking the provider about a payment or a refund, unless its row has changed."""
    await write(books, SQL["stop_asking"].replace("{table}", table), **row)


async def _ask_of_payment(books: Books, adapters: Providers, id: str) -> None:
    payment = await records.get_payment(books, LEDGER, id)
    provider, charge_id = adapters.adapter(books, payment.provider), payment.provider_id
    # If it was made at a later attempt than its first, the events show it.
    if not charge_id and (found := await provider.find_charge(payment, payment.created_at)):
        charge_id = found.id
    if charge_id:
        message = Message(new_id("ask"), "payment", charge_id, charge_id, id)
        await events.store(books, payment.provider, [message])


async def _ask_of_refund(books: Books, adapters: Providers, id: str) -> None:
    row = await _row(books, "refund", id)
    refund = record_of(row, Refund)
    payment = await records.get_payment(books, LEDGER, refund.payment_id)
    provider = adapters.adapter(books, payment.provider)
    found = await (
        provider.repayment(refund.provider_id)
        if refund.provider_id
        else provider.find_repayment(payment, refund)
    )
    if found and found.status != "pending":
        message = Message(new_id("ask"), "refund", found.id, found.charge_id)
        await events.store(books, payment.provider, [message])
        await stop_asking(books, "refunds", row)


async def _apply(books: Books, stored: StoredRecord) -> None:
    noun, id = ACTIONS[stored.record.action], stored.record.id
    decision = msgspec.json.decode(stored.record.data, type=_Decision)
    changes: dict[str, object] = {"step": "book", **NO_FAILURE}
    if not decision.moved:
        changes = {"step": "void", "failure": "settled_by_an_operator"}
        if noun == "payment":
            changes["intent"] = "cancel"  # Should its authorisation come to light after all.
    changes["ask_at"] = stored.stamp.created_at + _FIRST_ASK
    finding = "moved" if decision.moved else "did not move"
    note = f"{stored.stamp.principal} ruled that the money {finding}: {decision.reason}"
    while (row := await _row(books, noun, id))["stuck_at"] == decision.stuck_at:
        await steps.redirect(books, f"{noun}s", row, steps.Next(note, changes))


async def _row(books: Books, noun: Noun, id: str) -> Row:
    find = records.payment_row if noun == "payment" else records.refund_row
    return await find(books, LEDGER, id)
