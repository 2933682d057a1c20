"""For the program that speaks to a payment network. Reports' items are as the API has them."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from msgspec import Struct, field

from bahi.client.session import Session, convert, segment

Items = Sequence[Mapping[str, object]]


class RailPosition(Struct, frozen=True):
    name: str
    currency: str
    transfers_in_flight: int
    in_flight: int
    suspense: int
    unapplied: int
    oldest_at: datetime | None


class RailPayment(Struct, frozen=True):
    id: str
    payer: str = field(name="from")
    payee: str = field(name="to")
    amount: int
    currency: str
    bank: str
    name: str | None
    reference: str | None
    batch: str | None
    returns: str | None


class Collection(Struct, frozen=True):
    payments: list[RailPayment]
    enquiries: list[RailPayment]


class Receipt(Struct, frozen=True):
    id: str
    result: str
    detail: str | None
    transfer_id: str | None


class GatewayCalls(Session):
    def rails(self) -> Iterator[RailPosition]:
        return (convert(it, RailPosition) for it in self._transport.get("/v1/rails")["data"])

    def collect_payments(
        self, rail: str, *, limit: int = 100, idempotency_key: str | None = None
    ) -> Collection:
        body = {"limit": limit, "idempotency_key": idempotency_key}
        return convert(self._write(f"/v1/rails/{segment(rail)}/collect", body), Collection)

    def report_statuses(self, rail: str, statuses: Items) -> list[Receipt]:
        return self._report(rail, "statuses", {"statuses": statuses})

    def report_settlement(self, rail: str, cycle: str, lines: Items) -> list[Receipt]:
        return self._report(rail, "settlements", {"cycle": cycle, "lines": lines})

    def receive_payments(self, rail: str, payments: Items) -> list[Receipt]:
        return self._report(rail, "inward", {"payments": payments})

    def _report(self, rail: str, what: str, body: Mapping[str, object]) -> list[Receipt]:
        answer = self._write(f"/v1/rails/{segment(rail)}/{what}", body)
        return [convert(it, Receipt) for it in answer["results"]]
