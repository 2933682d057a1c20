"""Records refunds, as callers ask for them and as providers report them."""

from hashlib import sha256

from msgspec import Struct

from bahi.domain.access.callers import LEDGER, Caller
from bahi.domain.errors import Code, Refusal, invalid, invalid_field, with_amounts
from bahi.domain.money import allocate
from bahi.features.payments import records
from bahi.features.payments.providers import events
from bahi.features.payments.providers.interface import Repayment
from bahi.features.payments.providers.providers import Providers
from bahi.features.payments.records import Payment, Refund
from bahi.features.payments.recovery import sightings
from bahi.features.payments.recovery.sightings import Likeness
from bahi.features.payments.refunds import refund_steps
from bahi.ledger import Books
from bahi.ledger.rows import derived_id, fetch, record_of, write_for
from bahi.workflow import requests
from bahi.workflow.requests import Answer, Asked, Claim

MAX_REFUNDS = 100  # Of one payment.


class NewRefund(Asked, frozen=True, tag="refund.requested"):
    """A request to refund a payment."""

    payment_id: str
    amount: int | None = None  # By default, all that is left.
    fee: int | None = None  # How much of it comes out of our fee. By default, pro rata.


class _Made(Struct, frozen=True):
    """A refund that the provider has made already."""

    provider_id: str
    reference: str
    amount: int
    fee: int | None


async def create(
    books: Books, adapters: Providers, caller: Caller, key: str | None, asked: NewRefund
) -> Answer[Refund]:
    """Make a refund once for this key, and take it as far as it will go now."""
    payment = await records.get_payment(books, caller, asked.payment_id)
    derived = derived_id(books, "rf", key or "")

    async def check() -> None:
        await events.catch_up_or_refuse(books, adapters, payment.provider)
        id = await _first_id(books, key, derived, payment, asked)
        if not await _was_made(books, key, id, payment, asked):
            await _shares(books, payment, await records.refunds_of(books, payment.id), asked)
        elif payment.state != "captured":
            # `exceeds_original` would use up the key of a refund that the provider has made.
            detail = f"the capture of {payment.id} is still being recovered; nothing happened"
            raise Refusal(Code.UNAVAILABLE, detail)

    async def carry_out(claim: Claim) -> Refund:
        id = claim.id
        if not await fetch(books, records.SQL["refund"], id=id):
            id = await _first_id(books, key, id, payment, asked)
            seen = await sightings.find(books, payment.provider, id)
            wanted: NewRefund | _Made = asked
            if seen and seen.charge_id == payment.provider_id:
                fee = asked.fee if seen.fee is None else seen.fee
                wanted = _Made(seen.provider_id, id, seen.amount, fee)
            await _add(books, id, payment.id, wanted, caller.principal)
        await requests.drive(books, refund_steps.saga(adapters), id)
        refund = await records.get_refund(books, LEDGER, id)
        if refund.refusal:
            raise requests.refusal_in(await records.refund_row(books, LEDGER, id), refund.failure)
        return refund

    return await requests.answer_once(
        books,
        caller,
        key,
        asked,
        id=derived,
        account=payment.payee,
        check=check,
        carry_out=carry_out,
        shape=Refund,
    )


async def adopt_refund(books: Books, payment: Payment, repayment: Repayment) -> bool:
    """Record a refund that the provider has and we do not. Return False if a request raced it.

    One that we made before a restore keeps its id, so that its key finds it when it is resent.
    """
    id = reference = repayment.refund_id or ""
    if not id or await _is_taken(books, id, payment, repayment):
        digest = sha256(repayment.id.encode()).hexdigest()[:12]
        id, reference = f"rf_{payment.id.removeprefix('pay_')[:11]}{digest}", repayment.id
    made = _Made(repayment.id, reference, repayment.amount, repayment.fee)
    await _add(books, id, payment.id, made, payment.provider)
    return bool((await records.refund_row(books, LEDGER, id))["provider_id"] == repayment.id)


async def _is_taken(books: Books, id: str, payment: Payment, repayment: Repayment) -> bool:
    return any(
        row["payment_id"] != payment.id or row["provider_id"] not in (None, repayment.id)
        for row in await fetch(books, records.SQL["refund"], id=id)
    )


