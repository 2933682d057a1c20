"""Payments through a provider, their refunds, and the providers' settings."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct

from bahi.client.session import Session, convert, segment

# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Note(Struct, frozen=True):
    """One line of a row's history."""

    at: datetime
    note: str


class Refund(Struct, frozen=True):
    """Money that is given back from a captured payment."""

    id: str
    payment_id: str
    state: str
    failure: str | None
    currency: str
    amount: int  # In minor units.
    fee: int  # The part that comes out of our fee.
    provider_id: str | None
    hold_id: str | None
    entry_id: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None  # Since when it has waited for an operator.
    history: list[Note] | None  # Only when it is read by its id.
    decline_code: str | None = None  # The card issuer's reason for a decline.
    failure_message: str | None = None  # The cause of its failure, in words.


class Dispute(Struct, frozen=True):
    """A customer's challenge of a payment, and what the provider has withdrawn for it."""

    id: str
    state: str
    reason: str
    amount: int  # In minor units.
    withdrawn: int  # In minor units.


class Payment(Struct, frozen=True):
    """A charge to a customer's payment method, made through a provider."""

    id: str
    state: str
    failure: str | None  # The provider's code, or the ledger's.
    currency: str
    amount: int  # In minor units.
    fee: int  # In minor units.
    captured: int  # In minor units.
    captured_fee: int  # In minor units.
    to: str
    in_suspense: bool  # It was captured, and `to` would not take it.
    available_at: datetime | None  # Until then, its money is pending.
    reference: str | None
    payment_method: str
    provider: str
    provider_id: str | None
    hold_id: str | None
    entry_id: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None  # Since when it has waited for an operator.
    refunded: int | None  # Only when it is read by its id.
    refunds: list[Refund] | None  # Only when it is read by its id.
    disputes: list[Dispute] | None  # Only when it is read by its id.
    history: list[Note] | None  # Only when it is read by its id.
    decline_code: str | None = None  # The card issuer's reason for a decline.
    failure_message: str | None = None  # The cause of its failure, in words.
    undo_entry_id: str | None = None  # It undid a wrongly settled capture.


class UnrecordedPayment(Struct, frozen=True):
    """A payment that a provider has, and that a restore has lost."""

    id: str
    provider: str
    provider_id: str
    state: str
    currency: str
    amount: int  # In minor units.
    payment_method: str | None
    created_at: datetime


class ProviderAccounts(Struct, frozen=True):
    """The accounts on which a provider's payments in one currency are booked."""

    receivable: str  # What the provider owes us.
    fees: str  # It takes each payment's `fee`.
    suspense: str  # For money that its own account will not take.


class Provider(Struct, frozen=True):
    """A payment provider's settings."""

    name: str  # At most 255 bytes.
    kind: str
    accounts: dict[str, ProviderAccounts]  # By currency.
    available_after: int  # Seconds for which a sale is pending.
    retired: bool = False  # It takes no new payments, and no payout run waits for its events.


# End of the generated section.


