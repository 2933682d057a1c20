"""A bank's settings, its end-of-day runs, and its customers' interest and statements."""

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


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class ProductTotals(Struct, frozen=True):
    """What an end-of-day run did for the accounts of one product."""

    currency: str
    accounts: int
    interest_accrued: int  # In minor units.
    interest_paid: int  # In minor units.
    accounts_paid: int
    accounts_unpaid: int
    fees: int  # In minor units.
    fees_refused: int
    statements: int


class EndOfDay(Struct, frozen=True):
    """How far a day's end-of-day run has come, and what it did."""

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
    done: int | None = None  # The accounts or records that its step has read.


class AccruedInterest(Struct, frozen=True):
    """The interest that an account has accrued and been paid, before tax."""

    account: str
    currency: str
    product: str | None
    through: date | None
    accrued: int  # In minor units.
    paid: int  # In minor units.
    unpaid: int  # In minor units.
    carried: str


class IssuedStatement(Struct, frozen=True):
    """The period and the balances of a statement that has been issued."""

    account: str
    first_day: date
    through: date
    opening: int  # In minor units.
    closing: int  # In minor units.
    issued_at: datetime


class AccountClosure(Struct, frozen=True):
    """How far the closing of an account has come, and what it paid."""

    id: str
    account: str
    payee: str = field(name="to")
    state: str
    currency: str
    interest: int  # In minor units.
    withheld: int  # In minor units.
    moved: int  # In minor units.
    entry_ids: list[str]
    refusal: str | None
    reason: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    history: list[Note]


# End of the generated section.


class BankCalls(Session):
    """Bank settings and end of day."""

    def set_bank(
        self, settings: Mapping[str, object], *, idempotency_key: str | None = None
    ) -> dict[str, Any]:
        """Set up the bank's products and rails, or replace them all, and return the settings.

        `settings` is what `tomllib` reads from a bank's file.
        """
        return dict(self._write("/v1/bank", {**settings, "idempotency_key": idempotency_key}))

    def bank_settings(self) -> dict[str, Any]:
        """Return the bank's settings that are in force."""
        return dict(self._transport.get("/v1/bank"))

    def end_days(self, through: date | str) -> EndOfDay:
        """Ask for the end-of-day run of every day up to `through`, which must be in the past.

        Each day is ended once, in the background. Use `wait_for_end_of_day` for the outcome.
        """
        return convert(self._write("/v1/end-of-day", {"through": through}), EndOfDay)

    def wait_for_end_of_day(
        self, day: date | str, report: Callable[[EndOfDay], object] | None = None
    ) -> EndOfDay:
        """Wait until a day's run is done, and return it. There is no time limit.

        If that run or an earlier one is stuck, the stuck run is returned, with its `stuck_at` set.
        `report` is called with the current run after each poll.
        """
        unfinished = takewhile(lambda run: run.step != "done", self.ends_of_day())
        for earlier in sorted(run.day for run in unfinished if str(run.day) <= str(day)):
            while (run := self.end_of_day(earlier)).step != "done":
                if run.stuck_at:
                    return run
                if report:
                    report(run)
                time.sleep(_POLL_SECONDS)
        return self.end_of_day(day)

    def end_of_day(self, day: date | str) -> EndOfDay:
        """Return how far a day's end-of-day run has come, and what it did."""
        return self._get(EndOfDay, f"/v1/end-of-day/{segment(str(day))}")

    def ends_of_day(self) -> Iterator[EndOfDay]:
        """List the end-of-day runs that have been asked for, newest first."""
        return self._list(EndOfDay, "/v1/end-of-day", {})

    def interest(self, account: str) -> AccruedInterest:
        """Return the interest that an account has accrued and been paid, before tax."""
        return self._get(AccruedInterest, f"/v1/accounts/{segment(account)}/interest")

    def close_account(
        self, account: str, to: str, *, idempotency_key: str | None = None
    ) -> AccountClosure:
        """Pay a customer's interest, move what is left to `to`, and close the account.

        Its schedules end too. Look at the closure's `state`: if it is `stopped`, `reason` says why.
        Raises `AccountNotEmpty` if the account cannot be emptied, as when it has an open hold.
        """
        body = {"to": to, "idempotency_key": idempotency_key}
        return convert(self._write(f"/v1/accounts/{segment(account)}/close", body), AccountClosure)

    def closure(self, account: str) -> AccountClosure:
        """Return how far an account's latest closure has come, and what it paid."""
        return self._get(AccountClosure, f"/v1/accounts/{segment(account)}/closure")

    def issued_statements(self, account: str) -> Iterator[IssuedStatement]:
        """List the statements that have been issued for an account, newest first."""
        return self._list(IssuedStatement, f"/v1/accounts/{segment(account)}/statements", {})

    def issued_statement(self, account: str, through: date | str) -> Statement:
        """Return the issued statement whose last day is `through`.

        It never changes. An entry that is back-dated into its period heads the next statement.
        """
        return self._statement(f"/v1/accounts/{segment(account)}/statement", {"through": through})

    def issued_statement_csv(self, account: str, through: date | str) -> Iterator[str]:
        """Yield the issued statement whose last day is `through` as CSV, in chunks of text."""
        query = {"through": through, "format": "csv"}
        return self._transport.stream(f"/v1/accounts/{segment(account)}/statement", query)
