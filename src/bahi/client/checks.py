"""The scheduled checks, and what is open on clearing accounts."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from bahi.client.session import Session, segment


class Finding(Struct, frozen=True):
    check: str
    level: str
    detail: str
    shard: str
    seq: int | None
    account: str | None
    found_at: datetime


class ShardChecks(Struct, frozen=True):
    name: str
    records: int
    checked_through: int
    patrols: dict[str, datetime | None]  # When each last finished a round.
    faults: int
    warnings: int


class CheckState(Struct, frozen=True):
    sound: bool
    shards: list[ShardChecks]
    findings: list[Finding]


class OpenItem(Struct, frozen=True):
    reference: str | None
    amount: int
    currency: str
    since: datetime
    age_seconds: int
    overdue: bool


class CheckCalls(Session):
    def checks(self) -> CheckState:
        return self._get(CheckState, "/v1/checks")

    def open_items(self, account: str) -> Iterator[OpenItem]:
        return self._list(OpenItem, f"/v1/accounts/{segment(account)}/open-items", {})
