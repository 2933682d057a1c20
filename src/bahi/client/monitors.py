"""Monitors, which report in the feed when a balance crosses a threshold."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from bahi.client.session import Session, convert, segment

# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Monitor(Struct, frozen=True):
    """A threshold whose crossing by a balance is reported in the feed."""

    id: str
    account: str
    currency: str
    balance: str
    direction: str
    threshold: int  # In minor units.
    status: str
    created_at: datetime
    created_by: str
    removed_at: datetime | None
    removed_by: str | None


# End of the generated section.


class MonitorCalls(Session):
    """Balance monitors."""

    def add_monitor(
        self,
        account: str,
        direction: Literal["below", "above"],
        threshold: int,
        *,
        balance: Literal["available", "posted"] = "available",
    ) -> Monitor:
        """Have the feed report when an account's balance goes below or above a threshold.

        The threshold is on the account's normal side, and a balance that equals it has not crossed
        it. Asking again returns the same monitor.
        """
        body = {
            "account": account,
            "balance": balance,
            "direction": direction,
            "threshold": threshold,
        }
        return convert(self._write("/v1/monitors", body), Monitor)

    def monitors(self, prefix: str | None = None) -> Iterator[Monitor]:
        """List the monitors, or those of the accounts under a prefix, oldest first."""
        return self._list(Monitor, "/v1/monitors", {"prefix": prefix})

    def remove_monitor(self, monitor_id: str) -> Monitor:
        """Stop a monitor, and return it."""
        return convert(self._write(f"/v1/monitors/{segment(monitor_id)}", {}, "DELETE"), Monitor)
