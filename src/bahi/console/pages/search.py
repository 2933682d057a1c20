"""Finds anything by its id, name, reference or key."""

import asyncio
from typing import Any, NamedTuple

from starlette.responses import Response

from bahi.api.routes import accounts, entries, proposals
from bahi.console.routing import Pages
from bahi.console.visit import Handler, Visit, redirect
from bahi.domain.templating.placeholders import word_in
from bahi.domain.text import parse_text
from bahi.features.banking.transfers import routes as transfer_routes
from bahi.features.ingest import dead_letter_routes
from bahi.features.payments.charges import routes as payment_routes
from bahi.features.payments.payouts import routes as payout_routes
from bahi.features.payments.refunds import routes as refund_routes
from bahi.features.reconciliation.cases import routes as case_routes
from bahi.features.reconciliation.matching import routes as matching_routes
from bahi.features.reconciliation.uploads import routes as upload_routes

pages = Pages()

_MOST = 20  # Of each kind.


class _Kind(NamedTuple):
    read: Handler[Any]
    path: str  # Of its page, with the record as {0}.


_BY_ID = {
    "je": _Kind(entries.get_entry, "entries/{0.id}"),
    "pay": _Kind(payment_routes.get_payment, "payments/{0.id}"),
    "rf": _Kind(refund_routes.get_refund, "payments/{0.payment_id}"),
    "tr": _Kind(transfer_routes.get_transfer, "transfers/{0.id}"),
    "run": _Kind(payout_routes.get_payout_run, "payouts/{0.id}"),
    "pyo": _Kind(payout_routes.get_payout, "payouts/{0.run_id}?account={0.account}"),
    "case": _Kind(case_routes.get_case, "cases/{0.id}"),
    "file": _Kind(upload_routes.get_file, "reconciliation/files/{0.id}"),
    "pr": _Kind(proposals.get_proposal, "approvals/{0.id}"),
    "dl": _Kind(dead_letter_routes.get_dead_letter, "dead-letters/{0.id}"),
}


@pages.add("/search")
async def search(visit: Visit) -> Response:
    """Go to the one thing that is found, or list them all."""
    if not (text := visit.asked("q")):
        return redirect("/console")
    parse_text(text, "a search")
    kind = _BY_ID.get(text.partition("_")[0])
    if kind and (record := await visit.find(kind.read, text)):
        return redirect(f"/console/{kind.path.format(record)}")

    found = await _everything(visit, text)
    match [(title, record) for title, some in found.items() for record in some]:
        case [("accounts", account)]:
            return redirect(f"/console/accounts/{account.name}")
        case [("entries", entry)]:
            return redirect(f"/console/entries/{entry.id}")
    return visit.page("search.html", text=text, found=found, most=_MOST)


async def _everything(visit: Visit, text: str) -> dict[str, list[Any]]:
    async def listed(handler: Handler[Any], **query: object) -> list[Any]:
        page = await visit.find(handler, limit=_MOST, **query)
        return page.data if page else []

    searches = {
        "accounts": listed(accounts.list_accounts, prefix=text.removesuffix(":")),
        "entries": listed(entries.find_entries, reference=text, order="desc"),
        "keyed": listed(entries.find_entries, idempotency_key=text),
        "refusals": listed(entries.list_refusals, idempotency_key=text),
        "payments": listed(payment_routes.list_payments, reference=text),
        "transfers": listed(transfer_routes.list_transfers, reference=text),
        "cases": listed(case_routes.list_cases, reference=text, status="all"),
        "letters": listed(dead_letter_routes.list_dead_letters, event_id=text),
    }
    found = dict(zip(searches, await asyncio.gather(*searches.values()), strict=True))
    found["entries"] = list(
        {entry.id: entry for entry in found.pop("keyed") + found["entries"]}.values()
    )
    for name in _charted_names(visit, text):
        found["accounts"] += filter(None, [await visit.find(accounts.get_account, name)])
    if not any(found.values()):  # Perhaps only a provider or a bank knows it by that.
        traced = await visit.find(matching_routes.trace_payment, reference=text)
        found["trails"] = traced.trails if traced else []
    return found


def _charted_names(visit: Visit, text: str) -> list[str]:
    """Guess accounts' names, since staff know a customer's number but not its prefix."""
    stems = (pattern.name.rpartition(":") for pattern in visit.books.chart.accounts)
    return [f"{stem}:{text}" for stem, _, last in stems if word_in(last) and "{" not in stem]
