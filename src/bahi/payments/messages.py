"""Providers' webhooks. Each is stored, and then the provider is asked how things stand now.

Nothing in a message is believed, so it does no harm if it comes twice, late or out of order.
"""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from functools import partial

from msgspec.structs import asdict, astuple

from bahi.books import booking, steps
from bahi.books.ledger import Books
from bahi.books.outside import NoAnswer
from bahi.books.rows import fetch, record_of, write
from bahi.books.steps import Again, Next, Steps
from bahi.domain.access import LEDGER
from bahi.domain.errors import Code, Fault, invalid, quoted
from bahi.domain.text import parse_text
from bahi.payments import payment_steps, providers, records, refund_steps, refunding
from bahi.payments.provider import Missing, Provider, Repayment
from bahi.payments.providers import Providers
from bahi.payments.records import Payment, Refund
from bahi.storage import queries
from bahi.storage.connections import Row

SQL = queries.load("bahi.payments", "payments")

_DONE = Next("it is dealt with", wait=None)
_BUSY = Again("what it concerns is being worked on")
_LOOK_FOR = timedelta(days=1)  # Time for an operator to mend an API key of the wrong account.


def saga(adapters: Providers) -> Steps:
    return Steps("provider_messages", "provider_message", partial(_step, adapters), at_once=4)


async def receive(
    books: Books, adapters: Providers, name: str, body: bytes, headers: Mapping[str, str]
) -> None:
    if name not in await providers.settings(books):
        raise invalid(f"there is no provider {quoted(name)}")
    try:
        message = adapters.adapter(books, name).message(body, headers)
    except NoAnswer:
        raise Fault(Code.UNAVAILABLE, "this server cannot check that provider's events") from None
    if message:
        for id in filter(None, astuple(message)):
            parse_text(id, "an id in the event")
        await write(books, SQL["add_message"], provider=name, **asdict(message))


async def forget_old(books: Books) -> None:
    await write(books, SQL["forget_messages"])


async def _step(adapters: Providers, books: Books, message: Row) -> Next | Again:
    provider = adapters.adapter(books, message["provider"])
    on = {"payment": _on_payment, "refund": _on_refund, "dispute": _on_dispute}[message["subject"]]
    try:
        return await on(books, provider, message)
    except Missing:
        if datetime.now(UTC) - message["received_at"] < _LOOK_FOR:
            raise
        return Next("the provider does not have what it concerns", wait=None)


async def _on_payment(books: Books, provider: Provider, message: Row) -> Next | Again:
    rows = await fetch(books, records.SQL["payment"], id=message["payment_id"])
    if not rows or rows[0]["provider"] != message["provider"]:
        return _DONE
    return await _catch_up(books, provider, rows[0], message["subject_id"])


async def _catch_up(books: Books, provider: Provider, row: Row, charge_id: str) -> Next | Again:
    payment = record_of(row, Payment)
    if payment.state == "captured":
        return _DONE
    if payment.provider_id not in (None, charge_id) or payment.hold_id is None:
        return _DONE  # Something else has our id in its metadata.
    if payment.step in ("book", "void") or _is_claimed(row):
        return _BUSY
    # The row was read first, so if it has not moved on, this is no older than what it knows.
    charge = await provider.charge(charge_id)
    if charge.status == "ended" and payment.step is None:
        return _DONE
    news = payment_steps.after(payment, charge)
    if isinstance(news, Again) or news.changes["step"] == payment.step:
        return _DONE
    await payment_steps.tell(books, payment, news)
    return _DONE if await steps.redirect(books, "payments", row, news) else _BUSY


async def _capture_first(books: Books, provider: Provider, id: str, charge_id: str) -> Again:
    """Word of the capture may be lost, and nothing else asks after a payment that has failed."""
    await _catch_up(books, provider, await records.payment_row(books, LEDGER, id), charge_id)
    return Again(f"it concerns {id}, whose capture is not booked")


