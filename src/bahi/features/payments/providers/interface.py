"""Defines all that the sagas ask of a provider. An adapter implements `Provider`.

Each call raises NoAnswer if the provider may or may not have acted, and Declined only if it is
certain that it did not. A call that acts derives its idempotency key from our id, and stores that
id with the provider, where the look-ups find it.
"""

from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime, timedelta
from typing import Literal, Protocol, TypeVar

from msgspec import Struct

from bahi.features.payments.records import DisputeState, Payment, Refund
from bahi.ledger.clock import CLOCK
from bahi.workflow.circuit_breaker import NoAnswer

Made = TypeVar("Made")

Subject = Literal["payment", "refund", "dispute"]

CLOCK_MARGIN = timedelta(minutes=10)  # How far a provider's clock may be from the database's.
# The statuses of payments and then of refunds, in an order in which neither ever goes back.
STATUSES = [
    *("processing", "needs_customer", "authorized", "ended", "captured"),
    *("pending", "succeeded", "failed"),
]


class Failure(Struct, frozen=True):
    """Why a payment or a refund failed. The fields are named as its columns are."""

    failure: str
    decline_code: str | None = None  # The card issuer's reason.
    failure_message: str | None = None


NO_FAILURE: Mapping[str, object] = dict.fromkeys(Failure.__struct_fields__)


class Declined(Exception):
    """The provider refused a request, and certainly did not act on it."""

    def __init__(self, why: Failure, provider_id: str | None = None) -> None:
        super().__init__(why.failure)
        self.why = why
        self.provider_id = provider_id


class Missing(NoAnswer):
    """A look-up by the provider's own id found nothing."""


class Sighting(Struct, frozen=True):
    """A payment or a refund that a provider has under an id of ours."""

    provider_id: str
    our_id: str
    charge_id: str
    status: str
    currency: str
    amount: int
    fee: int | None  # Our fee, as we told the provider with a capture or a refund.
    payment_method: str | None
    terms: str | None  # None if format version 1 made it.
    made_at: datetime


class Charge(Struct, frozen=True):
    """A payment, as its provider has it."""

    id: str
    status: Literal["processing", "needs_customer", "authorized", "captured", "ended"]
    received: int = 0
    why: Failure | None = None
    sighting: Sighting | None = None  # None if no ledger made it.
    reported_as: str | None = None  # Another id by which the provider's reports may know it.

    def is_other_than(self, payment: Payment) -> bool:
        """Return True if it was made for another request than this payment's, under its key."""
        terms = self.sighting and self.sighting.terms
        return bool(terms and payment.terms and terms != payment.terms)


class Repayment(Struct, frozen=True):
    """A refund, as its provider has it."""

    id: str
    charge_id: str | None
    refund_id: str | None  # Our id, or None if it was made at the provider.
    status: Literal["pending", "succeeded", "failed"]
    amount: int
    fee: int | None = None  # Our fee, as we told the provider.
    failure: str | None = None
    came_back: bool = False  # It failed after its money had left, so the provider reports both.
    made_at: datetime | None = None
    reported_as: str | None = None  # That of its payment: see `Charge`.


class Chargeback(Struct, frozen=True):
    """A dispute, as its provider has it."""

    id: str
    charge_id: str | None
    state: DisputeState
    reason: str
    amount: int
    movements: dict[str, int]  # By the provider's id, in the payment's currency. Below 0 if taken.
    made_at: datetime | None = None
    reported_as: str | None = None  # That of its payment: see `Charge`.


class Message(Struct, frozen=True):
    """An event, or an item of a list. It may be stale, so it only says what to ask about."""

    id: str
    subject: Subject
    subject_id: str
    charge_id: str | None = None
    payment_id: str | None = None
    sighting: Sighting | None = None
    dated: datetime | None = None  # For an item of a list, when the provider made it.


class Listing(Struct, frozen=True):
    """A page of a provider's list, newest first."""

    messages: list[Message]
    next: str | None
    as_of: datetime  # By the provider's clock.


class Provider(Protocol):
    """An adapter for one account at a payment provider."""

    key_life: timedelta  # For how long it surely knows an idempotency key.
    event_life: timedelta  # For how long it surely lists an event.

    async def authorize(self, payment: Payment) -> Charge:
        """Reserve a payment's amount on its payment method."""

    async def capture(self, payment: Payment) -> Charge:
        """Take a payment's `capture_amount`."""

    async def cancel(self, payment: Payment) -> Charge:
        """Release a payment's authorisation."""

    async def refund(self, payment: Payment, refund: Refund) -> Repayment:
        """Give back a part or all of a captured payment."""

    async def charge(self, id: str) -> Charge:
        """Look up a payment by the provider's id."""

    async def repayment(self, id: str) -> Repayment:
        """Look up a refund by the provider's id."""

    async def chargeback(self, id: str) -> Chargeback:
        """Look up a dispute by the provider's id."""

    async def find_charge(self, payment: Payment, around: datetime | None) -> Charge | None:
        """Look for our id in a few pages around a time, or else in all of its key's life."""

    async def find_repayment(self, payment: Payment, refund: Refund) -> Repayment | None:
        """Look for our id among a payment's refunds."""

    async def events(self, since: datetime, *, after: str | None) -> Listing:
        """Return a page of the events since a time."""

    async def objects(
        self,
        subject: Subject,
        *,
        since: datetime | None = None,
        charge_id: str | None = None,
        after: str | None,
    ) -> Listing:
        """Return a page of the payments, refunds or disputes since a time, or of one payment."""

    def message(self, body: bytes, headers: Mapping[str, str]) -> Message | None:
        """Verify and read a webhook. Return None if it concerns nothing of ours."""

    async def aclose(self) -> None:
        """Close the connections."""


async def make_once(
    provider: Provider,
    asked_at: datetime,
    send: Callable[[], Awaitable[Made]],
    find: Callable[[], Awaitable[Made | None]],
) -> Made:
    """Have the provider make something, however often this runs.

    To find nothing proves nothing: the request may still be on its way, or the look-up behind.
    """
    try:
        if CLOCK.estimate() - asked_at > provider.key_life:
            raise NoAnswer("the provider may have forgotten its key, so it is only looked for")
        return await send()
    except NoAnswer:
        if found := await find():
            return found
        raise
