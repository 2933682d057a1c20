"""Exports for the general ledger, and the safeguarding report."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime

from msgspec import Struct

from bahi.client.session import Session, convert, joined


class GlLine(Struct, frozen=True):
    day: date
    gl_code: str | None
    type: str
    currency: str
    late: bool
    postings: int
    debits: int
    credits: int


class ControlTotal(Struct, frozen=True):
    currency: str
    lines: int
    postings: int
    debits: int
    credits: int
    debits_to_date: int
    credits_to_date: int


class GlExportHeading(Struct, frozen=True):
    number: int
    through: date
    created_at: datetime
    created_by: str
    chart_version: int
    totals: list[ControlTotal]
    uncoded_accounts: list[str]


class GlExport(GlExportHeading, frozen=True):
    lines: list[GlLine]


class Cover(Struct, frozen=True):
    currency: str
    owed: int
    accounts_owed: int
    overdrawn: int
    accounts_overdrawn: int
    cash: int
    surplus: int


class ClosingCalls(Session):
    def export_to_gl(self, through: date | str) -> GlExport:
        """A day has one export, so asking again gives the same."""
        return convert(self._write("/v1/gl-exports", {"through": through}), GlExport)

    def gl_exports(self) -> Iterator[GlExportHeading]:
        """Newest first."""
        return self._list(GlExportHeading, "/v1/gl-exports", {})

    def gl_export(self, number: int) -> GlExport:
        return self._get(GlExport, f"/v1/gl-exports/{number:d}")

    def gl_export_csv(self, number: int) -> str:
        return "".join(self._transport.stream(f"/v1/gl-exports/{number:d}", {"format": "csv"}))

    def safeguarding(
        self,
        *,
        liabilities: Sequence[str],
        cash: Sequence[str],
        as_of: date | str | None = None,
        known_at: date | str | None = None,
    ) -> list[Cover]:
        """Each side is a list of prefixes."""
        sides = {"liabilities": joined(liabilities), "cash": joined(cash)}
        query = {**sides, "as_of": as_of, "known_at": known_at}
        return convert(self._transport.get("/v1/reports/safeguarding", query)["data"], list[Cover])
