"""Payout runs, which pay sellers what is available to them."""

import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice

from msgspec import Struct

from bahi.client.models import Statement
from bahi.client.payments import Note
from bahi.client.session import Session, convert, keyed, segment

_POLL_SECONDS = 0.25
_LINES_AT_ONCE = 10_000


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class PayoutRun(Struct, frozen=True):
    """One round of payouts to the sellers under a prefix."""

    id: str
    state: str
    prefix: str
    currency: str
    minimum: int  # In minor units.
    clearing: str
    bank: str
    suspense: str
    paid: int
    skipped: int
    total: int  # In minor units.
    entry_id: str | None
    created_at: datetime
    created_by: str
    stuck_at: datetime | None
    history: list[Note]
    examined: int = 0  # The accounts that it has read so far.


class Payout(Struct, frozen=True):
    """A payout, with any adjustments of its entries."""

    id: str
    run_id: str
    account: str
    state: str
    currency: str
    amount: int  # In minor units.
    reason: str | None
    entry_id: str | None
    return_entry_id: str | None
    history: list[Note] = []  # Adjustments of its entries. A list of payouts leaves it out.


class PreviewedPayout(Struct, frozen=True):
    """What a run would pay to one seller, if it started now."""

    id: str
    run_id: str
    account: str
    currency: str
    amount: int  # In minor units.


class SentPayout(Struct, frozen=True):
    """A line of the file that the bank was sent."""

    account: str
    amount: int  # In minor units.
    id: str | None = None  # If it is given, it must be this run's.


# End of the generated section.


class PayoutCalls(Session):
    """Payouts."""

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
        """List what a run would pay at present, by account. Nothing is stored.

        The payouts' ids are those that a run under `idempotency_key` would have. The other
        arguments are those of `start_payout_run`.
        """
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
        """Start to pay each liability under `prefix` its available balance.

        A balance below `minimum` waits for a later run. `clearing` holds the money until
        `confirm_payout_run` takes it out of `bank`, and `suspense` takes a returned payout that its
        seller's account will not. The sandbox has those three accounts of its own.

        The run goes on in the background: see `wait_for_payout_run`. After a restore, give `sent`
        and the run's old key to book just what the bank was sent.
        """
        options = {
            "prefix": prefix,
            "currency": currency,
            "minimum": minimum,
            "clearing": clearing,
            "bank": bank,
            "suspense": suspense,
        }
        body = keyed({**options, "idempotency_key": idempotency_key})
        body |= self._give_sent(iter(sent), {**options, "run_key": body["idempotency_key"]})
        return convert(self._write("/v1/payout-runs", body), PayoutRun)

    def _give_sent(self, sent: Iterator[SentPayout], run: dict[str, object]) -> dict[str, object]:
        """Return the field that gives a run the bank's file. A large one is sent ahead in parts."""
        parts = iter(lambda: list(islice(sent, _LINES_AT_ONCE)), [])
        lines, following = next(parts, None), next(parts, None)
        if not following:
            return {"sent": lines} if lines else {}
        name, after = str(uuid.uuid4()), 0
        while lines:
            part = {"file": name, "after": after, "last": not following, "sent": lines}
            after = self._write("/v1/payout-files", run | part)["lines"]
            lines, following = following, next(parts, None)
        return {"sent_file": name}

    def wait_for_payout_run(
        self, run_id: str, report: Callable[[PayoutRun], object] | None = None
    ) -> PayoutRun:
        """Wait until a run has dealt with every seller, or is stuck, and return it.

        There is no time limit. `report` is called with the run after each poll.
        """
        while (run := self.payout_run(run_id)).state == "paying" and not run.stuck_at:
            if report:
                report(run)
            time.sleep(_POLL_SECONDS)
        return run

    def confirm_payout_run(
        self, run_id: str, total: int | None = None, *, idempotency_key: str | None = None
    ) -> PayoutRun:
        """Record that the bank has paid a run, so that its total leaves clearing and the bank.

        `total` is the bank's figure. Raises `ConditionFailed` if that is not the run's total, or if
        the run is not ready to be confirmed.
        """
        body = {"total": total, "idempotency_key": idempotency_key}
        return convert(self._write(f"{_run(run_id)}/confirm", body), PayoutRun)

    def return_payout(
        self, payout_id: str, reason: str, *, idempotency_key: str | None = None
    ) -> Payout:
        """Record that the bank could not pay a payout, and give the money back to its seller.

        Raises `AlreadyReversed` if it has been returned already.
        """
        body = {"reason": reason, "idempotency_key": idempotency_key}
        return convert(self._write(f"{_payout(payout_id)}/return", body), Payout)

    def payout_run(self, run_id: str) -> PayoutRun:
        """Return a payout run with its history, or raise `NotFound`."""
        return self._get(PayoutRun, _run(run_id))

    def payout_runs(self, state: str | None = None) -> Iterator[PayoutRun]:
        """List the payout runs, or those in one state, newest first."""
        return self._list(PayoutRun, "/v1/payout-runs", {"state": state})

    def payouts(
        self, run_id: str, *, state: str | None = None, account: str | None = None
    ) -> Iterator[Payout]:
        """List a run's payouts by account. Those that are `paid` are what to send to the bank."""
        return self._list(Payout, f"{_run(run_id)}/payouts", {"state": state, "account": account})

    def payouts_csv(
        self, run_id: str, *, state: str | None = None, account: str | None = None
    ) -> Iterator[str]:
        """Yield as CSV the payouts that the bank is to pay, or those in another `state`."""
        query = {"state": state, "account": account, "format": "csv"}
        return self._transport.stream(f"{_run(run_id)}/payouts", query)

    def payout(self, payout_id: str) -> Payout:
        """Return one payout with any adjustments of its entries, or raise `NotFound`."""
        return self._get(Payout, _payout(payout_id))

    def paid_entries(self, payout_id: str) -> Statement:
        """Return what a payout paid for, which is its seller's postings since the payout before."""
        return self._statement(f"{_payout(payout_id)}/entries", {})


def _run(run_id: str) -> str:
    return f"/v1/payout-runs/{segment(run_id)}"


def _payout(payout_id: str) -> str:
    return f"/v1/payouts/{segment(payout_id)}"
