"""Adopts or dismisses a payment that a provider has, and that a restore has lost.

An adopted payment is booked as the provider has it. Both are manual decisions, which may be
approved long after they were asked for.
"""

import msgspec
from msgspec import Struct
from msgspec.structs import asdict

from bahi.domain.access.callers import (
    LEDGER,
    Caller,
    require_role_everywhere,
)
from bahi.domain.commands import Command, RecordSettings
from bahi.domain.errors import Code, Refusal, invalid, invalid_field, quoted
from bahi.domain.journal import SettingsRecord
from bahi.features.payments import records
from bahi.features.payments.charges import charges, payment_steps
from bahi.features.payments.charges.charges import NewPayment, Plan
from bahi.features.payments.providers import providers
from bahi.features.payments.providers.providers import Providers
from bahi.features.payments.records import Payment
from bahi.features.payments.recovery import sightings
from bahi.ledger import Books
from bahi.ledger.rows import derived_id, fetch, write
from bahi.storage.postgres.connections import Row
from bahi.workflow import requests, settings_records
from bahi.workflow.requests import Answer, Asked
from bahi.workflow.settings_records import StoredRecord

_ADOPTED, _DISMISSED = "payment.adopted", "payment.dismissed"
ACTIONS = (_ADOPTED, _DISMISSED)


class Adoption(Asked, frozen=True, tag=_ADOPTED):
    """An operator's request to book a lost payment, or to name the key that it had."""

    id: str
    payee: str | None = None
    fee: int = 0
    original_key: str | None = None


class Dismissal(Asked, frozen=True, tag=_DISMISSED):
    """An operator's request to stop waiting for a lost payment or refund."""

    id: str
    reason: str


class _Decision(Struct, frozen=True, omit_defaults=True):
    """What the journal keeps of an adoption or a dismissal. It is a stored format."""

    provider: str
    reason: str | None = None
    original_key: str | None = None
    payment: NewPayment | None = None  # None if nothing is to be booked.
    plan: Plan | None = None


async def adopt(
    books: Books, adapters: Providers, caller: Caller, key: str | None, asked: Adoption
) -> Answer[Payment]:
    """Book a lost payment, and tie it or a lost refund to its first key. Return the payment."""
    _require_operator(caller)

    async def decision() -> Command:
        await requests.check_four_eyes(books, caller, unless="rulings")
        seen = await sightings.lost(books, asked.id)
        if asked.original_key:
            await _check_key(books, seen, asked.original_key)
        payment = await _to_book(books, seen, asked)
        plan = None
        if payment:
            setting = (await providers.settings(books))[seen["provider"]]
            plan = await charges.plan_at(books, seen["provider"], setting, payment)
        data = _Decision(seen["provider"], None, asked.original_key, payment, plan)
        return RecordSettings(settings_records.new("rulings", _ADOPTED, asked.id, data))

    verdict = await requests.decide_once(books, caller, key, asked, decision)
    await _apply_all(books, asked.id)
    id = asked.id
    if _is_refund(id):
        id = (await records.refund_row(books, LEDGER, id))["payment_id"]
    await requests.drive(books, payment_steps.saga(adapters), id)
    payment = await records.get_payment(books, LEDGER, id)
    return Answer(payment, verdict.replayed)


async def dismiss(
    books: Books, caller: Caller, key: str | None, asked: Dismissal
) -> Answer[Dismissal]:
    """Stop listing a lost payment, and stop refusing requests that look like it. Book nothing."""
    _require_operator(caller)

    async def decision() -> Command:
        await requests.check_four_eyes(books, caller, unless="rulings")
        data = _Decision((await sightings.lost(books, asked.id))["provider"], asked.reason)
        return RecordSettings(settings_records.new("rulings", _DISMISSED, asked.id, data))

    verdict = await requests.decide_once(books, caller, key, asked, decision)
    await _apply_all(books, asked.id)
    return Answer(asked, verdict.replayed)


async def check_fits(books: Books, record: SettingsRecord) -> None:
    """Refuse a proposed decision on what is no longer lost, or has been recorded since."""
    decision = msgspec.json.decode(record.data, type=_Decision)
    seen = await sightings.lost(books, record.id)
    if decision.original_key:
        await _check_key(books, seen, decision.original_key)
    if decision.payment and await fetch(books, records.SQL["payment"], id=record.id):
        raise Refusal(Code.ALREADY_DECIDED, f"{record.id} has been recorded")


async def apply(books: Books, stored: StoredRecord) -> None:
    """Give a decision its effect. To do so again changes nothing."""
    id, decision = stored.record.id, msgspec.json.decode(stored.record.data, type=_Decision)
    if not (seen := await sightings.find(books, decision.provider, id)):
        return
    # The payment is stored first, so that its key cannot lead to an id that has no row.
    if decision.payment and decision.plan:
        by = stored.stamp.principal
        await charges.add(books, id, decision.payment, decision.plan, terms=seen.terms, by=by)
    await write(
        books,
        sightings.SQL["decide"],
        **asdict(seen),
        provider=decision.provider,
        seq=stored.stamp.seq,
        is_dismissed=stored.record.action == _DISMISSED,
        claimed_by=decision.original_key and _id_from(books, id, decision.original_key),
    )


async def _apply_all(books: Books, id: str) -> None:
    for stored in await settings_records.stored_after(books, ACTIONS, 0):
        if stored.record.id == id:
            await apply(books, stored)


async def _to_book(books: Books, seen: Row, asked: Adoption) -> NewPayment | None:
    """Return the payment to book, or None if it is recorded already and lacks only its key."""
    noun = "refund" if _is_refund(asked.id) else "payment"
    if rows := await fetch(books, records.SQL[noun], id=asked.id):
        if not asked.original_key:
            detail = f"{asked.id} is recorded, so only its original key can be given"
            raise Refusal(Code.ALREADY_DECIDED, detail)
        if asked.payee not in (None, rows[0]["payee"]):
            raise invalid(f"{asked.id} is recorded for {rows[0]['payee']}")
        return None
    if noun == "refund":
        raise invalid(f"{asked.id} is not booked yet: it follows its payment, {seen['charge_id']}")
    if not asked.payee:
        raise invalid_field("to", f"must name the account that {asked.id} was for")
    if asked.fee > seen["amount"]:
        raise invalid_field("fee", "must not be more than amount")
    return NewPayment(
        amount=seen["amount"],
        currency=seen["currency"],
        payee=asked.payee,
        fee=asked.fee,
        payment_method=seen["payment_method"] or "",
        is_manual=True,  # Nobody knows that it was to be captured, unless the provider has done so.
    )


async def _check_key(books: Books, seen: Row, key: str) -> None:
    id = seen["our_id"]
    derived = _id_from(books, id, key)
    if seen["terms"]:
        if derived != id:
            raise invalid(f"{id} was not made under the key {quoted(key)}")
    elif seen["claimed_by"] not in (None, derived):
        raise Refusal(Code.ALREADY_DECIDED, f"{id} has been given another key")
    elif await fetch(books, sightings.SQL["key_in_use"], id=derived, our_id=id):
        raise invalid(f"{quoted(key)} is the key of another payment or refund")


def _require_operator(caller: Caller) -> None:
    require_role_everywhere(caller, "operator", "deciding on an unrecorded payment")


def _is_refund(id: str) -> bool:
    return id.startswith("rf_")


def _id_from(books: Books, like: str, key: str) -> str:
    return derived_id(books, "rf" if _is_refund(like) else "pay", key)
