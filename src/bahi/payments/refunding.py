"""Refunds, as callers ask for them and as providers report them."""

from hashlib import sha256

from bahi.books import requests
from bahi.books.ledger import Books
from bahi.books.requests import Answer, Asked, Claim
from bahi.books.rows import new_id, record_of, write
from bahi.domain.access import LEDGER, Caller
from bahi.domain.errors import Code, Refusal, invalid, units
from bahi.domain.money import allocate
from bahi.payments import records, refund_steps
from bahi.payments.provider import Repayment
from bahi.payments.providers import Providers
from bahi.payments.records import Payment, Refund
from bahi.storage import queries

SQL = queries.load("bahi.payments", "payments")

MAX_REFUNDS = 100  # Of one payment.


class NewRefund(Asked, frozen=True, tag="refund.requested"):
    payment_id: str
    amount: int | None = None  # None: all that is left.
    fee: int | None = None  # How much of it comes out of our fee. None: pro rata.


async def create(
    books: Books, adapters: Providers, caller: Caller, key: str | None, asked: NewRefund
) -> Answer[Refund]:
    payment, _ = await records.get_payment(books, caller, asked.payment_id)

    async def check() -> None:
        await _shares(books, payment, await records.refunds_of(books, payment.id), asked)

    async def carry_out(claim: Claim) -> Refund:
        await _add(books, claim.id, payment.id, asked, caller.principal)
        await requests.drive(books, refund_steps.saga(adapters), claim.id)
        refund, _ = await records.get_refund(books, LEDGER, claim.id)
        if refund.refusal:
            raise Refusal(refund.refusal, refund.failure or "")
        return refund

    return await requests.answer_once(
        books,
        caller,
        key,
        asked,
        id=new_id("rf"),
        account=payment.payee,
        check=check,
        carry_out=carry_out,
        shape=Refund,
    )


async def adopt(books: Books, payment: Payment, repayment: Repayment) -> None:
    """One that was made at the provider. Its money has gone, so nothing may refuse it."""
    digest = sha256(repayment.id.encode()).hexdigest()[:12]
    id = f"rf_{payment.id.removeprefix('pay_')[:11]}{digest}"
    await _add(books, id, payment.id, repayment, payment.provider)


async def _add(
    books: Books, id: str, payment_id: str, asked: NewRefund | Repayment, by: str
) -> None:
    while True:
        row = await records.payment_row(books, LEDGER, payment_id)
        payment, refunds = record_of(row, Payment), await records.refunds_of(books, payment_id)
        if any(refund.id == id for refund in refunds):
            return
        if isinstance(asked, NewRefund):
            amount, fee = await _shares(books, payment, refunds, asked)
            start = {"step": "hold", "provider_id": None, "reference": id}
        else:
            amount, fee = asked.amount, _fee_share(asked.amount, *_left(payment, refunds))
            # It is read again once it is stored: word of its failure may have come in between.
            start = {"step": "check", "provider_id": asked.id, "reference": asked.id}
        await write(
            books,
            SQL["add_refund"],
            id=id,
            payment_id=payment_id,
            turn=row["turn"],
            amount=amount,
            fee=fee,
            payer=_payer(payment),
            by=by,
            **start,
        )


async def _shares(
    books: Books, payment: Payment, refunds: list[Refund], asked: NewRefund
) -> tuple[int, int]:
    """The amount, and the part of it that comes out of our fee."""
    if payment.state != "captured":
        raise Refusal(Code.EXCEEDS_ORIGINAL, f"{payment.id} is {payment.state}, and not captured")
    if len(refunds) >= MAX_REFUNDS:
        raise invalid(f"a payment has at most {MAX_REFUNDS} refunds")
    left, fee_left = _left(payment, refunds)
    disputed = sum(it.withdrawn for it in await records.disputes_of(books, payment.id))
    refundable = max(left - disputed, 0)
    amount = asked.amount or refundable
    if not 0 < amount <= refundable:
        detail = f"{payment.id} has {refundable} left to refund {units(payment.currency)}"
        raise Refusal(Code.EXCEEDS_ORIGINAL, detail)
    fee = _fee_share(amount, left, fee_left) if asked.fee is None else asked.fee
    if fee > amount:
        raise invalid("fee must not be more than amount")
    if fee > fee_left:
        detail = f"{payment.id} has {fee_left} of its fee left {units(payment.currency)}"
        raise Refusal(Code.EXCEEDS_ORIGINAL, detail)
    return amount, fee


def _left(payment: Payment, refunds: list[Refund]) -> tuple[int, int]:
    """One whose outcome is unknown counts."""
    standing = [refund for refund in refunds if refund.state != "failed"]
    return (
        payment.capture_amount - sum(refund.amount for refund in standing),
        max(payment.capture_fee - sum(refund.fee for refund in standing), 0),
    )


def _fee_share(amount: int, left: int, fee_left: int) -> int:
    """Of what is left, and not of the original, so that the last refund empties both."""
    if not fee_left:
        return 0
    return min(allocate(amount, [max(left - fee_left, 0), fee_left])[1], fee_left)


def _payer(payment: Payment) -> str:
    """Where the payee's share is now."""
    if payment.in_suspense:
        return payment.suspense
    return payment.pending if payment.pending and payment.released is None else payment.payee