async def _on_refund(books: Books, provider: Provider, message: Row) -> Next | Again:
    repayment = await provider.repayment(message["subject_id"])
    payment = await _payment_of(books, provider, message, repayment.charge_id)
    if payment is None:
        return _DONE
    refunds = await records.refunds_of(books, payment.id)
    ours = [it for it in refunds if it.provider_id == repayment.id] or [
        it for it in refunds if it.id == repayment.refund_id and it.provider_id is None
    ]
    if not ours:
        return await _on_their_refund(books, provider, payment, repayment)

    row = await records.refund_row(books, LEDGER, ours[0].id)
    refund = record_of(row, Refund)
    if refund.step in ("hold", "book", "void", "undo") or _is_claimed(row):
        return _BUSY
    if refund.state == repayment.status and refund.provider_id and not repayment.came_back:
        return _DONE
    repayment = await provider.repayment(repayment.id)  # Now no older than the row.
    news = refund_steps.after(refund, repayment)
    if isinstance(news, Again) or (refund.state == "failed" and refund.entry_id):
        return _DONE
    if refund.state == "failed" and refund.payer == payment.pending:
        # The release of the pending money does not count it, and may be over.
        news = Next(news.note, {**news.changes, "payer": payment.payee})
    return _DONE if await steps.redirect(books, "refunds", row, news) else _BUSY


async def _on_their_refund(
    books: Books, provider: Provider, payment: Payment, repayment: Repayment
) -> Next | Again:
    has_moved = repayment.status == "succeeded" or repayment.came_back
    if not has_moved or not repayment.charge_id:
        return _DONE
    if payment.state == "captured":
        await refunding.adopt(books, payment, repayment)
    elif (await provider.charge(repayment.charge_id)).status != "ended":
        return await _capture_first(books, provider, payment.id, repayment.charge_id)
    return _DONE  # A provider may show an authorisation that was let go as a refund.


async def _on_dispute(books: Books, provider: Provider, message: Row) -> Next | Again:
    """Each of its movements is booked under its own key, so the order of its events is nothing."""
    seen_at = datetime.now(UTC)
    dispute = await provider.chargeback(message["subject_id"])
    payment = await _payment_of(books, provider, message, dispute.charge_id)
    if payment is None or dispute.charge_id is None:
        return _DONE
    if payment.state != "captured":
        return await _capture_first(books, provider, payment.id, dispute.charge_id)
    bearer = restored = payment.suspense if payment.in_suspense else payment.payee
    for id, amount in sorted(dispute.movements.items(), key=lambda it: it[1]):
        kind, account = ("dispute", bearer) if amount < 0 else ("dispute.reversed", restored)
        legs = booking.legs(payment.currency, (payment.receivable, amount), (account, -amount))
        booked = await booking.book(
            books,
            f"{payment.id}:{id}",
            payment_steps.entry_for(payment, kind, dispute.id, legs),
            outside=payment.receivable,
            suspense=payment.suspense,
        )
        if booked.in_suspense and amount < 0:
            restored = payment.suspense  # The payee must not get back what it never lost.
    for state in ("opened",) if dispute.state == "open" else ("opened", dispute.state):
        event = f"dispute.{state}"
        await booking.announce(books, event, payment.payee, dispute.id, payment_id=payment.id)
    await write(
        books,
        SQL["note_dispute"],
        **asdict(dispute),
        payment_id=payment.id,
        withdrawn=-sum(dispute.movements.values()),
        seen_at=seen_at,
    )
    return _DONE


async def _payment_of(
    books: Books, provider: Provider, message: Row, charge_id: str | None
) -> Payment | None:
    """None if it was not made through this ledger. Reconciliation shows what became of those."""
    if charge_id is None:
        return None
    at = {"provider": message["provider"], "provider_id": charge_id}
    rows = await fetch(books, SQL["payment_at_provider"], **at)
    # We may not have heard its id there yet, and then only the provider can say that it is ours.
    if not rows and (id := (await provider.charge(charge_id)).payment_id):
        rows = await fetch(books, SQL["payment_named_by_provider"], id=id, **at)
    return record_of(rows[0], Payment) if rows else None


def _is_claimed(row: Row) -> bool:
    return row["claimed_until"] is not None
