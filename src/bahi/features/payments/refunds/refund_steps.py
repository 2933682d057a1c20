"""Drives a refund through its steps. One that the bank sends back after it succeeded is undone.

hold -> send -> check -> book -> undo
                      -> void
"""

from functools import partial

from msgspec.structs import asdict, replace

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Post
from bahi.domain.entries.legs import mirrored
from bahi.domain.errors import Code, Refusal
from bahi.features.payments import records
from bahi.features.payments.charges.payment_steps import book_for, entry_for
from bahi.features.payments.providers import events
from bahi.features.payments.providers.interface import (
    NO_FAILURE,
    Declined,
    Failure,
    Repayment,
    make_once,
)
from bahi.features.payments.providers.providers import Providers
from bahi.features.payments.records import Payment, Refund
from bahi.features.payments.recovery import sightings
from bahi.ledger import Books
from bahi.ledger.rows import record_of, write
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings, requests
from bahi.workflow.circuit_breaker import NoAnswer
from bahi.workflow.steps import Again, Next, Steps

SQL = queries.load(__file__, "refunds")


def saga(providers: Providers) -> Steps:
    """Return the saga that drives refunds."""
    return Steps("refunds", "refund", partial(_step, providers))


def next_step(refund: Refund, repayment: Repayment) -> Next | Again:
    """Return what a refund does next, given how its provider has it."""
    known: dict[str, object] = {"provider_id": repayment.id}
    if repayment.amount != refund.amount and not refund.entry_id:
        # The provider acted on this key before a restore, when another amount was left.
        fee = refund.fee * repayment.amount // refund.amount
        known |= {
            "amount": repayment.amount,
            "fee": fee if repayment.fee is None else repayment.fee,
        }
    match repayment.status:
        case "succeeded" if refund.entry_id:
            return Next("the provider has paid it, as an operator decided", known, wait=None)
        case "succeeded":
            paid = {"step": "book", "refusal": None, **NO_FAILURE}
            return Next("the provider has paid it", known | paid)
        case "failed":
            step = "undo" if refund.entry_id else "book" if repayment.came_back else "void"
            failed = {"step": step, "failure": repayment.failure}
            return Next(f"it failed at the provider: {repayment.failure}", known | failed)
    note, pending = "it is pending at the provider", known | {"state": "pending"}
    if refund.hold_id is None and refund.state in ("created", "unknown"):
        return Next(note, pending | {"step": "hold"})  # It was adopted, and nothing is reserved.
    return Again(note, pending | {"step": "check"})


async def _step(providers: Providers, books: Books, row: Row) -> Next | Again:
    refund = record_of(row, Refund)
    payment = await records.get_payment(books, LEDGER, refund.payment_id)
    match refund.step:
        case "hold":
            outcome = await _hold(books, payment, refund)
        case "book":
            outcome = await _book(books, payment, refund)
        case "void" | "undo":
            outcome = await _give_back(books, payment, refund)
        case _:
            try:
                return await _ask(books, providers, payment, refund)
            except NoAnswer as failure:
                return Again(str(failure), {"state": "unknown"})
    if state := outcome.changes.get("state"):
        event = f"refund.{state}"
        await bookings.announce(books, event, payment.payee, refund.id, payment_id=payment.id)
    return outcome


async def _hold(books: Books, payment: Payment, refund: Refund) -> Next:
    post = _entry(payment, refund, refund.payer)
    held = await bookings.hold(books, refund.id, post)
    if refund.provider_id:  # The provider has it already, so a refusal cannot stop it.
        if isinstance(held, Refusal):
            held = await bookings.hold(books, f"{refund.id}:forced", replace(post, force=True))
        if isinstance(held, Refusal):
            return Next(
                f"its money cannot be reserved: {books.message_of(held)}", {"step": "check"}
            )
        return Next("its money is reserved", {"step": "check", "hold_id": held})
    if isinstance(held, Refusal):
        why = books.message_of(held)
        failed = {"step": None, "state": "failed", "failure": why, **requests.refusal_columns(held)}
        return Next(f"the ledger refused it: {why}", failed, wait=None)
    return Next("its money is reserved", {"step": "send", "hold_id": held})


async def _ask(
    books: Books, providers: Providers, payment: Payment, refund: Refund
) -> Next | Again:
    provider = providers.adapter(books, payment.provider)
    if refund.provider_id:
        return next_step(refund, await provider.repayment(refund.provider_id))
    send = partial(provider.refund, payment, refund)
    find = partial(provider.find_repayment, payment, refund)
    await events.catch_up(books, providers, payment.provider)
    seen = await sightings.find(books, payment.provider, refund.id)
    if seen and seen.charge_id == payment.provider_id:
        return next_step(refund, await provider.repayment(seen.provider_id))
    if seen:
        note = f"its key was used to refund another payment, as {seen.provider_id}"
        return Next(
            note, {"step": "void", **asdict(Failure(Code.IDEMPOTENCY_CONFLICT, None, note))}
        )
    try:
        return next_step(refund, await make_once(provider, refund.created_at, send, find))
    except Declined as declined:
        failed = {"step": "void", **asdict(declined.why)}
        return Next(f"the provider declined it: {declined}", failed)


async def _book(books: Books, payment: Payment, refund: Refund) -> Next:
    post = _entry(payment, refund, refund.payer)
    booked = await book_for(books, payment, refund.id, post, refund.hold_id)
    note = "it is booked"
    done: dict[str, object] = {"entry_id": booked.entry_id}
    if booked.in_suspense:
        note, done["payer"] = "its accounts refused it, so it is in suspense", payment.suspense
    if refund.failure:  # It has come back already.
        return Next(note, done | {"step": "undo"})
    return Next(note, done | {"step": None, "state": "succeeded"}, wait=None)


async def _give_back(books: Books, payment: Payment, refund: Refund) -> Next:
    if refund.step == "undo":
        post = _entry(payment, refund, await _owed_back(books, payment, refund))
        undoing = replace(post, kind="refund.failed", legs=mirrored(post.legs))
        await book_for(books, payment, f"{refund.id}:undo", undoing)
    elif refund.hold_id:
        await bookings.void(books, refund.id, refund.hold_id)
    return Next("its money is given back", {"step": None, "state": "failed"}, wait=None)


async def _owed_back(books: Books, payment: Payment, refund: Refund) -> str:
    """Return the account that gets back the money of a failed refund.

    A release whose sum is not stored yet waits for this refund, so each repeat has the same answer.
    """
    if refund.payer != payment.pending:
        return refund.payer
    is_pending = await write(books, SQL["delay_release"], id=payment.id)
    return refund.payer if is_pending else payment.payee


def _entry(payment: Payment, refund: Refund, payer: str) -> Post:
    legs = bookings.legs(
        refund.currency,
        (payer, refund.amount - refund.fee),
        (payer if payer == payment.suspense else payment.fees, refund.fee),
        (payment.receivable, -refund.amount),
    )
    return entry_for(payment, "refund", refund.reference, legs)
