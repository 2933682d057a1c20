"""Drives a payment through its steps. Each is stored before it is taken, and may be repeated.

    hold -> authorize -> check -> capture -> book -> ripen -> release
                               -> cancel  -> void

`ripen` waits until pending money becomes available. A payment that an operator settled as captured
goes on to `undo` if the provider later says that it ended, or to `correct` if it took another sum.

What follows a call to the provider depends only on what the provider then says of the payment
(`next_step`), whoever asked: the request, a worker or a webhook.
"""

from datetime import datetime, timedelta
from functools import partial

from msgspec.structs import asdict, replace

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Post
from bahi.domain.entries.legs import Legs, mirrored
from bahi.domain.errors import Code, Refusal
from bahi.domain.money import allocate
from bahi.features.payments import records
from bahi.features.payments.providers import events
from bahi.features.payments.providers.interface import (
    NO_FAILURE,
    Charge,
    Declined,
    Failure,
    Provider,
    make_once,
)
from bahi.features.payments.providers.providers import SANDBOX, Providers
from bahi.features.payments.records import Payment
from bahi.features.payments.recovery import manual_entries, sightings
from bahi.ledger import Books
from bahi.ledger.clock import CLOCK
from bahi.ledger.rows import record_of
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings, steps
from bahi.workflow.circuit_breaker import NoAnswer
from bahi.workflow.steps import Again, Next, Steps

SQL = queries.load(__file__, "charges")

_CHECK_EVERY = timedelta(days=1)  # The webhook that says an authorisation lapsed may be lost.
_REFUND_WAIT = timedelta(seconds=5)
# The 16th try comes after half an hour. The next wide looks are the 32nd, the 64th and so on.
_FIRST_WIDE_LOOK = 16
_OVER = ("captured", "ended")


def saga(providers: Providers) -> Steps:
    """Return the saga that drives payments."""
    return Steps("payments", "payment", partial(_step, providers))


def entry_for(payment: Payment, kind: str, reference: str, legs: Legs) -> Post:
    """Return an entry whose metadata names this payment."""
    return bookings.entry(
        kind,
        reference,
        legs,
        payment_id=payment.id,
        provider=payment.provider,
        order=payment.order_reference,
        sandbox=True if payment.provider == SANDBOX else None,
    )


async def book_for(
    books: Books, payment: Payment, key: str, post: Post, hold_id: str | None = None
) -> bookings.Booked:
    """Book money that a payment's provider has moved, in suspense if its accounts refuse it."""
    return await bookings.book(
        books, key, post, hold_id=hold_id, outside=payment.receivable, suspense=payment.suspense
    )


def fee_on(payment: Payment, amount: int) -> int:
    """Return our fee on a part of a payment, pro rata."""
    return allocate(amount, [payment.amount - payment.fee, payment.fee])[1]


def next_step(payment: Payment, charge: Charge) -> Next | Again:
    """Return what a payment does next, given how its provider has it."""
    known: dict[str, object] = {"provider_id": charge.id}
    match charge.status:
        case "captured":
            taken = {"step": "book", "ask_at": None, **_captured(payment, charge), **NO_FAILURE}
            return Next("the provider has captured it", known | taken)
        case "ended":
            why = asdict(charge.why) if charge.why and not payment.failure else {}
            note = f"the provider has ended it: {_cause(charge)}"
            return Next(note, known | {"step": "void", "ask_at": None} | why)
        case "needs_customer":
            giving_up = {"step": "cancel", "intent": "cancel", "failure": "authentication_required"}
            return Next("the provider wants the customer to act", known | giving_up)
        case "authorized" if payment.failure:
            # Its caller may have heard that it failed, and charged again.
            late = {"step": "cancel", "intent": "cancel"}
            return Next("the provider has authorised it too late", known | late)
        case "authorized":
            authorized = known | {"step": payment.intent or "check", "state": "authorized"}
            wait = timedelta() if payment.intent else _CHECK_EVERY
            return Next("the provider has authorised it", authorized, wait)
    return Again("the provider is still processing it", known)


