"""Balance monitors."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from msgspec import Struct

from bahi.client.session import Session, convert, segment


class Monitor(Struct, frozen=True):
    id: str
    account: str
    currency: str
    balance: str
    direction: str
    threshold: int
    status: str
    created_at: datetime
    created_by: str
    removed_at: datetime | None
    removed_by: str | None


class MonitorCalls(Session):
    def add_monitor(
        self,
        account: str,
        direction: Literal["below", "above"],
        threshold: int,
        *,
        balance: Literal["available", "posted"] = "available",
    ) -> Monitor:
        """Asking again gives the same monitor."""
        body = {
            "account": account,
            "balance": balance,
            "direction": direction,
            "threshold": threshold,
        }
        return convert(self._write("/v1/monitors", body), Monitor)

    def monitors(self, prefix: str | None = None) -> Iterator[Monitor]:
        return self._list(Monitor, "/v1/monitors", {"prefix": prefix})

    def remove_monitor(self, monitor_id: str) -> Monitor:
        return convert(self._write(f"/v1/monitors/{segment(monitor_id)}", {}, "DELETE"), Monitor)
