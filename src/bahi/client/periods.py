"""Closing and reopening periods."""

from collections.abc import Iterator
from datetime import date, datetime

from msgspec import Struct

from bahi.client.session import Report, Session, convert, segment

# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Periods(Struct, frozen=True):
    """How far the books are closed."""

    closed_through: date | None
    closing_through: date | None  # Never before `closed_through`.


class ChecklistItem(Struct, frozen=True):
    """A fault, warning or note from the checks of a close."""

    level: str
    check: str
    detail: str


class Checklist(Struct, frozen=True):
    """Whether the books can close, and what the checks have found."""

    ready: bool  # No finding is a fault.
    findings: list[ChecklistItem]


class ClosingTotal(Struct, frozen=True):
    """A close's totals in one currency."""

    currency: str
    accounts: int
    debits: int
    credits: int


class JournalEnd(Struct, frozen=True):
    """The last record of one shard's journal that a close covers."""

    shard: int
    seq: int
    created_at: datetime | None


class CloseManifest(Struct, frozen=True):
    """What the ledger signs when it closes a period."""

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
    """A close's manifest, with its signature."""

    document: CloseManifest  # Its amounts are minor units, in strings.
    digest: str  # The document's SHA-256, which is in the journal.
    key: str  # The public key, in hexadecimal.
    signature: str


class Closed(Periods, frozen=True):
    """How far the books are now closed, with the signed close."""

    close: SignedClose


class Close(Struct, frozen=True):
    """A close, as a list shows it."""

    id: str
    through: date
    closed_at: datetime
    closed_by: str
    digest: str
    reopened: bool  # Since then, so its balances may have changed.


# End of the generated section.


class PeriodCalls(Session):
    """Periods and closes."""

    def periods(self) -> Periods:
        """Return the last day that is closed, and the last that is being closed."""
        return self._get(Periods, "/v1/periods")

    def begin_closing(self, through: date | str) -> Periods:
        """From now on, let only an operator's entries that give a reason be effective by a day."""
        return convert(self._write("/v1/periods/begin-closing", {"through": through}), Periods)

    def checklist(self, through: date | str, *, report: Report | None = None) -> Checklist:
        """Run the checks of a close through a past day, and close nothing.

        There is no time limit. `report` is called with the progress each second.
        """
        found = self._await_read("/v1/periods/checklist", {"through": through}, report)
        return convert(found, Checklist)

    def close_period(
        self,
        through: date | str,
        *,
        idempotency_key: str | None = None,
        report: Report | None = None,
    ) -> Closed:
        """Check the books, refuse every later entry that is effective by a day, and sign the close.

        `through` is a past day in the ledger's zone. Raises `ChecksFailed` if `checklist` would
        find a fault. There is no time limit. `report` is called with the progress each second.
        """
        body = {"through": through, "idempotency_key": idempotency_key}
        return convert(self._await_write("/v1/periods/close", body, report), Closed)

    def reopen_period(self, start: date | str, reason: str) -> Periods:
        """Open the books again, from the day `start` on."""
        body = {"from": start, "reason": reason}
        return convert(self._write("/v1/periods/reopen", body), Periods)

    def closes(self) -> Iterator[Close]:
        """List the signed closes, newest first."""
        return self._list(Close, "/v1/closes", {})

    def signed_close(self, id: date | str) -> SignedClose:
        """Return a close's signed manifest. A date stands for the newest close through that day."""
        return self._get(SignedClose, f"/v1/closes/{segment(str(id))}")

    def closing_balances_csv(self, id: date | str) -> Iterator[str]:
        """Yield every account's balance as a close signed it, in chunks of CSV.

        `id` is a close's id, or a date for the newest close through that day.
        """
        return self._transport.stream(f"/v1/closes/{segment(str(id))}/balances", {})
