"""Books what a provider has withdrawn in a dispute, and what it has reinstated."""

from datetime import datetime

from msgspec.structs import asdict

from bahi.domain.errors import Code, Refusal
from bahi.features.payments.charges.payment_steps import book_for, entry_for
from bahi.features.payments.providers.interface import Chargeback
from bahi.features.payments.records import Payment
from bahi.ledger import Books
from bahi.ledger.rows import write
from bahi.storage.postgres import queries
from bahi.workflow import bookings
from bahi.workflow.bookings import Booked

SQL = queries.load(__file__)


async def book(books: Books, payment: Payment, dispute: Chargeback, seen_at: datetime) -> None:
    """Book each movement under its own key, so that the order of the events does not matter."""
    bearer = restored = payment.suspense if payment.in_suspense else payment.payee
    for id, amount in sorted(dispute.movements.items(), key=lambda movement: movement[1]):
        account = bearer if amount < 0 else restored
        booked = await _book_movement(books, payment, dispute, id, amount, account)
        if booked.in_suspense and amount < 0:
            restored = payment.suspense  # The payee must not get back what it never lost.
    for state in ("opened",) if dispute.state == "open" else ("opened", dispute.state):
        event = f"dispute.{state}"
        await bookings.announce(books, event, payment.payee, dispute.id, payment_id=payment.id)
    await write(
        books,
        SQL["note_dispute"],
        **asdict(dispute),
        payment_id=payment.id,
        withdrawn=-sum(dispute.movements.values()),
        seen_at=seen_at,
    )


async def _book_movement(
    books: Books, payment: Payment, dispute: Chargeback, id: str, amount: int, account: str
) -> Booked:
    async def post(key: str, amount: int, account: str) -> Booked:
        kind = "dispute" if amount < 0 else "dispute.reversed"
        legs = bookings.legs(payment.currency, (payment.receivable, amount), (account, -amount))
        entry = entry_for(payment, kind, dispute.id, legs)
        return await book_for(books, payment, f"{payment.id}:{key}", entry)

    try:
        return await post(id, amount, account)
    except Refusal as refusal:
        if refusal.code != Code.IDEMPOTENCY_CONFLICT:
            raise
    # Books of format version 1 have a movement in another currency as the dispute's whole amount.
    whole = dispute.amount if amount > 0 else -dispute.amount
    booked = await post(id, whole, account)
    holder = payment.suspense if booked.in_suspense else account
    await post(f"{id}:correct", amount - whole, holder)
    return booked
