"""A payment's saga. A step is stored before it is taken, and each may be taken any number of times.

    hold -> authorize -> check -> capture -> book -> ripen -> release
                               -> cancel  -> void

What follows a call to the provider depends only on what the provider then says of the payment
(`after`), whoever asked: the request, a worker or a webhook.
"""

from datetime import timedelta
from functools import partial

from msgspec.structs import replace

from bahi.books import booking
from bahi.books.ledger import Books
from bahi.books.outside import NoAnswer
from bahi.books.rows import record_of
from bahi.books.steps import Again, Next, Steps
from bahi.domain.commands import Post
from bahi.domain.errors import Refusal
from bahi.domain.legs import Legs
from bahi.domain.money import allocate
from bahi.payments import records
from bahi.payments.provider import Charge, Declined, Provider, make_once
from bahi.payments.providers import SANDBOX, Providers
from bahi.payments.records import Payment
from bahi.storage.connections import Row

_CHECK_EVERY = timedelta(days=1)  # In case the webhook is lost that says an authorisation lapsed.
_REFUND_WAIT = timedelta(seconds=5)
_OVER = ("captured", "ended")


def saga(providers: Providers) -> Steps:
    return Steps("payments", "payment", partial(_step, providers))


def entry_for(payment: Payment, kind: str, reference: str, legs: Legs) -> Post:
    return booking.entry(
        kind,
        reference,
        legs,
        payment_id=payment.id,
        provider=payment.provider,
        order=payment.order_reference,
        sandbox=True if payment.provider == SANDBOX else None,
    )


def fee_on(payment: Payment, amount: int) -> int:
    return allocate(amount, [payment.amount - payment.fee, payment.fee])[1]


def after(payment: Payment, charge: Charge) -> Next | Again:
    known: dict[str, object] = {"provider_id": charge.id}
    match charge.status:
        case "captured":
            amount = charge.received or payment.capture_amount
            fee = (
                payment.capture_fee if amount == payment.capture_amount else fee_on(payment, amount)
            )
            taken = {"step": "book", "capture_amount": amount, "capture_fee": fee, "failure": None}
            return Next("the provider has captured it", known | taken)
        case "ended":
            failure = payment.failure or charge.failure
            note = f"the provider has ended it: {charge.failure or 'cancelled'}"
            return Next(note, known | {"step": "void", "failure": failure})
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


async def tell(books: Books, payment: Payment, outcome: Next | Again) -> None:
    """Before the state is stored, so that a crash cannot lose its event."""
    state = outcome.changes.get("state", payment.state)
    if state not in (payment.state, "unknown"):
        await booking.announce(books, f"payment.{state}", payment.payee, payment.id)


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
            outcome = await _ripen(books, payment)
        case "release":
            outcome = await _release(books, payment)
        case _:
            try:
                outcome = await _ask(providers.adapter(books, payment.provider), payment)
            except NoAnswer as silence:
                is_routine = payment.step == "check" and payment.state == "authorized"
                return Again(str(silence), {} if is_routine else {"state": "unknown"})
    await tell(books, payment, outcome)
    return outcome


async def _hold(books: Books, payment: Payment) -> Next:
    """First, so that a payment which the account's rules refuse never reaches the card."""
    held = await booking.hold(books, payment.id, _sale(payment, payment.amount, payment.fee))
    if isinstance(held, Refusal):
        failed = {"step": None, "state": "failed", "failure": held.code}
        return Next(f"the ledger refused it: {held.detail}", failed, wait=None)
    if payment.pending:  # Then the hold is not on the payee, who must take the money in the end.
        direct = _sale(replace(payment, pending=None), payment.amount, payment.fee)
        trial = await booking.trial(books, f"{payment.id}:trial", direct)
        if isinstance(refusal := trial.result, Refusal):
            failed = {"step": "void", "hold_id": held, "failure": refusal.code}
            return Next(f"the ledger refused it: {refusal.detail}", failed)
    return Next("its hold is placed", {"step": "authorize", "hold_id": held})


