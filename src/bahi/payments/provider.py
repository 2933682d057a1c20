"""All that the sagas ask of a provider. An adapter implements `Provider`.

Each call raises NoAnswer if the provider may or may not have acted, and Declined only if it is
certain that it did not. A call that acts derives its idempotency key from our id, and stores that
id with the provider, where the look-ups find it.
"""

from collections.abc import Awaitable, Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Literal, Protocol, TypeVar

from msgspec import Struct

from bahi.books.outside import NoAnswer
from bahi.payments.records import DisputeState, Payment, Refund

Made = TypeVar("Made")

Subject = Literal["payment", "refund", "dispute"]


class Declined(Exception):
    def __init__(self, cause: str, provider_id: str | None = None) -> None:
        super().__init__(cause)
        self.provider_id = provider_id


class Missing(NoAnswer):
    """A look-up by the provider's own id found nothing."""


class Charge(Struct, frozen=True):
    """A payment, as its provider has it."""

    id: str
    status: Literal["processing", "needs_customer", "authorized", "captured", "ended"]
    received: int = 0
    failure: str | None = None
    payment_id: str | None = None  # Ours.


class Repayment(Struct, frozen=True):
    """A refund, as its provider has it."""

    id: str
    charge_id: str | None
    refund_id: str | None  # Ours. None: it was made at the provider.
    status: Literal["pending", "succeeded", "failed"]
    amount: int
    failure: str | None = None
    came_back: bool = False  # It failed after its money had left, so the provider reports both.


class Chargeback(Struct, frozen=True):
    id: str
    charge_id: str | None
    state: DisputeState
    reason: str
    amount: int
    movements: dict[str, int]  # By the provider's id, in the payment's currency. Negative: taken.


class Message(Struct, frozen=True):
    """A webhook. It may be late or repeated, so all that counts is what it concerns."""

    id: str
    subject: Subject
    subject_id: str
    payment_id: str | None = None


class Provider(Protocol):
    key_life: timedelta  # For how long it surely knows an idempotency key.

    async def authorize(self, payment: Payment) -> Charge: ...
    async def capture(self, payment: Payment) -> Charge: ...
    async def cancel(self, payment: Payment) -> Charge: ...
    async def refund(self, payment: Payment, refund: Refund) -> Repayment: ...

    async def charge(self, id: str) -> Charge: ...
    async def repayment(self, id: str) -> Repayment: ...
    async def chargeback(self, id: str) -> Chargeback: ...

    async def find_charge(self, payment: Payment) -> Charge | None: ...
    async def find_repayment(self, payment: Payment, refund: Refund) -> Repayment | None: ...

    def message(self, body: bytes, headers: Mapping[str, str]) -> Message | None:
        """None if it concerns nothing of ours. It refuses one that the provider did not sign."""

    async def aclose(self) -> None: ...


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
        if datetime.now(UTC) - asked_at > provider.key_life:
            raise NoAnswer("the provider may have forgotten its key, so it is only looked for")
        return await send()
    except NoAnswer:
        if found := await find():
            return found
        raise
