"""Closing and reopening periods."""

from datetime import date

from msgspec import Struct

from bahi.client.session import Session, convert


class Periods(Struct, frozen=True):
    closed_through: date | None
    closing_through: date | None


class PeriodCalls(Session):
    def periods(self) -> Periods:
        return self._get(Periods, "/v1/periods")

    def begin_closing(self, through: date | str) -> Periods:
        return convert(self._write("/v1/periods/begin-closing", {"through": through}), Periods)

    def close_period(self, through: date | str) -> Periods:
        return convert(self._write("/v1/periods/close", {"through": through}), Periods)

    def reopen_period(self, start: date | str, reason: str) -> Periods:
        body = {"from": start, "reason": reason}
        return convert(self._write("/v1/periods/reopen", body), Periods)
