"""Closing and reopening periods."""

from collections.abc import Iterator
from datetime import date, datetime

from msgspec import Struct

from bahi.client.session import Session, convert, segment


class Periods(Struct, frozen=True):
    closed_through: date | None
    closing_through: date | None


class ChecklistItem(Struct, frozen=True):
    level: str  # fault, warning or note.
    check: str
    detail: str


class Checklist(Struct, frozen=True):
    ready: bool
    findings: list[ChecklistItem]


class ClosingTotal(Struct, frozen=True):
    currency: str
    accounts: int
    debits: int
    credits: int


class JournalEnd(Struct, frozen=True):
    shard: int
    seq: int
    created_at: datetime | None


class CloseManifest(Struct, frozen=True):
    id: str
    ledger: str
    through: date
    timezone: str
    ends_at: datetime
    closed_at: datetime
    closed_by: str
    journals: list[JournalEnd]
    totals: list[ClosingTotal]
    balances_sha256: str
    warnings: list[str]


class SignedClose(Struct, frozen=True):
    document: CloseManifest
    digest: str
    key: str
    signature: str


class Closed(Periods, frozen=True):
    close: SignedClose


class Close(Struct, frozen=True):
    id: str
    through: date
    closed_at: datetime
    closed_by: str
    digest: str
    reopened: bool


class PeriodCalls(Session):
    def periods(self) -> Periods:
        return self._get(Periods, "/v1/periods")

    def begin_closing(self, through: date | str) -> Periods:
        return convert(self._write("/v1/periods/begin-closing", {"through": through}), Periods)

    def checklist(self, through: date | str) -> Checklist:
        return self._get(Checklist, "/v1/periods/checklist", {"through": through})

    def close_period(self, through: date | str, *, idempotency_key: str | None = None) -> Closed:
        body = {"through": through, "idempotency_key": idempotency_key}
        return convert(self._write("/v1/periods/close", body), Closed)

    def reopen_period(self, start: date | str, reason: str) -> Periods:
        body = {"from": start, "reason": reason}
        return convert(self._write("/v1/periods/reopen", body), Periods)

    def closes(self) -> Iterator[Close]:
        """Newest first."""
        return self._list(Close, "/v1/closes", {})

    def signed_close(self, id: date | str) -> SignedClose:
        """A date stands for the newest close through that day."""
        return self._get(SignedClose, f"/v1/closes/{segment(str(id))}")

    def closing_balances_csv(self, id: date | str) -> Iterator[str]:
        return self._transport.stream(f"/v1/closes/{segment(str(id))}/balances", {})
