"""A bank's transfers and schedules."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Literal, TypedDict, Unpack

import msgspec
from msgspec import Struct, field

from bahi.client.payments import Note
from bahi.client.requests import Leg
from bahi.client.session import Session, convert, segment

# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Order(Struct, frozen=True):
    """A payment from a customer's account, within the bank or to another bank."""

    payer: str = field(name="from")
    payee: str = field(name="to")  # An account, or with `rail` a number at `bank`.
    amount: int  # In minor units.
    currency: str  # Such as INR.
    rail: str | None = None  # None: within the bank.
    bank: str | None = None  # The payee's, such as an IFSC.
    name: str | None = None  # The payee's.
    reference: str | None = None  # At most 255 bytes.


class Transfer(Order, frozen=True, kw_only=True):
    """A payment from or to a customer's account, and how far it has come."""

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
    paid_amount: int | None = None  # In minor units.


class Schedule(Struct, frozen=True):
    """A transfer or an entry that is made on a later day, once or again and again."""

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
    """One try at one occurrence of a schedule, and what came of it."""

    number: int
    due_on: date
    tried_on: date
    state: str
    reason: str | None
    entry_id: str | None
    transfer_id: str | None


# End of the generated section.


class TransferSearch(TypedDict, total=False):
    """The filters of `Client.transfers`."""

    account: str | None
    state: str | None
    rail: str | None
    reference: str | None
    in_flight: bool
    unapplied: bool
    stuck: bool


class ScheduleOptions(TypedDict, total=False):
    """How a schedule repeats, and what it does if its money is short."""

    every: Literal["once", "day", "week", "month", "quarter", "year"]
    until: date | str | None
    month_end: Literal["last_day", "next_month", "skip"]
    if_short: Literal["skip", "retry", "overdraw"]
    retry_days: int | None
    kind: str | None
    reference: str | None
    idempotency_key: str | None


class TransferCalls(Session):
    """Transfers and schedules."""

    def send_transfer(self, order: Order, *, idempotency_key: str | None = None) -> Transfer:
        """Pay from a customer's account, within the bank or over a rail to another.

        Look at the transfer's `state`: one over a rail goes on after this returns, and the network
        may yet reject it or send it back. A refusal such as `InsufficientFunds` is raised, and
        leaves a `failed` transfer.
        """
        body = {**msgspec.to_builtins(order), "idempotency_key": idempotency_key}
        return convert(self._write("/v1/transfers", body), Transfer)

    def cancel_transfer(self, transfer_id: str) -> Transfer:
        """Call off a transfer and give its money back.

        Raises `AlreadySent` if the gateway has collected it.
        """
        return convert(self._write(f"/v1/transfers/{segment(transfer_id)}/cancel", {}), Transfer)

    def transfer(self, transfer_id: str) -> Transfer:
        """Return a transfer with its history, or raise `NotFound`."""
        return self._get(Transfer, f"/v1/transfers/{segment(transfer_id)}")

    def transfers(self, **search: Unpack[TransferSearch]) -> Iterator[Transfer]:
        """List transfers, newest first.

        `in_flight` keeps those whose money is in suspense, `unapplied` those that left money in
        their rail's unapplied account, and `stuck` those that wait for an operator.
        """
        return self._list(Transfer, "/v1/transfers", search)

    def add_schedule(
        self, what: Order | Sequence[Leg], start: date | str, **options: Unpack[ScheduleOptions]
    ) -> Schedule:
        """Have a transfer or an entry made on the day `start`, and with `every` again after it.

        `what` is the transfer's order, or the entry's postings. `month_end` says what happens in a
        month that lacks the day, and `if_short` what happens if a payment is refused.
        """
        body = {"transfer" if isinstance(what, Order) else "postings": what, "start": start}
        return convert(self._write("/v1/schedules", {**body, **options}), Schedule)

    def cancel_schedule(self, schedule_id: str) -> Schedule:
        """End a schedule. A payment that is already under way goes on."""
        return convert(self._write(f"{_schedule(schedule_id)}/cancel", {}), Schedule)

    def schedule(self, schedule_id: str) -> Schedule:
        """Return a schedule with the day on which it is next due, or raise `NotFound`."""
        return self._get(Schedule, _schedule(schedule_id))

    def schedules(
        self, *, account: str | None = None, state: str | None = None
    ) -> Iterator[Schedule]:
        """List schedules, newest first."""
        return self._list(Schedule, "/v1/schedules", {"account": account, "state": state})

    def schedule_attempts(self, schedule_id: str) -> Iterator[Attempt]:
        """List what came of each occurrence of a schedule, newest first."""
        return self._list(Attempt, f"{_schedule(schedule_id)}/attempts", {})


def _schedule(schedule_id: str) -> str:
    return f"/v1/schedules/{segment(schedule_id)}"