def correction_for(payment: Payment, charge: Charge) -> Next | None:
    """Return how to correct a payment that was settled as captured, if the provider disagrees."""
    if charge.status == "ended":
        note = f"the provider has ended it, against the operator's decision: {_cause(charge)}"
        return Next(note, {"step": "undo", **(asdict(charge.why) if charge.why else {})})
    if charge.status == "captured" and charge.received not in (0, payment.capture_amount):
        return Next(
            "the provider has captured another amount than was decided", {"step": "correct"}
        )
    return None


def _cause(charge: Charge) -> str:
    return charge.why.failure if charge.why else "cancelled"


def _captured(payment: Payment, charge: Charge) -> dict[str, int]:
    amount = charge.received or payment.capture_amount
    fee = payment.capture_fee if amount == payment.capture_amount else fee_on(payment, amount)
    # A capture's own fee is known only to the provider if a restore has lost that request.
    if charge.sighting and charge.sighting.fee is not None:
        fee = min(charge.sighting.fee, amount)
    return {"capture_amount": amount, "capture_fee": fee}


async def announce_state(books: Books, payment: Payment, outcome: Next | Again) -> None:
    """Announce a payment's new state. Call it before storing that, so no crash loses the event."""
    state = outcome.changes.get("state", payment.state)
    if state not in (payment.state, "unknown"):
        await bookings.announce(books, f"payment.{state}", payment.payee, payment.id)


async def _step(providers: Providers, books: Books, row: Row) -> Next | Again:
    payment = record_of(row, Payment)
    outcome: Next | Again
    match payment.step:
        case "hold":
            outcome = await _hold(books, payment)
        case "book":
            outcome = await _book(books, payment)
        case "void":
            outcome = await _void(books, payment)
        case "ripen":
            outcome = await _fix_release(books, payment)
        case "release":
            outcome = await _release(books, payment)
        case "undo":
            outcome = await _undo(books, payment)
        case "correct":
            outcome = await _correct(books, providers.adapter(books, payment.provider), payment)
        case _:
            try:
                if payment.provider_id is None:
                    outcome = await _authorize(books, providers, payment, row["tries"])
                else:
                    provider = providers.adapter(books, payment.provider)
                    outcome = await _ask(provider, payment, payment.provider_id)
            except NoAnswer as failure:
                is_routine = payment.step == "check" and payment.state == "authorized"
                return Again(str(failure), {} if is_routine else {"state": "unknown"})
    await announce_state(books, payment, outcome)
    return outcome


async def _hold(books: Books, payment: Payment) -> Next:
    """Place the hold first, so that a payment which the ledger refuses never reaches the card."""
    held = await bookings.hold(books, payment.id, _sale(payment, payment.amount, payment.fee))
    if isinstance(held, Refusal):
        return await _refused(books, payment, held, None)
    if payment.pending:  # The hold is on the pending account, so try the payee's rules too.
        direct = _sale(replace(payment, pending=None), payment.amount, payment.fee)
        trial = await bookings.trial(books, f"{payment.id}:trial", direct)
        if isinstance(refusal := trial.result, Refusal):
            return await _refused(books, payment, refusal, held)
    return Next("its hold is placed", {"step": "authorize", "hold_id": held})


async def _refused(books: Books, payment: Payment, refusal: Refusal, hold_id: str | None) -> Next:
    why = books.message_of(refusal)
    note = f"the ledger refused it: {why}"
    failed = {"hold_id": hold_id, **asdict(Failure(refusal.code, None, why))}
    if await sightings.find(books, payment.provider, payment.id):
        # It reached the card before a restore, so it is booked or cancelled as the provider has it.
        return Next(note, failed | {"step": "authorize"})
    if hold_id:
        return Next(note, failed | {"step": "void"})
    return Next(note, failed | {"step": None, "state": "failed"}, wait=None)


