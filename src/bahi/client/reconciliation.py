"""Reconciliation: sources, their files, and what was matched."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from bahi.client.session import Session, convert, segment

_CHUNK_BYTES = 2**20
_POLL_SECONDS = 0.1


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Item(Struct, frozen=True):
    """A statement's line, a posting or a provider's payout, and what it was matched with."""

    id: str
    type: str
    source: str
    state: str
    day: date
    amount: int  # Money in is positive.
    fee: int  # In minor units.
    tax: int  # In minor units.
    currency: str
    kind: str | None
    reference: str | None
    text: str
    batch: str | None
    entry_id: str | None
    file: str | None
    place: int | None  # The line or row of its file.
    match: str | None
    rule: str | None  # What made the match.
    payout_match: str | None  # Of a bank's line that is a payout.
    case: str | None


class Variance(Struct, frozen=True):
    """The account that takes small differences, and the largest that it takes."""

    account: str
    up_to: int  # In minor units.


class Source(Struct, frozen=True):
    """A bank account or a provider that is reconciled, with its settings."""

    name: str
    kind: str
    account: str
    currency: str
    outside_account: str | None
    since: date | None
    schedule: str
    due_days: int
    window_days: int
    match_on_amount: bool | None
    variance: Variance | None
    owner: str | None
    case_hours: int
    reading: dict[str, Any]
    bank: str | None
    fees: str
    template: str | None
    settlement_kinds: list[str]


class Standing(Struct, frozen=True):
    """How far a source is reconciled, and how old its open cases are."""

    source: str
    covered_through: date | None  # The last day of its statements.
    open_cases: int
    overdue_cases: int
    oldest_case_seconds: int
    older_than_a_day: int
    older_than_a_week: int
    older_than_30_days: int
    not_yet_due: int


class FileStatement(Struct, frozen=True):
    """One statement in an uploaded file."""

    source: str
    account: str | None
    currency: str
    first_day: date | None
    last_day: date | None
    opening: int | None  # In minor units.
    closing: int | None  # In minor units.
    net: int  # In minor units.
    lines: int
    new_lines: int  # That no earlier file had.
    flaws: list[str]


class UploadedFile(Struct, frozen=True):
    """A statement file or a provider's report, and what became of it."""

    id: str
    name: str
    created_at: datetime
    created_by: str
    sha256: str
    bytes: int
    status: str  # One of reading, matching, done, failed and withdrawn.
    percent: int  # Of the reading.
    format: str | None
    error: str | None  # Why it failed, and so changed nothing.
    statements: list[FileStatement]
    skipped: int  # Statements of accounts that no source has.
    states: dict[str, int] | None  # Of its new lines, once it is done. Not in lists.
    is_repeat: bool = False  # In the answer to an upload: the same bytes had come before.
    proposals: list[str] | None = None  # Of the bookings that wait for approval. Not in lists.


class Trail(Struct, frozen=True):
    """The path of a payment's money, from the ledger through the provider to the bank.

    One movement. A payment and its refund have one each, as has each batch that pays it.
    """

    stage: str  # The furthest that the money is known to have come.
    postings: list[Item]  # Empty if the ledger lacks it.
    provider_lines: list[Item]
    payout: Item | None
    bank_lines: list[Item]
    settled_by: str | None  # The entry that booked its payout.
    cases: list[str]


class ClearingItem(Struct, frozen=True):
    """A payment that is part of a provider's clearing balance."""

    reference: str | None
    amount: int  # In minor units.
    since: date
    age_days: int
    state: str
    batch: str | None
    entry_id: str | None
    case: str | None


class Clearing(Struct, frozen=True):
    """A provider's clearing balance, with a page of the payments that make it up."""

    source: str
    account: str
    currency: str
    known_at: datetime | None  # Of the last record that it has.
    balance: int  # Debits are positive. The items sum to it.
    items: int
    by_state: dict[str, int]
    by_age: dict[str, int]
    reported_balance: int  # What the provider holds, by its files.
    reported_through: date | None
    difference: int  # The balance, less the reported one.
    fees_to_book: int  # Taken from what it holds, and not booked.
    data: list[ClearingItem]
    next: str | None


# End of the generated section.


