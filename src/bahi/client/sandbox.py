"""Steering the provider, bank and networks of `bahi serve --sandbox`. Each call is sent once."""

from collections.abc import Iterator
from datetime import date, datetime

from msgspec import Struct

from bahi.client.gateway import Receipt
from bahi.client.session import Session, convert


class Settlement(Struct, frozen=True):
    id: str
    currency: str
    lines: int
    gross: int
    fee: int
    settled_at: datetime


class Cycle(Struct, frozen=True):
    id: str
    rail: str
    paid: int
    returned: int


class SandboxCalls(Session):
    def sandbox_incident(
        self, payment_id: str, incident: str, amount: int | None = None, *, webhooks: bool = True
    ) -> None:
        """Without `webhooks`, the ledger learns of it only by reading the provider's events."""
        body = {
            "payment_id": payment_id,
            "incident": incident,
            "amount": amount,
            "webhooks": webhooks,
        }
        self._transport.write("POST", "/v1/sandbox/incidents", body, None)

    def settle_sandbox(self, currency: str) -> Settlement:
        body = {"currency": currency}
        answer = self._transport.write("POST", "/v1/sandbox/settlements", body, None)
        return convert(answer, Settlement)

    def sandbox_settlements(self) -> Iterator[Settlement]:
        return self._list(Settlement, "/v1/sandbox/settlements", {})

    def sandbox_report(self, settlement_id: str) -> str:
        return "".join(self._transport.stream("/v1/sandbox/report", {"settlement": settlement_id}))

    def sandbox_bank_statement(self, currency: str, day: date | str | None = None) -> str:
        query = {"currency": currency, "day": day}
        return "".join(self._transport.stream("/v1/sandbox/bank-statement", query))

    def sandbox_cycle(self, rail: str) -> Cycle:
        answer = self._transport.write("POST", "/v1/sandbox/cycles", {"rail": rail}, None)
        return convert(answer, Cycle)

    def sandbox_inward(self, rail: str, to: str, amount: int) -> Receipt:
        body = {"rail": rail, "to": to, "amount": amount}
        return convert(self._transport.write("POST", "/v1/sandbox/inward", body, None), Receipt)

    def sandbox_rail_statement(self, rail: str, day: date | str | None = None) -> str:
        query = {"rail": rail, "day": day}
        return "".join(self._transport.stream("/v1/sandbox/rail-statement", query))
