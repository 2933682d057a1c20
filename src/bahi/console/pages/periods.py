"""Lets an operator close the books, after showing the checklist, and reopen them."""

from datetime import date, timedelta

from starlette.responses import Response

from bahi.console.formats import url
from bahi.console.routing import Pages
from bahi.console.visit import Visit, redirect
from bahi.features.audit.closes import routes as close_routes
from bahi.features.audit.findings import Finding
from bahi.workflow.long_requests import InProgress

pages = Pages()

_WAIT_SECONDS = 15
_JOURNAL = "Entries and balances"
_CHECKS = {
    "trial balance": "The trial balance",
    "clearing": "Clearing accounts",
    "proposals": "Approvals",
    "payments": "Payments, refunds and payouts",
    "banking": "Transfers and the ends of days",
    "reconciliation": "Statements and cases",
}


@pages.add("/periods")
async def periods_page(visit: Visit) -> Response:
    """Show how far the books are closed, and the earlier closes."""
    state = await visit.read(close_routes.get_periods)
    last_month = visit.today.replace(day=1) - timedelta(days=1)
    yesterday = visit.today - timedelta(days=1)
    is_closed = state.closed_through and state.closed_through >= last_month
    return visit.page(
        "books/periods.html",
        state=state,
        closes=await visit.find(close_routes.list_closes, **visit.paged()),
        yesterday=yesterday,
        suggested=yesterday if is_closed else last_month,
    )


@periods_page.action
async def reopen(visit: Visit) -> Response:
    """Reopen the books from a day."""
    await visit.write(close_routes.reopen_period, "", visit.fields("from", "reason"))
    return redirect("/console/periods", done="reopened")


@pages.add("/periods/checklist")
async def checklist_page(visit: Visit) -> Response:
    """Show what the checks find before a close."""
    checklist = await visit.read(
        close_routes.get_checklist, wait=_WAIT_SECONDS, **visit.filters("through", "run")
    )
    if isinstance(checklist, InProgress):
        again = url("/console/periods/checklist", run=checklist.run, **visit.filters("through"))
        return visit.page("books/closing.html", progress=checklist, again=again)
    checks: dict[str, list[Finding]] = {title: [] for title in (_JOURNAL, *_CHECKS.values())}
    for finding in checklist.findings:
        if finding.level != "note":
            checks[_CHECKS.get(finding.check, _JOURNAL)].append(finding)
    through = date.fromisoformat(visit.asked("through"))
    closed_through = (await visit.read(close_routes.get_periods)).closed_through
    return visit.page(
        "books/checklist.html",
        through=through,
        is_closed=closed_through and closed_through >= through,
        ready=checklist.ready,
        checks=checks,
    )


@checklist_page.action
async def begin_closing(visit: Visit) -> Response:
    """Begin to close the books through the checklist's day."""
    await visit.write(close_routes.begin_closing, "", visit.filters("through"))
    return redirect("/console/periods", done="closing")


@checklist_page.action
async def close(visit: Visit) -> Response:
    """Close the books through the checklist's day."""
    closed = await visit.write(
        close_routes.close_period,
        "",
        visit.filters("through"),
        wait=_WAIT_SECONDS,
        **visit.fields("run"),
    )
    if isinstance(closed, InProgress):
        return visit.page("books/closing.html", progress=closed, again=None)
    return redirect("/console/periods", done="closed")


@pages.add("/periods/{id}/balances.csv")
async def closing_balances(visit: Visit, id: str) -> Response:
    """Download the balances of a close."""
    return await visit.download(close_routes.get_closing_balances, id)
