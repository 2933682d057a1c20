"""Payments through a provider, their refunds, and the providers' settings."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct

from bahi.client.session import Session, convert, segment


class Note(Struct, frozen=True):
    at: datetime
    note: str


class Refund(Struct, frozen=True):
    id: str
    payment_id: str
    state: str
    failure: str | None
    currency: str
    amount: int
    fee: int
    provider_id: str | None
    hold_id: str | None
    entry_id: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    history: list[Note] | None  # Only when it is read by its id.
    decline_code: str | None = None
    failure_message: str | None = None


class Dispute(Struct, frozen=True):
    id: str
    state: str
    reason: str
    amount: int
    withdrawn: int


class Payment(Struct, frozen=True):
    id: str
    state: str
    failure: str | None
    currency: str
    amount: int
    fee: int
    captured: int
    captured_fee: int
    to: str
    in_suspense: bool
    available_at: datetime | None
    reference: str | None
    payment_method: str
    provider: str
    provider_id: str | None
    hold_id: str | None
    entry_id: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    # These four are given only when it is read by its id.
    refunded: int | None
    refunds: list[Refund] | None
    disputes: list[Dispute] | None
    history: list[Note] | None
    decline_code: str | None = None
    failure_message: str | None = None
    undo_entry_id: str | None = None


class UnrecordedPayment(Struct, frozen=True):
    id: str
    provider: str
    provider_id: str
    state: str
    currency: str
    amount: int
    payment_method: str | None
    created_at: datetime


class ProviderAccounts(Struct, frozen=True):
    receivable: str
    fees: str
    suspense: str


class Provider(Struct, frozen=True):
    name: str
    kind: str
    accounts: dict[str, ProviderAccounts]  # By currency.
    available_after: int  # Seconds.
    retired: bool = False


class PaymentCalls(Session):
    def set_provider(
        self,
        name: str,
        kind: str,
        accounts: Mapping[str, ProviderAccounts] | None = None,
        *,
        available_after: int = 0,
        retired: bool = False,
    ) -> Provider:
        body = {"name": name, "kind": kind, "accounts": accounts or {}}
        options = {"available_after": available_after} | ({"retired": True} if retired else {})
        answer = self._write("/v1/providers", body | options)
        return convert(answer, Provider)

    def providers(self) -> list[Provider]:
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
        """A declined payment is no error: look at its `state`."""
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
        body = {"amount": amount, "fee": fee, "idempotency_key": idempotency_key}
        return convert(self._write(f"{_payment(payment_id)}/capture", body), Payment)

    def cancel_payment(self, payment_id: str, *, idempotency_key: str | None = None) -> Payment:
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
        body = {"amount": amount, "fee": fee, "idempotency_key": idempotency_key}
        return convert(self._write(f"{_payment(payment_id)}/refunds", body), Refund)

    def settle_payment(self, payment_id: str, *, moved: bool, reason: str) -> Payment:
        body = {"moved": moved, "reason": reason}
        return convert(self._write(f"{_payment(payment_id)}/settle", body), Payment)

    def settle_refund(self, refund_id: str, *, moved: bool, reason: str) -> Refund:
        body = {"moved": moved, "reason": reason}
        return convert(self._write(f"{_refund(refund_id)}/settle", body), Refund)

    def payment(self, payment_id: str) -> Payment:
        return self._get(Payment, _payment(payment_id))

    def payment_refund(self, refund_id: str) -> Refund:
        return self._get(Refund, _refund(refund_id))

    def payments(
        self,
        *,
        state: str | None = None,
        to: str | None = None,
        reference: str | None = None,
        stuck: bool = False,
    ) -> Iterator[Payment]:
        query = {"state": state, "to": to, "reference": reference, "stuck": stuck}
        return self._list(Payment, "/v1/payments", query)

    def unrecorded_payments(self) -> Iterator[UnrecordedPayment]:
        """List the payments that a provider has and a restore has lost, oldest first."""
        return self._list(UnrecordedPayment, "/v1/unrecorded-payments", {})

    def adopt_payment(
        self, id: str, to: str | None = None, *, fee: int = 0, original_key: str | None = None
    ) -> Payment:
        """Book an unrecorded payment, or say which key it or a lost refund had."""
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
        query = {"state": state, "to": to, "reference": reference, "stuck": stuck}
        return self._list(Refund, "/v1/refunds", query)


def _payment(payment_id: str) -> str:
    return f"/v1/payments/{segment(payment_id)}"


def _refund(refund_id: str) -> str:
    return f"/v1/refunds/{segment(refund_id)}"


def _unrecorded(id: str) -> str:
    return f"/v1/unrecorded-payments/{segment(id)}"
