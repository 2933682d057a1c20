"""Exports for the general ledger, and the safeguarding report."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime

from msgspec import Struct

from bahi.client.session import Report, Session, convert, joined

# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class GlLine(Struct, frozen=True):
    """The sum of one day's postings to the accounts that have one GL code."""

    day: date  # On which its postings are effective.
    gl_code: str | None  # None: the chart gives these accounts none.
    type: str
    currency: str
    late: bool  # An earlier export covered this day.
    postings: int
    debits: int  # In minor units.
    credits: int  # In minor units.


class ControlTotal(Struct, frozen=True):
    """A general-ledger export's totals in one currency.

    The figures to date are of this export and all before it, and equal the trial balance's.
    """

    currency: str
    lines: int
    postings: int
    debits: int  # In minor units.
    credits: int  # In minor units.
    debits_to_date: int  # In minor units.
    credits_to_date: int  # In minor units.


class GlExportHeading(Struct, frozen=True):
    """An export to the general ledger, without its lines."""

    number: int
    through: date
    created_at: datetime
    created_by: str
    chart_version: int
    totals: list[ControlTotal]
    uncoded_accounts: list[str]  # Up to 10 of those with no GL code.


class GlExport(GlExportHeading, frozen=True):
    """An export to the general ledger."""

    lines: list[GlLine]


class Cover(Struct, frozen=True):
    """What is owed to customers in one currency, and the cash that covers it."""

    currency: str
    owed: int  # The sum of the balances that are above 0.
    accounts_owed: int
    overdrawn: int  # The sum of the others. It is not netted.
    accounts_overdrawn: int
    cash: int  # In minor units.
    surplus: int  # Cash less owed. Below 0, a shortfall.


# End of the generated section.


class ClosingCalls(Session):
    """The general ledger and safeguarding."""

    def export_to_gl(self, through: date | str, *, report: Report | None = None) -> GlExport:
        """Sum by GL code all that is effective by a past day and is in no earlier export.

        A day has one export, so asking again returns the same one. There is no time limit.
        `report` is called with the progress each second.
        """
        return convert(self._await_write("/v1/gl-exports", {"through": through}, report), GlExport)

    def gl_exports(self) -> Iterator[GlExportHeading]:
        """List the general-ledger exports without their lines, newest first."""
        return self._list(GlExportHeading, "/v1/gl-exports", {})

    def gl_export(self, number: int) -> GlExport:
        """Return a general-ledger export by its number. It never changes."""
        return self._get(GlExport, f"/v1/gl-exports/{number:d}")

    def gl_export_csv(self, number: int) -> str:
        """Return a general-ledger export as the text of a CSV file."""
        return "".join(self._transport.stream(f"/v1/gl-exports/{number:d}", {"format": "csv"}))

    def safeguarding(
        self,
        *,
        liabilities: Sequence[str],
        cash: Sequence[str],
        as_of: date | str | None = None,
        known_at: date | str | None = None,
    ) -> list[Cover]:
        """Return what is owed to customers against the cash that is held, for each currency.

        `liabilities` and `cash` are lists of account prefixes. A negative `surplus` is a shortfall.
        """
        sides = {"liabilities": joined(liabilities), "cash": joined(cash)}
        query = {**sides, "as_of": as_of, "known_at": known_at}
        return convert(self._transport.get("/v1/reports/safeguarding", query)["data"], list[Cover])
