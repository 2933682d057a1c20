"""The scheduled checks, the check of the clock, and what is open on clearing accounts."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from bahi.client.session import Session, convert, segment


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


class ShardClock(Struct, frozen=True):
    shard: str
    database_time: datetime
    server_time: datetime
    stopped_because: str | None  # Why the server does not write to the shard, if it does not.
    head_ahead_until: datetime | None  # The last recorded time, if that is in the future.


class ClockState(Struct, frozen=True):
    confirmed_at: datetime | None
    shards: list[ShardClock]


class CheckCalls(Session):
    def clock(self) -> ClockState:
        return self._get(ClockState, "/v1/clock")

    def confirm_clock(self, time: datetime | str, reason: str) -> ClockState:
        """Confirm that a jump was real. `time` is what time it is, by a clock that you trust."""
        return convert(self._write("/v1/clock", {"time": time, "reason": reason}), ClockState)

    def checks(self) -> CheckState:
        return self._get(CheckState, "/v1/checks")

    def open_items(self, account: str) -> Iterator[OpenItem]:
        return self._list(OpenItem, f"/v1/accounts/{segment(account)}/open-items", {})
