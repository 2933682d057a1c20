"""A bank's settings, the ends of its days, and what they leave for each customer."""

import time
from collections.abc import Callable, Iterator, Mapping
from datetime import date, datetime
from itertools import takewhile
from typing import Any

from msgspec import Struct, field

from bahi.client.models import Statement
from bahi.client.payments import Note
from bahi.client.session import Session, convert, segment

_POLL_SECONDS = 0.1


class ProductTotals(Struct, frozen=True):
    currency: str
    accounts: int
    interest_accrued: int
    interest_paid: int
    accounts_paid: int
    accounts_unpaid: int
    fees: int
    fees_refused: int
    statements: int


class EndOfDay(Struct, frozen=True):
    day: date
    step: str
    products: dict[str, ProductTotals]
    entry_id: str | None
    schedules_made: int
    schedules_refused: int
    findings: list[str]
    cut_at: datetime | None
    finished_at: datetime | None
    created_by: str
    stuck_at: datetime | None
    history: list[Note]


class AccruedInterest(Struct, frozen=True):
    account: str
    currency: str
    product: str | None
    through: date | None
    accrued: int
    paid: int
    unpaid: int
    carried: str


class IssuedStatement(Struct, frozen=True):
    account: str
    first_day: date
    through: date
    opening: int
    closing: int
    issued_at: datetime


class AccountClosure(Struct, frozen=True):
    id: str
    account: str
    payee: str = field(name="to")
    state: str
    currency: str
    interest: int
    withheld: int
    moved: int
    entry_ids: list[str]
    refusal: str | None
    reason: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    history: list[Note]


class BankCalls(Session):
    def set_bank(
        self, settings: Mapping[str, object], *, idempotency_key: str | None = None
    ) -> dict[str, Any]:
        return dict(self._write("/v1/bank", {**settings, "idempotency_key": idempotency_key}))

    def bank_settings(self) -> dict[str, Any]:
        return dict(self._transport.get("/v1/bank"))

    def end_days(self, through: date | str) -> EndOfDay:
        return convert(self._write("/v1/end-of-day", {"through": through}), EndOfDay)

    def wait_for_end_of_day(
        self, day: date | str, report: Callable[[EndOfDay], object] | None = None
    ) -> EndOfDay:
        """That day once it is done, or else it or an earlier one that is stuck."""
        waiting = [it.day for it in takewhile(lambda it: it.step != "done", self.ends_of_day())]
        for earlier in sorted(it for it in waiting if str(it) <= str(day)):
            while (night := self.end_of_day(earlier)).step != "done":
                if night.stuck_at:
                    return night
                if report:
                    report(night)
                time.sleep(_POLL_SECONDS)
        return self.end_of_day(day)

    def end_of_day(self, day: date | str) -> EndOfDay:
        return self._get(EndOfDay, f"/v1/end-of-day/{segment(str(day))}")

    def ends_of_day(self) -> Iterator[EndOfDay]:
        return self._list(EndOfDay, "/v1/end-of-day", {})

    def interest(self, account: str) -> AccruedInterest:
        return self._get(AccruedInterest, f"/v1/accounts/{segment(account)}/interest")

    def close_account(
        self, account: str, to: str, *, idempotency_key: str | None = None
    ) -> AccountClosure:
        """Pay a customer's interest, move what is left to `to`, and close the account."""
        body = {"to": to, "idempotency_key": idempotency_key}
        return convert(self._write(f"/v1/accounts/{segment(account)}/close", body), AccountClosure)

    def closure(self, account: str) -> AccountClosure:
        return self._get(AccountClosure, f"/v1/accounts/{segment(account)}/closure")

    def issued_statements(self, account: str) -> Iterator[IssuedStatement]:
        return self._list(IssuedStatement, f"/v1/accounts/{segment(account)}/statements", {})

    def issued_statement(self, account: str, through: date | str) -> Statement:
        return self._statement(f"/v1/accounts/{segment(account)}/statement", {"through": through})

    def issued_statement_csv(self, account: str, through: date | str) -> Iterator[str]:
        query = {"through": through, "format": "csv"}
        return self._transport.stream(f"/v1/accounts/{segment(account)}/statement", query)
