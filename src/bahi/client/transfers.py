"""A bank's transfers and schedules."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Literal, TypedDict, Unpack

import msgspec
from msgspec import Struct, field

from bahi.client.payments import Note
from bahi.client.requests import Leg
from bahi.client.session import Session, convert, segment


class Order(Struct, frozen=True):
    """With a `rail`, the payee is a number at another `bank`."""

    payer: str = field(name="from")
    payee: str = field(name="to")
    amount: int
    currency: str
    rail: str | None = None
    bank: str | None = None
    name: str | None = None
    reference: str | None = None


class Transfer(Order, frozen=True, kw_only=True):
    id: str
    direction: str
    state: str
    in_flight: bool
    unapplied: bool
    charges: dict[str, int]
    network_id: str | None
    returns: str | None
    schedule_id: str | None
    refusal: str | None
    reason: str | None
    batch: str | None
    sent_at: datetime | None
    cycle: str | None
    entry_ids: list[str]
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    history: list[Note]
    cancelled_at: datetime | None = None
    paid_amount: int | None = None


class TransferSearch(TypedDict, total=False):
    account: str | None
    state: str | None
    rail: str | None
    reference: str | None
    in_flight: bool
    unapplied: bool
    stuck: bool


class ScheduleOptions(TypedDict, total=False):
    every: Literal["once", "day", "week", "month", "quarter", "year"]
    until: date | str | None
    month_end: Literal["last_day", "next_month", "skip"]
    if_short: Literal["skip", "retry", "overdraw"]
    retry_days: int | None
    kind: str | None
    reference: str | None
    idempotency_key: str | None


class Schedule(Struct, frozen=True):
    id: str
    state: str
    start: date
    every: str
    until: date | None
    month_end: str
    if_short: str
    retry_days: int
    transfer: Order | None
    postings: list[Leg]
    kind: str | None
    reference: str | None
    next_on: date | None
    created_at: datetime
    created_by: str


class Attempt(Struct, frozen=True):
    number: int
    due_on: date
    tried_on: date
    state: str
    reason: str | None
    entry_id: str | None
    transfer_id: str | None


class TransferCalls(Session):
    def send_transfer(self, order: Order, *, idempotency_key: str | None = None) -> Transfer:
        body = {**msgspec.to_builtins(order), "idempotency_key": idempotency_key}
        return convert(self._write("/v1/transfers", body), Transfer)

    def cancel_transfer(self, transfer_id: str) -> Transfer:
        """Give the money back, or raise `AlreadySent` if the gateway has collected it."""
        return convert(self._write(f"/v1/transfers/{segment(transfer_id)}/cancel", {}), Transfer)

    def transfer(self, transfer_id: str) -> Transfer:
        return self._get(Transfer, f"/v1/transfers/{segment(transfer_id)}")

    def transfers(self, **search: Unpack[TransferSearch]) -> Iterator[Transfer]:
        return self._list(Transfer, "/v1/transfers", search)

    def add_schedule(
        self, what: Order | Sequence[Leg], start: date | str, **options: Unpack[ScheduleOptions]
    ) -> Schedule:
        body = {"transfer" if isinstance(what, Order) else "postings": what, "start": start}
        return convert(self._write("/v1/schedules", {**body, **options}), Schedule)

    def cancel_schedule(self, schedule_id: str) -> Schedule:
        return convert(self._write(f"{_schedule(schedule_id)}/cancel", {}), Schedule)

    def schedule(self, schedule_id: str) -> Schedule:
        return self._get(Schedule, _schedule(schedule_id))

    def schedules(
        self, *, account: str | None = None, state: str | None = None
    ) -> Iterator[Schedule]:
        return self._list(Schedule, "/v1/schedules", {"account": account, "state": state})

    def schedule_attempts(self, schedule_id: str) -> Iterator[Attempt]:
        return self._list(Attempt, f"{_schedule(schedule_id)}/attempts", {})


def _schedule(schedule_id: str) -> str:
    return f"/v1/schedules/{segment(schedule_id)}"
