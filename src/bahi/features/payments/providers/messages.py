"""Deals with providers' events and webhooks, by asking the provider how things stand now.

Nothing in a message is believed, so it does no harm if it comes twice, late or out of order.
"""

from collections.abc import Mapping
from datetime import timedelta
from functools import partial

from bahi.domain.access.callers import LEDGER
from bahi.domain.errors import Code, Fault, invalid, quoted
from bahi.domain.text import parse_text
from bahi.features.payments import disputes, records
from bahi.features.payments.charges import payment_steps
from bahi.features.payments.providers import events, providers
from bahi.features.payments.providers.interface import Charge, Message, Missing, Provider, Repayment
from bahi.features.payments.providers.providers import Providers
from bahi.features.payments.records import Payment, Refund
from bahi.features.payments.recovery import manual_decisions, manual_entries
from bahi.features.payments.refunds import refund_steps
from bahi.features.payments.refunds.refunds import adopt_refund
from bahi.ledger import Books
from bahi.ledger.rows import fetch, record_of, write
from bahi.storage.postgres.connections import Row
from bahi.workflow import steps
from bahi.workflow.circuit_breaker import NoAnswer
from bahi.workflow.steps import Again, Next, Steps

_DONE = Next("it is dealt with", wait=None)
_BUSY = Again("what it concerns is being worked on")
_AT_THE_LEDGER = ("hold", "book", "void", "release", "undo", "correct")
_LOOK_UP_FOR = timedelta(days=1)  # Time for an operator to mend an API key of the wrong account.


def saga(adapters: Providers) -> Steps:
    """Return the saga that deals with stored messages."""
    return Steps("provider_messages", "provider_message", partial(_step, adapters), at_once=4)


async def receive(
    books: Books, adapters: Providers, name: str, body: bytes, headers: Mapping[str, str]
) -> None:
    """Verify a webhook, and store it for a worker."""
    if name not in await providers.settings(books):
        raise invalid(f"there is no provider {quoted(name)}")
    try:
        message = adapters.adapter(books, name).message(body, headers)
    except NoAnswer:
        raise Fault(Code.UNAVAILABLE, "this server cannot check that provider's events") from None
    if message:
        for id in filter(None, (message.id, message.subject_id, message.charge_id)):
            parse_text(id, "an id in the event")
        await events.store(books, name, [message])


async def forget_old(books: Books) -> None:
    """Delete the messages, over a day old, that have been dealt with."""
    await write(books, events.SQL["forget_messages"])


async def _step(adapters: Providers, books: Books, message: Row) -> Next | Again:
    provider = adapters.adapter(books, message["provider"])
    handlers = {"payment": _on_payment, "refund": _on_refund, "dispute": _on_dispute}
    try:
        return await handlers[message["subject"]](books, provider, message)
    except Missing:
        if await books.now() - message["received_at"] < _LOOK_UP_FOR:
            raise
        return Next("the provider does not have what it concerns", wait=None)


async def _on_payment(books: Books, provider: Provider, message: Row) -> Next | Again:
    rows = await fetch(books, records.SQL["payment"], id=message["payment_id"])
    if not rows or rows[0]["provider"] != message["provider"]:
        return _DONE
    return await _catch_up(books, provider, rows[0], message["subject_id"])


async def _catch_up(books: Books, provider: Provider, row: Row, charge_id: str) -> Next | Again:
    payment = record_of(row, Payment)
    if payment.state == "captured" and not payment.ask_at:
        return _DONE
    if payment.provider_id not in (None, charge_id):
        return _DONE  # Something else has our id in its metadata.
    if payment.step in _AT_THE_LEDGER or _is_claimed(row):
        return _BUSY
    # The row was read first, so if it has not moved on, this is no older than what it knows.
    charge = await provider.charge(charge_id)
    if charge.is_other_than(payment):
        return _DONE
    if payment.state == "captured":
        return await _check_decision(books, row, charge)
    if charge.status == "ended" and payment.step is None:
        await manual_decisions.stop_asking(books, "payments", row)
        return _DONE
    if payment.undo_entry_id:
        return Again(f"{payment.id} was undone, and the provider now has it as {charge.status}")
    news = payment_steps.next_step(payment, charge)
    if isinstance(news, Again) or news.changes["step"] == payment.step:
        return _DONE
    if charge.status == "captured" and (
        waiting := await manual_entries.before_capture(books, payment, charge)
    ):
        return waiting
    if charge.status == "captured" and payment.provider_id is None:
        await events.queue_refunds_and_disputes(books, provider, payment.provider, charge_id)
    await payment_steps.announce_state(books, payment, news)
    return _DONE if await steps.redirect(books, "payments", row, news) else _BUSY


async def _check_decision(books: Books, row: Row, charge: Charge) -> Next | Again:
    """Compare a payment that an operator settled as captured with what the provider says."""
    if news := payment_steps.correction_for(record_of(row, Payment), charge):
        return _DONE if await steps.redirect(books, "payments", row, news) else _BUSY
    if charge.status == "captured":
        await manual_decisions.stop_asking(books, "payments", row)
    return _DONE


