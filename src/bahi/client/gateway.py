"""The calls of a gateway, which is the program that speaks to a payment network."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from msgspec import Struct, field

from bahi.client.session import Session, convert, segment

Items = Sequence[Mapping[str, object]]


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class RailPosition(Struct, frozen=True):
    """A rail's transfers in flight, beside the balances of its accounts."""

    name: str
    currency: str
    transfers_in_flight: int
    in_flight: int  # In minor units.
    suspense: int  # In minor units.
    unapplied: int  # In minor units.
    oldest_at: datetime | None


class RailPayment(Struct, frozen=True):
    """An outward payment, as the gateway sends it or asks about it."""

    id: str
    payer: str = field(name="from")
    payee: str = field(name="to")
    amount: int  # In minor units.
    currency: str
    bank: str
    name: str | None
    reference: str | None
    batch: str | None
    returns: str | None


class Collection(Struct, frozen=True):
    """The payments that a gateway is to send, and those that it is to ask about."""

    payments: list[RailPayment]
    enquiries: list[RailPayment]


class Receipt(Struct, frozen=True):
    """What the ledger made of one item of a gateway's report."""

    id: str
    result: str
    detail: str | None
    transfer_id: str | None


# End of the generated section.


class GatewayCalls(Session):
    """A gateway to a payment network."""

    def rails(self) -> Iterator[RailPosition]:
        """List each rail's transfers in flight, beside the balance of its suspense account."""
        return (convert(rail, RailPosition) for rail in self._transport.get("/v1/rails")["data"])

    def collect_payments(
        self, rail: str, *, limit: int = 100, idempotency_key: str | None = None
    ) -> Collection:
        """Take the payments that are due on a rail, and the enquiries about overdue ones.

        Each payment is handed out once, and can no longer be cancelled. One that then has no
        outcome in time comes back as an enquiry.
        """
        body = {"limit": limit, "idempotency_key": idempotency_key}
        return convert(self._write(f"/v1/rails/{segment(rail)}/collect", body), Collection)

    def report_statuses(self, rail: str, statuses: Items) -> list[Receipt]:
        """Say what the network has answered, and return a receipt for each status.

        A status has the transfer's `id`, a `status` (`accepted`, `credited`, `rejected` or
        `not_received`) and perhaps a `reason`. A receipt of `conflict` or `unknown` raises nothing,
        so look at each `result`.
        """
        return self._report(rail, "statuses", {"statuses": statuses})

    def report_settlement(self, rail: str, cycle: str, lines: Items) -> list[Receipt]:
        """Say which payments a settlement cycle paid or gave back, and return a receipt for each.

        A line has the transfer's `id` and `amount`, and perhaps `returned` and a `reason`.
        """
        return self._report(rail, "settlements", {"cycle": cycle, "lines": lines})

    def receive_payments(self, rail: str, payments: Items) -> list[Receipt]:
        """Hand in payments from other banks. Each is credited once, or else sent back.

        A payment has the network's `id`, `from`, `to`, `amount` and `bank`, and perhaps a `name`
        and a `reference`.
        """
        return self._report(rail, "inward", {"payments": payments})

    def _report(self, rail: str, what: str, body: Mapping[str, object]) -> list[Receipt]:
        answer = self._write(f"/v1/rails/{segment(rail)}/{what}", body)
        return [convert(receipt, Receipt) for receipt in answer["results"]]