async def _ask(provider: Provider, payment: Payment, charge_id: str) -> Next | Again:
    if payment.step not in ("capture", "cancel"):
        return next_step(payment, await provider.charge(charge_id))
    try:
        act = provider.capture if payment.step == "capture" else provider.cancel
        if (charge := await act(payment)).status in _OVER:
            return next_step(payment, charge)
        raise NoAnswer("the provider is still processing it")  # Its key will only say so again.
    except (Declined, NoAnswer) as trouble:
        # Either may mean that it has already ended, one way or the other.
        charge = await provider.charge(charge_id)
        if charge.status in _OVER:
            return next_step(payment, charge)
        if isinstance(trouble, NoAnswer):
            raise
        if payment.step == "cancel":
            return Again(f"the provider will not cancel it: {trouble}")
        giving_up = {"step": "cancel", "intent": "cancel", **asdict(trouble.why)}
        return Next(f"the provider will not capture it: {trouble}", giving_up)


async def _authorize(
    books: Books, providers: Providers, payment: Payment, tries: int
) -> Next | Again:
    provider = providers.adapter(books, payment.provider)
    send = partial(provider.authorize, payment)
    find = partial(provider.find_charge, payment, _where_to_look(provider, payment, tries))
    await events.catch_up(books, providers, payment.provider)
    try:
        if seen := await sightings.find(books, payment.provider, payment.id):
            charge = await provider.charge(seen.provider_id)
        else:
            charge = await make_once(provider, payment.created_at, send, find)
    except Declined as declined:
        failed = {"step": "void", "provider_id": declined.provider_id, **asdict(declined.why)}
        return Next(f"the provider declined it: {declined}", failed)
    if charge.is_other_than(payment):
        note = f"its key was used for a different request, which the provider has as {charge.id}"
        return Next(
            note, {"step": "void", **asdict(Failure(Code.IDEMPOTENCY_CONFLICT, None, note))}
        )
    if charge.status == "captured":
        if waiting := await manual_entries.before_capture(books, payment, charge):
            return waiting
        await events.queue_refunds_and_disputes(books, provider, payment.provider, charge.id)
    return next_step(payment, charge)


def _where_to_look(provider: Provider, payment: Payment, tries: int) -> datetime | None:
    """Return the time around which to look for a payment, or now and then None, for all times."""
    if tries >= _FIRST_WIDE_LOOK and tries.bit_count() == 1:
        return None
    now = CLOCK.estimate()
    return now if now - payment.created_at <= provider.key_life else payment.created_at


async def _book(books: Books, payment: Payment) -> Next:
    sale = _sale(payment, payment.capture_amount, payment.capture_fee)
    booked = await book_for(books, payment, payment.id, sale, payment.hold_id)
    done = {"state": "captured", "entry_id": booked.entry_id, "in_suspense": booked.in_suspense}
    if booked.in_suspense:
        return Next("its accounts refused it, so it is in suspense", done | {"step": None}, None)
    if not payment.pending:
        return Next("it is booked", done | {"step": None}, wait=None)
    delay = timedelta(seconds=payment.available_after)
    later = {"step": "ripen", "available_at": await books.now() + delay}
    return Next("it is booked as pending", done | later, delay)


async def _void(books: Books, payment: Payment) -> Next:
    if payment.hold_id:
        await bookings.void(books, payment.id, payment.hold_id)
    state = "failed" if payment.failure else "cancelled"
    return Next("its hold is released", {"step": None, "state": state}, wait=None)


