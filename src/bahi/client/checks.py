"""The scheduled checks, the check of the clock, and what is open on clearing accounts."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from bahi.client.session import Session, convert, segment

# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Finding(Struct, frozen=True):
    """A fault or a warning that a scheduled check has found."""

    check: str
    level: str
    detail: str
    shard: str
    seq: int | None
    account: str | None
    found_at: datetime


class ShardChecks(Struct, frozen=True):
    """How far the scheduled checks have come on one shard."""

    name: str
    records: int
    checked_through: int
    patrols: dict[str, datetime | None]  # When each scan last finished a round.
    faults: int
    warnings: int


class CheckState(Struct, frozen=True):
    """How far the scheduled checks have come, and what they have found."""

    sound: bool
    shards: list[ShardChecks]
    findings: list[Finding]


class OpenItem(Struct, frozen=True):
    """A reference under which a clearing account's postings do not yet sum to zero."""

    reference: str | None  # None for all the postings that have none.
    amount: int  # On the account's normal side.
    currency: str
    since: datetime  # The effective time at which it was opened.
    age_seconds: int
    overdue: bool  # Older than the account's `clears_within`.


class ShardClock(Struct, frozen=True):
    """What one shard's database and this server say the time is."""

    shard: str
    database_time: datetime
    server_time: datetime
    stopped_because: str | None  # Why the server does not write to the shard, if it does not.
    head_ahead_until: datetime | None  # The last recorded time, if that is in the future.


class ClockState(Struct, frozen=True):
    """The clock on every shard, and when an operator last confirmed it."""

    confirmed_at: datetime | None
    shards: list[ShardClock]


# End of the generated section.


class CheckCalls(Session):
    """Checks and the clock."""

    def clock(self) -> ClockState:
        """Return each shard's clock beside the server's, and whether writes have stopped for it."""
        return self._get(ClockState, "/v1/clock")

    def confirm_clock(self, time: datetime | str, reason: str) -> ClockState:
        """Confirm that a jump of the clock was real, so that every server writes again.

        `time` is what time it is now, by a clock that you trust.
        """
        return convert(self._write("/v1/clock", {"time": time, "reason": reason}), ClockState)

    def checks(self) -> CheckState:
        """Return how far the scheduled checks have come, and what they find wrong."""
        return self._get(CheckState, "/v1/checks")

    def open_items(self, account: str) -> Iterator[OpenItem]:
        """List the references under which a clearing account's postings do not yet sum to zero."""
        return self._list(OpenItem, f"/v1/accounts/{segment(account)}/open-items", {})