async def _capture_first(books: Books, provider: Provider, id: str, charge_id: str) -> Again:
    """Book a payment's capture first, since its event may be lost and nothing else would ask."""
    await _catch_up(books, provider, await records.payment_row(books, LEDGER, id), charge_id)
    return Again(f"it concerns {id}, whose capture is not booked")


async def _on_refund(books: Books, provider: Provider, message: Row) -> Next | Again:
    repayment = await provider.repayment(message["subject_id"])
    payment = await _payment_of(books, provider, message, repayment.charge_id)
    if payment is None:
        return _DONE
    refunds = await records.refunds_of(books, payment.id)
    ours = [refund for refund in refunds if refund.provider_id == repayment.id] or [
        refund
        for refund in refunds
        if refund.id == repayment.refund_id and refund.provider_id is None
    ]
    if not ours:
        return await _on_unrecorded_refund(books, provider, payment, repayment)

    row = await records.refund_row(books, LEDGER, ours[0].id)
    refund = record_of(row, Refund)
    if refund.step in ("hold", "book", "void", "undo") or _is_claimed(row):
        return _BUSY
    if refund.state == repayment.status and refund.provider_id and not repayment.came_back:
        return _DONE
    repayment = await provider.repayment(repayment.id)  # Now no older than the row.
    news = refund_steps.next_step(refund, repayment)
    if isinstance(news, Again) or (refund.state == "failed" and refund.entry_id):
        return _DONE
    moves_money = news.changes.get("step") in ("book", "undo")
    if moves_money and (
        waiting := await manual_entries.before_refund_or_dispute(books, payment, repayment)
    ):
        return waiting
    if refund.state == "failed" and refund.payer == payment.pending:
        # The release of the pending money does not count it, and may be over.
        news = Next(news.note, {**news.changes, "payer": payment.payee})
    return _DONE if await steps.redirect(books, "refunds", row, news) else _BUSY


async def _on_unrecorded_refund(
    books: Books, provider: Provider, payment: Payment, repayment: Repayment
) -> Next | Again:
    if not repayment.charge_id or (repayment.status == "failed" and not repayment.came_back):
        return _DONE
    if _is_captured(payment):
        if waiting := await manual_entries.before_refund_or_dispute(books, payment, repayment):
            return waiting
        return _DONE if await adopt_refund(books, payment, repayment) else _BUSY
    if (await provider.charge(repayment.charge_id)).status != "ended":
        return await _capture_first(books, provider, payment.id, repayment.charge_id)
    return _DONE  # A provider may show an authorisation that was let go as a refund.


async def _on_dispute(books: Books, provider: Provider, message: Row) -> Next | Again:
    seen_at = await books.now()
    dispute = await provider.chargeback(message["subject_id"])
    payment = await _payment_of(books, provider, message, dispute.charge_id)
    if payment is None or dispute.charge_id is None:
        return _DONE
    if not _is_captured(payment):
        return await _capture_first(books, provider, payment.id, dispute.charge_id)
    booked = {known.id: known.withdrawn for known in await records.disputes_of(books, payment.id)}
    moves_money = dispute.movements and booked.get(dispute.id) != -sum(dispute.movements.values())
    if moves_money and (
        waiting := await manual_entries.before_refund_or_dispute(books, payment, dispute)
    ):
        return waiting
    await disputes.book(books, payment, dispute, seen_at)
    return _DONE


async def _payment_of(
    books: Books, provider: Provider, message: Row, charge_id: str | None
) -> Payment | None:
    """Return the payment behind a provider's id, or None if this ledger did not make it."""
    if charge_id is None:
        return None
    at = {"provider": message["provider"], "provider_id": charge_id}
    if rows := await fetch(books, events.SQL["payment_at_provider"], **at):
        return record_of(rows[0], Payment)
    # We may not have heard its id there yet, and then only the provider can say that it is ours.
    charge = await provider.charge(charge_id)
    if not (seen := charge.sighting):
        return None
    # The sighting is stored first. So if the payment is resent just now, either it is found here,
    # or it finds the sighting and looks back at its refunds and disputes.
    news = Message(f"{message['id']}:payment", "payment", charge_id, charge_id, seen.our_id, seen)
    await events.store(books, message["provider"], [news])
    rows = await fetch(books, events.SQL["payment_named_by_provider"], id=seen.our_id, **at)
    payment = record_of(rows[0], Payment) if rows else None
    return None if payment is None or charge.is_other_than(payment) else payment


def _is_captured(payment: Payment) -> bool:
    """Return True if its capture is booked on the provider's word, and not only an operator's."""
    return payment.state == "captured" and not payment.ask_at


def _is_claimed(row: Row) -> bool:
    return row["claimed_until"] is not None