async def _fix_release(books: Books, payment: Payment) -> Next:
    """Work out how much pending money becomes available.

    A new or undone refund raises the payment's version, so the sum is stored only if it saw all.
    """
    refunds = [
        refund
        for refund in await records.refunds_of(books, payment.id)
        if refund.payer == payment.pending
    ]
    if any(refund.step for refund in refunds):
        return Next("its release waits for a refund", wait=_REFUND_WAIT)
    refunded = sum(refund.amount - refund.fee for refund in refunds if refund.state == "succeeded")
    left = payment.capture_amount - payment.capture_fee - refunded
    return Next("its delay is over", {"step": "release", "released": left})


async def _release(books: Books, payment: Payment) -> Next:
    assert payment.pending
    if left := payment.released:
        legs = bookings.legs(payment.currency, (payment.pending, left), (payment.payee, -left))
        post = entry_for(payment, "payment.released", payment.id, legs)
        await bookings.insist(books, f"{payment.id}:release", replace(post, force=left < 0))
    return Next("it is available", {"step": None}, wait=None)


async def _undo(books: Books, payment: Payment) -> Next | Again:
    """Take back a sale that never happened. Its refunds go first, so that its share is whole."""
    if waiting := await manual_entries.before_capture(books, payment):
        return waiting
    standing = [
        refund
        for refund in await records.refunds_of(books, payment.id)
        if refund.state != "failed" or refund.step
    ]
    for refund in standing:
        await _end_refund(books, refund.id)
    if standing:
        return Again(f"it waits for {standing[0].id} to be undone")
    legs = mirrored(_sale_legs_now(payment, payment.capture_amount, payment.capture_fee))
    undone = await _rebook(books, payment, "undo", "payment.undone", legs)
    state = "failed" if payment.failure else "cancelled"
    done = {"step": None, "state": state, "available_at": None, "ask_at": None}
    return Next("its entries are undone", done | {"undo_entry_id": undone}, wait=None)


async def _end_refund(books: Books, id: str) -> None:
    row = await records.refund_row(books, LEDGER, id)
    # One that is at work on the ledger finishes that first, and is ended at the next try.
    if row["step"] in ("send", "check") or (row["step"] is None and row["state"] != "failed"):
        step = "undo" if row["entry_id"] else "void"
        failed = {"step": step, "failure": "payment_not_captured", "ask_at": None}
        await steps.redirect(books, "refunds", row, Next("its payment was never captured", failed))


async def _correct(books: Books, provider: Provider, payment: Payment) -> Next | Again:
    """Book the difference between what an operator settled and what the provider captured."""
    assert payment.provider_id
    charge = await provider.charge(payment.provider_id)
    if waiting := await manual_entries.before_capture(books, payment, charge):
        return waiting
    taken = _captured(payment, charge)
    amount = taken["capture_amount"] - payment.capture_amount
    fee = taken["capture_fee"] - payment.capture_fee
    await _rebook(
        books, payment, "correct", "payment.corrected", _sale_legs_now(payment, amount, fee)
    )
    note, done = "the difference is booked", {**taken, "ask_at": None}
    if payment.available_at and payment.released is None:
        delay = max(payment.available_at - await books.now(), timedelta())
        return Next(note, done | {"step": "ripen"}, delay)
    return Next(note, done | {"step": None}, wait=None)


async def _rebook(books: Books, payment: Payment, act: str, kind: str, legs: Legs) -> str:
    post = entry_for(payment, kind, payment.id, legs)
    return (await book_for(books, payment, f"{payment.id}:{act}", post)).entry_id


def _sale_legs_now(payment: Payment, amount: int, fee: int) -> Legs:
    """Return the legs of a sale, on the accounts that have this payment's money now."""
    return bookings.legs(
        payment.currency,
        (payment.receivable, amount),
        (payment.holder, fee - amount),
        (payment.suspense if payment.in_suspense else payment.fees, -fee),
    )


def _sale(payment: Payment, amount: int, fee: int) -> Post:
    legs = bookings.legs(
        payment.currency,
        (payment.receivable, amount),
        (payment.pending or payment.payee, fee - amount),
        (payment.fees, -fee),
    )
    return entry_for(payment, "payment", payment.id, legs)