class ReconciliationCalls(Session):
    """Reconciliation."""

    def set_source(
        self, name: str, kind: Literal["bank", "provider"], account: str, **settings: object
    ) -> Source:
        """Add a bank account or a provider to reconcile, or replace its settings.

        `account` is the ledger's cash account, or the provider's clearing account. `settings` have
        the names of `Source`'s fields. One that is left out takes its default, and not its earlier
        value.
        """
        body = {"name": name, "kind": kind, "account": account, **settings}
        return convert(self._write("/v1/recon-sources", body), Source)

    def sources(self) -> Iterator[Source]:
        """List the bank accounts and providers that are reconciled, oldest first."""
        return self._list(Source, "/v1/recon-sources", {})

    def source(self, name: str) -> Source:
        """Return a source by its name, or raise `NotFound`."""
        return self._get(Source, f"/v1/recon-sources/{segment(name)}")

    def remove_source(self, name: str) -> Source:
        """Stop reconciling a source, and forget its lines and cases. No entry changes."""
        return convert(self._write(f"/v1/recon-sources/{segment(name)}", {}, "DELETE"), Source)

    def add_file(
        self,
        file: Path | str,
        source: str | None = None,
        reading: Mapping[str, Any] | None = None,
        progress: Callable[[int], None] = lambda sent: None,
    ) -> UploadedFile:
        """Upload a bank statement or a provider's report, of up to 1 GiB.

        This returns once the file is stored, and `wait_for_file` says what became of it. By
        default, `source` is the one whose outside account and currency the file has. `reading` has
        options such as `format` and `encoding`. `progress` is called with the number of bytes sent.

        The call is not retried, but is safe to repeat: the same bytes count once, and `is_repeat`
        says so.
        """
        path, options = Path(file), dict(reading or {})
        # A heading is compared by its letters alone.
        columns = ";".join(
            heading.replace(";", " ") for heading in options.pop("column", None) or ()
        )
        name = path.name.encode(errors="replace")[:255].decode(errors="ignore")
        query = {"name": name, "source": source, "columns": columns or None, **options}
        with path.open("rb") as opened:

            def chunks() -> Iterable[bytes]:
                while chunk := opened.read(_CHUNK_BYTES):
                    yield chunk
                    progress(opened.tell())

            answer, is_repeat = self._transport.upload("/v1/statement-files", query, chunks())
        return convert({**answer, "is_repeat": is_repeat}, UploadedFile)

    def wait_for_file(
        self, file_id: str, progress: Callable[[UploadedFile], None] = lambda file: None
    ) -> UploadedFile:
        """Wait until an uploaded file is matched or has failed, and return it.

        A failure raises nothing, so look at `error`. There is no time limit, and it takes a server
        that does background work. `progress` is called with the file after each poll.
        """
        while (file := self.file(file_id)).status in ("reading", "matching"):
            progress(file)
            time.sleep(_POLL_SECONDS)
        return file

    def file(self, file_id: str) -> UploadedFile:
        """Return how far an uploaded file has come, and what became of its lines."""
        return self._get(UploadedFile, f"/v1/statement-files/{segment(file_id)}")

    def files(self) -> Iterator[UploadedFile]:
        """List the uploaded files, newest first."""
        return self._list(UploadedFile, "/v1/statement-files", {})

    def withdraw_file(self, file_id: str, reason: str) -> UploadedFile:
        """Take back a wrong file, with its lines and their matches. No entry changes."""
        path = f"/v1/statement-files/{segment(file_id)}/withdraw"
        return convert(self._write(path, {"reason": reason}), UploadedFile)

    def reconcile(self) -> list[Standing]:
        """Match now all that has been posted and read, and return how each source stands.

        A server does the same by itself, a little later.
        """
        return convert(self._write("/v1/reconciliation/run", {})["sources"], list[Standing])

    def standings(self) -> list[Standing]:
        """Return how far each source is reconciled, and how many open cases it has."""
        return convert(self._transport.get("/v1/reconciliation")["sources"], list[Standing])

    def recon_items(self, **filters: str | date | None) -> Iterator[Item]:
        """List statements' lines, postings and providers' payouts, with what became of each.

        The filters are `source`, `type`, `state`, `file`, `batch`, `match`, `start` and `end`.
        """
        return self._list(Item, "/v1/recon-items", filters)

    def match(self, item_ids: Sequence[str], reason: str) -> list[Item]:
        """Match open items by hand. Their lines and their postings must come to the same amount."""
        answer = self._write("/v1/matches", {"items": item_ids, "reason": reason})
        return convert(answer["items"], list[Item])

    def unmatch(self, match_id: str, reason: str) -> list[Item]:
        """Undo a match, or bring back a dismissed item. No rule will pair the items again."""
        answer = self._write(f"/v1/matches/{segment(match_id)}/undo", {"reason": reason})
        return convert(answer["items"], list[Item])

    def trace(self, reference: str) -> list[Trail]:
        """Return how far a payment's money has come, with one trail for each of its movements.

        `reference` is the payment's own, its provider's, or its entry's id.
        """
        answer = self._transport.get("/v1/traces", {"reference": reference})
        return convert(answer["trails"], list[Trail])

    def clearing(self, source: str, *, limit: int = 1000, after: str | None = None) -> Clearing:
        """Return a provider's clearing balance, with one page of the payments that make it up.

        The oldest come first. Pass the page's `next` as `after` to go on.
        """
        path = f"/v1/recon-sources/{segment(source)}/clearing"
        return self._get(Clearing, path, {"limit": limit, "after": after})

    def clearing_csv(self, source: str) -> Iterator[str]:
        """Yield all the payments that make up a provider's clearing balance, in chunks of CSV."""
        path = f"/v1/recon-sources/{segment(source)}/clearing"
        return self._transport.stream(path, {"format": "csv"})
