"""Payout runs."""

import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from msgspec import Struct

from bahi.client.models import Statement
from bahi.client.payments import Note
from bahi.client.session import Session, convert, segment

_POLL_SECONDS = 0.25


class PayoutRun(Struct, frozen=True):
    id: str
    state: str
    prefix: str
    currency: str
    minimum: int
    clearing: str
    bank: str
    suspense: str
    paid: int
    skipped: int
    total: int
    entry_id: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    history: list[Note]


class Payout(Struct, frozen=True):
    id: str
    run_id: str
    account: str
    state: str
    currency: str
    amount: int
    reason: str | None
    entry_id: str | None
    return_entry_id: str | None
    history: list[Note] = []  # Adjustments of its entries. A list of payouts leaves it out.


class PreviewedPayout(Struct, frozen=True):
    id: str
    run_id: str
    account: str
    currency: str
    amount: int


class SentPayout(Struct, frozen=True):
    """A line of the file that the bank was sent."""

    account: str
    amount: int
    id: str | None = None


class PayoutCalls(Session):
    def preview_payout_run(
        self,
        prefix: str,
        currency: str,
        *,
        idempotency_key: str,
        minimum: int = 1,
        clearing: str | None = None,
        bank: str | None = None,
        suspense: str | None = None,
    ) -> Iterator[PreviewedPayout]:
        """List what a run under this key would pay at present. Nothing is stored."""
        query = {
            "prefix": prefix,
            "currency": currency,
            "idempotency_key": idempotency_key,
            "minimum": minimum,
        }
        accounts = {"clearing": clearing, "bank": bank, "suspense": suspense}
        return self._list(PreviewedPayout, "/v1/payout-preview", query | accounts)

    def start_payout_run(
        self,
        prefix: str,
        currency: str,
        *,
        minimum: int = 1,
        clearing: str | None = None,
        bank: str | None = None,
        suspense: str | None = None,
        sent: Iterable[SentPayout] = (),
        idempotency_key: str | None = None,
    ) -> PayoutRun:
        """With `sent`, the run books just what the bank was sent before a restore."""
        body = {
            "prefix": prefix,
            "currency": currency,
            "minimum": minimum,
            "clearing": clearing,
            "bank": bank,
            "suspense": suspense,
            "idempotency_key": idempotency_key,
            **({"sent": lines} if (lines := list(sent)) else {}),
        }
        return convert(self._write("/v1/payout-runs", body), PayoutRun)

    def wait_for_payout_run(
        self, run_id: str, report: Callable[[PayoutRun], object] | None = None
    ) -> PayoutRun:
        """Until it has dealt with every seller, or is stuck."""
        while (run := self.payout_run(run_id)).state == "paying" and not run.stuck_at:
            if report:
                report(run)
            time.sleep(_POLL_SECONDS)
        return run

    def confirm_payout_run(
        self, run_id: str, total: int | None = None, *, idempotency_key: str | None = None
    ) -> PayoutRun:
        body = {"total": total, "idempotency_key": idempotency_key}
        return convert(self._write(f"{_run(run_id)}/confirm", body), PayoutRun)

    def return_payout(
        self, payout_id: str, reason: str, *, idempotency_key: str | None = None
    ) -> Payout:
        body = {"reason": reason, "idempotency_key": idempotency_key}
        return convert(self._write(f"{_payout(payout_id)}/return", body), Payout)

    def payout_run(self, run_id: str) -> PayoutRun:
        return self._get(PayoutRun, _run(run_id))

    def payout_runs(self, state: str | None = None) -> Iterator[PayoutRun]:
        return self._list(PayoutRun, "/v1/payout-runs", {"state": state})

    def payouts(
        self, run_id: str, *, state: str | None = None, account: str | None = None
    ) -> Iterator[Payout]:
        return self._list(Payout, f"{_run(run_id)}/payouts", {"state": state, "account": account})

    def payouts_csv(
        self, run_id: str, *, state: str | None = None, account: str | None = None
    ) -> Iterator[str]:
        query = {"state": state, "account": account, "format": "csv"}
        return self._transport.stream(f"{_run(run_id)}/payouts", query)

    def payout(self, payout_id: str) -> Payout:
        return self._get(Payout, _payout(payout_id))

    def paid_entries(self, payout_id: str) -> Statement:
        return self._statement(f"{_payout(payout_id)}/entries", {})


def _run(run_id: str) -> str:
    return f"/v1/payout-runs/{segment(run_id)}"


def _payout(payout_id: str) -> str:
    return f"/v1/payouts/{segment(payout_id)}"
