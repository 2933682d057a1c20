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


class Variance(Struct, frozen=True):
    account: str
    up_to: int


class Source(Struct, frozen=True):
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
    source: str
    covered_through: date | None
    open_cases: int
    overdue_cases: int
    oldest_case_seconds: int
    older_than_a_day: int
    older_than_a_week: int
    older_than_30_days: int
    not_yet_due: int


class FileStatement(Struct, frozen=True):
    source: str
    account: str | None
    currency: str
    first_day: date | None
    last_day: date | None
    opening: int | None
    closing: int | None
    net: int
    lines: int
    new_lines: int
    flaws: list[str]


class UploadedFile(Struct, frozen=True):
    id: str
    name: str
    created_at: datetime
    created_by: str
    sha256: str
    bytes: int
    status: str  # reading, matching, done, failed or withdrawn.
    percent: int
    format: str | None
    error: str | None
    statements: list[FileStatement]
    skipped: int
    states: dict[str, int] | None
    is_repeat: bool = False  # In the answer to an upload: the same bytes had come before.
    proposals: list[str] | None = None  # Of what it would book, while that waits for approval.


class Item(Struct, frozen=True):
    id: str
    type: str
    source: str
    state: str
    day: date
    amount: int
    fee: int
    tax: int
    currency: str
    kind: str | None
    reference: str | None
    text: str
    batch: str | None
    entry_id: str | None
    file: str | None
    place: int | None
    match: str | None
    rule: str | None
    payout_match: str | None
    case: str | None


class Trail(Struct, frozen=True):
    stage: str
    postings: list[Item]
    provider_lines: list[Item]
    payout: Item | None
    bank_lines: list[Item]
    settled_by: str | None
    cases: list[str]


class ClearingItem(Struct, frozen=True):
    reference: str | None
    amount: int
    since: date
    age_days: int
    state: str
    batch: str | None
    entry_id: str | None
    case: str | None


class Clearing(Struct, frozen=True):
    source: str
    account: str
    currency: str
    known_at: datetime | None
    balance: int
    items: int
    by_state: dict[str, int]
    by_age: dict[str, int]
    reported_balance: int
    reported_through: date | None
    difference: int
    fees_to_book: int
    data: list[ClearingItem]
    next: str | None


class ReconciliationCalls(Session):
    def set_source(
        self, name: str, kind: Literal["bank", "provider"], account: str, **settings: object
    ) -> Source:
        """A setting that is left out takes its default, and not its earlier value."""
        body = {"name": name, "kind": kind, "account": account, **settings}
        return convert(self._write("/v1/recon-sources", body), Source)

    def sources(self) -> Iterator[Source]:
        return self._list(Source, "/v1/recon-sources", {})

    def source(self, name: str) -> Source:
        return self._get(Source, f"/v1/recon-sources/{segment(name)}")

    def remove_source(self, name: str) -> Source:
        return convert(self._write(f"/v1/recon-sources/{segment(name)}", {}, "DELETE"), Source)

    def add_file(
        self,
        file: Path | str,
        source: str | None = None,
        reading: Mapping[str, Any] | None = None,
        progress: Callable[[int], None] = lambda sent: None,
    ) -> UploadedFile:
        """It returns once the file is stored. `wait_for_file` gives what became of it."""
        path, options = Path(file), dict(reading or {})
        # A heading is compared by its letters alone.
        columns = ";".join(it.replace(";", " ") for it in options.pop("column", None) or ())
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
        """Until it is done, or has failed. That takes a server that does background work."""
        while (file := self.file(file_id)).status in ("reading", "matching"):
            progress(file)
            time.sleep(_POLL_SECONDS)
        return file

    def file(self, file_id: str) -> UploadedFile:
        return self._get(UploadedFile, f"/v1/statement-files/{segment(file_id)}")

    def files(self) -> Iterator[UploadedFile]:
        """Newest first."""
        return self._list(UploadedFile, "/v1/statement-files", {})

    def withdraw_file(self, file_id: str, reason: str) -> UploadedFile:
        path = f"/v1/statement-files/{segment(file_id)}/withdraw"
        return convert(self._write(path, {"reason": reason}), UploadedFile)

    def reconcile(self) -> list[Standing]:
        return convert(self._write("/v1/reconciliation/run", {})["sources"], list[Standing])

    def standings(self) -> list[Standing]:
        return convert(self._transport.get("/v1/reconciliation")["sources"], list[Standing])

    def recon_items(self, **filters: str | date | None) -> Iterator[Item]:
        """By `source`, `type`, `state`, `file`, `batch`, `match`, `start` and `end`."""
        return self._list(Item, "/v1/recon-items", filters)

    def match(self, item_ids: Sequence[str], reason: str) -> list[Item]:
        answer = self._write("/v1/matches", {"items": item_ids, "reason": reason})
        return convert(answer["items"], list[Item])

    def unmatch(self, match_id: str, reason: str) -> list[Item]:
        answer = self._write(f"/v1/matches/{segment(match_id)}/undo", {"reason": reason})
        return convert(answer["items"], list[Item])

    def trace(self, reference: str) -> list[Trail]:
        answer = self._transport.get("/v1/traces", {"reference": reference})
        return convert(answer["trails"], list[Trail])

    def clearing(self, source: str, *, limit: int = 1000, after: str | None = None) -> Clearing:
        path = f"/v1/recon-sources/{segment(source)}/clearing"
        return self._get(Clearing, path, {"limit": limit, "after": after})

    def clearing_csv(self, source: str) -> Iterator[str]:
        path = f"/v1/recon-sources/{segment(source)}/clearing"
        return self._transport.stream(path, {"format": "csv"})