async def _first_id(
    books: Books, key: str | None, id: str, payment: Payment, asked: NewRefund
) -> str:
    """Return the id that a request had before any restore. Refuse it if that is in doubt."""
    likeness = Likeness(
        payment.provider, payment.currency, asked.amount, charge_id=payment.provider_id
    )
    alike = await sightings.lookalikes(books, id, likeness)
    if not alike.in_doubt or await sightings.find(books, payment.provider, id):
        return alike.own or id
    if asked.amount:
        raise sightings.in_doubt(key, alike.in_doubt[0])
    refunds = await records.refunds_of(books, payment.id)
    if missing := set(alike.in_doubt) - {refund.id for refund in refunds}:
        detail = f"the refund {min(missing)} is still being recovered; nothing happened"
        raise Refusal(Code.UNAVAILABLE, detail)
    # A request for the rest can be the resending only of a refund that left nothing.
    earlier = [made for made in refunds if not made.terms or made.created_by == payment.provider]
    if _left(payment, earlier)[0] <= 0:
        raise sightings.in_doubt(key, alike.in_doubt[-1])
    return id


async def _was_made(
    books: Books, key: str | None, id: str, payment: Payment, asked: NewRefund
) -> bool:
    """Return True if this request made a refund before a restore. Refuse it if another did."""
    if seen := await sightings.find(books, payment.provider, id):
        is_its_own, amount, fee = seen.charge_id == payment.provider_id, seen.amount, seen.fee
    elif rows := await fetch(books, records.SQL["refund"], id=id):
        refund = record_of(rows[0], Refund)
        is_its_own, amount, fee = refund.payment_id == payment.id, refund.amount, refund.fee
    else:
        return False
    if not is_its_own or asked.amount not in (None, amount) or asked.fee not in (None, fee):
        raise sightings.conflict(key, id)
    return True


async def _add(books: Books, id: str, payment_id: str, asked: NewRefund | _Made, by: str) -> None:
    while True:
        row = await records.payment_row(books, LEDGER, payment_id)
        payment, refunds = record_of(row, Payment), await records.refunds_of(books, payment_id)
        if any(refund.id == id for refund in refunds):
            return
        if isinstance(asked, NewRefund):
            amount, fee = await _shares(books, payment, refunds, asked)
            start = {"step": "hold", "provider_id": None, "reference": id}
        else:
            amount = asked.amount
            fee = _fee_share(amount, *_left(payment, refunds)) if asked.fee is None else asked.fee
            # It is read again once it is stored: word of its failure may have come in between.
            start = {
                "step": "check",
                "provider_id": asked.provider_id,
                "reference": asked.reference,
            }
        await write_for(
            books,
            payment_id,
            refund_steps.SQL["add_refund"],
            id=id,
            payment_id=payment_id,
            turn=row["turn"],
            amount=amount,
            fee=min(fee, amount),
            payer=payment.holder,
            terms=sightings.terms_of(books, payment_id),
            by=by,
            **start,
        )


async def _shares(
    books: Books, payment: Payment, refunds: list[Refund], asked: NewRefund
) -> tuple[int, int]:
    """Return a refund's amount, and the part of it that comes out of our fee."""
    if payment.state != "captured":
        raise Refusal(Code.EXCEEDS_ORIGINAL, f"{payment.id} is {payment.state}, and not captured")
    if payment.step == "undo":
        raise Refusal(
            Code.EXCEEDS_ORIGINAL, f"{payment.id} was never captured, and is being undone"
        )
    if len(refunds) >= MAX_REFUNDS:
        raise invalid(f"a payment has at most {MAX_REFUNDS} refunds")
    left, fee_left = _left(payment, refunds)
    disputed = sum(dispute.withdrawn for dispute in await records.disputes_of(books, payment.id))
    refundable = max(left - disputed, 0)
    amount = asked.amount or refundable
    if not 0 < amount <= refundable:
        raise with_amounts(
            Code.EXCEEDS_ORIGINAL,
            "{payment} has {limit} left to refund",
            payment.currency,
            amount=amount,
            limit=refundable,
            payment=payment.id,
        )
    fee = _fee_share(amount, left, fee_left) if asked.fee is None else asked.fee
    if fee > amount:
        raise invalid_field("fee", "must not be more than amount")
    if fee > fee_left:
        raise with_amounts(
            Code.EXCEEDS_ORIGINAL,
            "{payment} has {limit} of its fee left",
            payment.currency,
            field="fee",
            amount=fee,
            limit=fee_left,
            payment=payment.id,
        )
    return amount, fee


def _left(payment: Payment, refunds: list[Refund]) -> tuple[int, int]:
    """Return what is left of a payment and of its fee. A refund of unknown outcome counts."""
    standing = [refund for refund in refunds if refund.state != "failed"]
    return (
        payment.capture_amount - sum(refund.amount for refund in standing),
        max(payment.capture_fee - sum(refund.fee for refund in standing), 0),
    )


def _fee_share(amount: int, left: int, fee_left: int) -> int:
    """Return a refund's share of the fee that is left, so that the last refund empties both."""
    if not fee_left:
        return 0
    return min(allocate(amount, [max(left - fee_left, 0), fee_left])[1], fee_left)
