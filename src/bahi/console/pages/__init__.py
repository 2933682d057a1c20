"""Gathers every page of the console."""

from bahi.console.pages import (
    accounts,
    approvals,
    cases,
    dead_letters,
    entries,
    manual_entries,
    overview,
    payments,
    periods,
    reconciliation,
    reports,
    search,
    signing_in,
)

PAGES = {
    **signing_in.pages,
    **overview.pages,
    **search.pages,
    **accounts.pages,
    **manual_entries.pages,  # Before entries, or "new" would be taken for an id.
    **entries.pages,
    **payments.pages,
    **reports.pages,
    **periods.pages,
    **reconciliation.pages,
    **cases.pages,
    **approvals.pages,
    **dead_letters.pages,
}