class PaymentCalls(Session):
    """Payments and refunds."""

    def set_provider(
        self,
        name: str,
        kind: str,
        accounts: Mapping[str, ProviderAccounts] | None = None,
        *,
        available_after: int = 0,
        retired: bool = False,
    ) -> Provider:
        """Add a payment provider, or replace all of its settings.

        `kind` is `stripe` or `sandbox`, and `accounts` is by currency. A sale stays pending for
        `available_after` seconds. A `retired` provider takes no new payments. The provider's API
        keys are in each server's environment.
        """
        body = {"name": name, "kind": kind, "accounts": accounts or {}}
        options = {"available_after": available_after} | ({"retired": True} if retired else {})
        answer = self._write("/v1/providers", body | options)
        return convert(answer, Provider)

    def providers(self) -> list[Provider]:
        """Return the payment providers, with their settings."""
        return convert(self._transport.get("/v1/providers")["data"], list[Provider])

    def create_payment(
        self,
        amount: int,
        currency: str,
        to: str,
        payment_method: str,
        *,
        fee: int = 0,
        capture: Literal["automatic", "manual"] = "automatic",
        provider: str | None = None,
        customer: str | None = None,
        reference: str | None = None,
        idempotency_key: str | None = None,
    ) -> Payment:
        """Charge a payment method. The account `to` receives `amount` less `fee`.

        `payment_method` and `customer` are the provider's ids, and `provider` is needed if there
        are several. With `capture="manual"`, the payment is only authorised until
        `capture_payment`.

        A declined payment raises nothing, so look at its `state`. If that is `created` or
        `unknown`, the provider has yet to answer: read it again with `payment`.
        """
        body = {
            "amount": amount,
            "currency": currency,
            "to": to,
            "payment_method": payment_method,
            "fee": fee,
            "capture": capture,
            "provider": provider,
            "customer": customer,
            "reference": reference,
            "idempotency_key": idempotency_key,
        }
        return convert(self._write("/v1/payments", body), Payment)

    def capture_payment(
        self,
        payment_id: str,
        amount: int | None = None,
        *,
        fee: int | None = None,
        idempotency_key: str | None = None,
    ) -> Payment:
        """Capture an authorised payment, once, in full or in part. The rest is released.

        `fee` is pro rata by default. Raises `ExceedsHold` if `amount` is more than was authorised,
        and `HoldEnded` if the payment is already captured or cancelled.
        """
        body = {"amount": amount, "fee": fee, "idempotency_key": idempotency_key}
        return convert(self._write(f"{_payment(payment_id)}/capture", body), Payment)

    def cancel_payment(self, payment_id: str, *, idempotency_key: str | None = None) -> Payment:
        """Release an authorised payment. Raises `HoldEnded` if it is already captured."""
        body = {"idempotency_key": idempotency_key}
        return convert(self._write(f"{_payment(payment_id)}/cancel", body), Payment)

    def refund_payment(
        self,
        payment_id: str,
        amount: int | None = None,
        *,
        fee: int | None = None,
        idempotency_key: str | None = None,
    ) -> Refund:
        """Refund `amount` of a captured payment through its provider, or all that is left.

        `fee` is the part that comes out of your fee, and is pro rata by default. Look at the
        refund's `state` for the provider's answer. Raises `ExceedsOriginal` if the payment is not
        captured, or has less left.
        """
        body = {"amount": amount, "fee": fee, "idempotency_key": idempotency_key}
        return convert(self._write(f"{_payment(payment_id)}/refunds", body), Refund)

    def settle_payment(self, payment_id: str, *, moved: bool, reason: str) -> Payment:
        """Decide what became of a stuck payment, once you have asked its provider.

        `moved` is whether the provider took the money. Raises `ConditionFailed` if the payment does
        not wait for that decision.
        """
        body = {"moved": moved, "reason": reason}
        return convert(self._write(f"{_payment(payment_id)}/settle", body), Payment)

    def settle_refund(self, refund_id: str, *, moved: bool, reason: str) -> Refund:
        """Decide what became of a stuck refund, once you have asked its provider.

        `moved` is whether the provider repaid the money. Raises `ConditionFailed` if the refund
        does not wait for that decision.
        """
        body = {"moved": moved, "reason": reason}
        return convert(self._write(f"{_refund(refund_id)}/settle", body), Refund)

    def payment(self, payment_id: str) -> Payment:
        """Return a payment with its refunds, its disputes and its history, or raise `NotFound`."""
        return self._get(Payment, _payment(payment_id))

    def payment_refund(self, refund_id: str) -> Refund:
        """Return a refund of a payment with its history, or raise `NotFound`."""
        return self._get(Refund, _refund(refund_id))

    def payments(
        self,
        *,
        state: str | None = None,
        to: str | None = None,
        reference: str | None = None,
        stuck: bool = False,
    ) -> Iterator[Payment]:
        """List payments, newest first, without their refunds, disputes or history.

        With `stuck`, only those that wait for an operator are listed.
        """
        query = {"state": state, "to": to, "reference": reference, "stuck": stuck}
        return self._list(Payment, "/v1/payments", query)

    def unrecorded_payments(self) -> Iterator[UnrecordedPayment]:
        """List the payments that a provider has and a restore has lost, oldest first."""
        return self._list(UnrecordedPayment, "/v1/unrecorded-payments", {})

    def adopt_payment(
        self, id: str, to: str | None = None, *, fee: int = 0, original_key: str | None = None
    ) -> Payment:
        """Book a payment that a restore has lost, as its provider has it.

        `to` is the account that it was for, and is needed unless the payment is recorded already.
        `original_key` is the idempotency key that it or a lost refund had, so that a request which
        is resent with that key finds it and charges nobody again.
        """
        body = {"to": to, "fee": fee, "original_key": original_key}
        return convert(self._write(f"{_unrecorded(id)}/adopt", body), Payment)

    def dismiss_payment(self, id: str, reason: str) -> None:
        """Say that no request will be resent for a lost payment or refund. It books nothing."""
        self._write(f"{_unrecorded(id)}/dismiss", {"reason": reason})

    def payment_refunds(
        self,
        *,
        state: str | None = None,
        to: str | None = None,
        reference: str | None = None,
        stuck: bool = False,
    ) -> Iterator[Refund]:
        """List refunds of payments, newest first. The filters are those of `payments`."""
        query = {"state": state, "to": to, "reference": reference, "stuck": stuck}
        return self._list(Refund, "/v1/refunds", query)


def _payment(payment_id: str) -> str:
    return f"/v1/payments/{segment(payment_id)}"


def _refund(refund_id: str) -> str:
    return f"/v1/refunds/{segment(refund_id)}"


def _unrecorded(id: str) -> str:
    return f"/v1/unrecorded-payments/{segment(id)}"
