"""The simulated provider, bank and networks of `bahi serve --sandbox`."""

from collections.abc import Iterator
from datetime import date, datetime

from msgspec import Struct

from bahi.client.gateway import Receipt
from bahi.client.session import Session, convert

# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Settlement(Struct, frozen=True):
    """A payment of the simulated provider's balance into the simulated bank."""

    id: str
    currency: str
    lines: int
    gross: int  # In minor units.
    fee: int  # In minor units.
    settled_at: datetime


class Cycle(Struct, frozen=True):
    """A settlement cycle of a simulated network, and how many payments it paid and returned."""

    id: str
    rail: str
    paid: int
    returned: int


# End of the generated section.


class SandboxCalls(Session):
    """The sandbox.

    These calls need a server that was started with `--sandbox`. Their writes are never retried.
    """

    def sandbox_incident(
        self, payment_id: str, incident: str, amount: int | None = None, *, webhooks: bool = True
    ) -> None:
        """Have something happen to a payment at the simulated provider.

        `incident` is such as `captured`, `refunded` or `dispute_opened`, and `amount` is by default
        all that it could be. Without `webhooks`, the ledger learns of it only by reading the
        provider's events.
        """
        body = {
            "payment_id": payment_id,
            "incident": incident,
            "amount": amount,
            "webhooks": webhooks,
        }
        self._transport.write("POST", "/v1/sandbox/incidents", body, None)

    def settle_sandbox(self, currency: str) -> Settlement:
        """Have the simulated provider pay its balance in one currency into the simulated bank."""
        body = {"currency": currency}
        answer = self._transport.write("POST", "/v1/sandbox/settlements", body, None)
        return convert(answer, Settlement)

    def sandbox_settlements(self) -> Iterator[Settlement]:
        """List what the simulated provider has paid out, newest first."""
        return self._list(Settlement, "/v1/sandbox/settlements", {})

    def sandbox_report(self, settlement_id: str) -> str:
        """Return the simulated provider's report of a settlement, as CSV in Stripe's format."""
        return "".join(self._transport.stream("/v1/sandbox/report", {"settlement": settlement_id}))

    def sandbox_bank_statement(self, currency: str, day: date | str | None = None) -> str:
        """Return the simulated bank's statement of today or another day, as camt.053 XML."""
        query = {"currency": currency, "day": day}
        return "".join(self._transport.stream("/v1/sandbox/bank-statement", query))

    def sandbox_cycle(self, rail: str) -> Cycle:
        """Have a simulated network take its next batch now, settle, and send back its returns."""
        answer = self._transport.write("POST", "/v1/sandbox/cycles", {"rail": rail}, None)
        return convert(answer, Cycle)

    def sandbox_inward(self, rail: str, to: str, amount: int) -> Receipt:
        """Have a customer of another bank pay the account `to` over a simulated network."""
        body = {"rail": rail, "to": to, "amount": amount}
        return convert(self._transport.write("POST", "/v1/sandbox/inward", body, None), Receipt)

    def sandbox_rail_statement(self, rail: str, day: date | str | None = None) -> str:
        """Return a simulated network's statement of today or another day, as camt.053 XML."""
        query = {"rail": rail, "day": day}
        return "".join(self._transport.stream("/v1/sandbox/rail-statement", query))