async def _ask(provider: Provider, payment: Payment) -> Next | Again:
    if payment.provider_id is None:
        return await _authorize(provider, payment)
    if payment.step not in ("capture", "cancel"):
        return after(payment, await provider.charge(payment.provider_id))
    try:
        act = provider.capture if payment.step == "capture" else provider.cancel
        if (charge := await act(payment)).status in _OVER:
            return after(payment, charge)
        raise NoAnswer("the provider is still processing it")  # Its key will only say so again.
    except (Declined, NoAnswer) as trouble:
        # Either may mean that it has already ended, one way or the other.
        charge = await provider.charge(payment.provider_id)
        if charge.status in _OVER:
            return after(payment, charge)
        if isinstance(trouble, NoAnswer):
            raise
        if payment.step == "cancel":
            return Again(f"the provider will not cancel it: {trouble}")
        giving_up = {"step": "cancel", "intent": "cancel", "failure": str(trouble)}
        return Next(f"the provider will not capture it: {trouble}", giving_up)


async def _authorize(provider: Provider, payment: Payment) -> Next | Again:
    send, find = partial(provider.authorize, payment), partial(provider.find_charge, payment)
    try:
        return after(payment, await make_once(provider, payment.created_at, send, find))
    except Declined as declined:
        failed = {"step": "void", "failure": str(declined), "provider_id": declined.provider_id}
        return Next(f"the provider declined it: {declined}", failed)


async def _book(books: Books, payment: Payment) -> Next:
    booked = await booking.book(
        books,
        payment.id,
        _sale(payment, payment.capture_amount, payment.capture_fee),
        hold_id=payment.hold_id,
        outside=payment.receivable,
        suspense=payment.suspense,
    )
    done = {"state": "captured", "entry_id": booked.entry_id, "in_suspense": booked.in_suspense}
    if booked.in_suspense:
        return Next("its accounts refused it, so it is in suspense", done | {"step": None}, None)
    if not payment.pending:
        return Next("it is booked", done | {"step": None}, wait=None)
    delay = timedelta(seconds=payment.available_after)
    later = {"step": "ripen", "available_at": await books.now() + delay}
    return Next("it is booked as pending", done | later, delay)


async def _void(books: Books, payment: Payment) -> Next:
    assert payment.hold_id
    await booking.void(books, payment.id, payment.hold_id)
    state = "failed" if payment.failure else "cancelled"
    return Next("its hold is released", {"step": None, "state": state}, wait=None)


async def _ripen(books: Books, payment: Payment) -> Next:
    """A new or undone refund takes the payment's turn, so this sum is stored only if it saw all."""
    refunds = [
        it for it in await records.refunds_of(books, payment.id) if it.payer == payment.pending
    ]
    if any(refund.step for refund in refunds):
        return Next("its release waits for a refund", wait=_REFUND_WAIT)
    refunded = sum(it.amount - it.fee for it in refunds if it.state == "succeeded")
    left = payment.capture_amount - payment.capture_fee - refunded
    return Next("its delay is over", {"step": "release", "released": left})


async def _release(books: Books, payment: Payment) -> Next:
    assert payment.pending
    if left := payment.released:
        legs = booking.legs(payment.currency, (payment.pending, left), (payment.payee, -left))
        post = entry_for(payment, "payment.released", payment.id, legs)
        await booking.insist(books, f"{payment.id}:release", replace(post, force=left < 0))
    return Next("it is available", {"step": None}, wait=None)


def _sale(payment: Payment, amount: int, fee: int) -> Post:
    legs = booking.legs(
        payment.currency,
        (payment.receivable, amount),
        (payment.pending or payment.payee, fee - amount),
        (payment.fees, -fee),
    )
    return entry_for(payment, "payment", payment.id, legs)
