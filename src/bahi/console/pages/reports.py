"""Shows the trial balance, and how the past has changed since it was first reported."""

from datetime import timedelta

from starlette.responses import Response

from bahi.api.routes import accounts, balances, entries, reports
from bahi.console.routing import Pages
from bahi.console.visit import Visit, redirect
from bahi.domain.times import parse_end

pages = Pages()

_PICKERS = ("from", "as_of", "known_at")


@pages.add("/trial-balance")
async def trial_balance(visit: Visit) -> Response:
    """Show the trial balance under a prefix, or go to its only account."""
    if prefix := visit.asked("prefix"):
        under = await visit.read(accounts.list_accounts, prefix=prefix, limit=2)
        if [account.name for account in under.data] == [prefix]:  # The drill-down ends here.
            return redirect(f"/console/accounts/{prefix}", **visit.filters(*_PICKERS))
    trial = await visit.read(reports.get_trial_balance, **visit.paged("prefix", *_PICKERS))
    return visit.page("books/trial_balance.html", trial=trial, pickers=visit.filters(*_PICKERS))


@pages.add("/trial-balance.csv")
async def trial_balance_csv(visit: Visit) -> Response:
    """Download the trial balance."""
    query = visit.filters("prefix", *_PICKERS)
    return await visit.download(reports.get_trial_balance, "", format="csv", **query)


@pages.add("/restatements")
async def restatements(visit: Visit) -> Response:
    """Show the entries that were back-dated to before a day."""
    as_of = visit.asked("as_of") or str(visit.today.replace(day=1) - timedelta(days=1))
    moments = {"as_of": as_of, "first_known_at": visit.asked("first_known_at") or as_of}
    if account := visit.asked("account"):
        changes = await visit.read(balances.get_restatement, account, **moments, **visit.paged())
        return visit.page("books/restatements.html", moments=moments, statement=changes, late=None)

    to, recorded_from = (
        parse_end(text, name, visit.books.zone, inclusive=True).isoformat()
        for name, text in moments.items()
    )
    late = await visit.read(
        entries.find_entries, to=to, recorded_from=recorded_from, order="desc", **visit.paged()
    )
    return visit.page("books/restatements.html", moments=moments, statement=None, late=late)
