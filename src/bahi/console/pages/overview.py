"""Shows what needs attention."""

import asyncio
from collections.abc import Awaitable

from starlette.responses import Response

from bahi.api.routes import accounts, balances, entries, proposals, reports, shards
from bahi.console.routing import Pages
from bahi.console.visit import Visit
from bahi.domain.errors import LedgerError
from bahi.features.audit.checks import routes as check_routes
from bahi.features.audit.closes import routes as close_routes
from bahi.features.audit.seals import routes as seal_routes
from bahi.features.banking.transfers import gateway_routes
from bahi.features.ingest import dead_letter_routes
from bahi.features.reconciliation.matching import routes as matching_routes
from bahi.features.reconciliation.uploads import routes as upload_routes
from bahi.ledger.read.balances import Balance

pages = Pages()

_MOST_COUNTED = 100
_MOST_CLEARING = 50
_RECENT = 8


@pages.add("")
async def overview(visit: Visit) -> Response:
    """Show the overview. A part that cannot be read says why, and the rest still show."""
    parts: dict[str, Awaitable[object]] = {
        "checks": visit.read(check_routes.get_checks),
        "seals": _last_seals(visit),
        "periods": visit.read(close_routes.get_periods),
        "activity": visit.read(reports.get_activity),
        "transit": _in_transit(visit),
        "standings": visit.read(matching_routes.get_standings),
        "proposals": visit.read(proposals.list_proposals, status="pending", limit=_MOST_COUNTED),
        "letters": visit.read(dead_letter_routes.list_dead_letters, limit=_MOST_COUNTED),
        "recent": visit.read(entries.find_entries, order="desc", limit=_RECENT),
    }
    answers = await asyncio.gather(*map(_or_error, parts.values()))
    return visit.page("overview.html", **dict(zip(parts, answers, strict=True)))


async def _or_error(part: Awaitable[object]) -> object:
    try:
        return await part
    except LedgerError as error:
        return error


async def _last_seals(visit: Visit) -> dict[str, seal_routes.Seal | None]:
    found = {}
    for shard in visit.books.shards:
        page = await visit.read(seal_routes.list_seals, shard=shard.name, limit=1)
        found[shard.name] = page.data[0] if page.data else None
    return found


async def _in_transit(visit: Visit) -> dict[str, object]:
    """Find the money at providers, in clearing accounts, on rails, and between shards."""
    between = await visit.read(shards.list_in_transit)
    sources = await visit.read(upload_routes.list_sources, limit=_MOST_CLEARING)
    clearing = await visit.read(accounts.list_accounts, clearing=True, limit=_MOST_CLEARING)
    positions = await visit.find(gateway_routes.list_rails)
    names = {source.account for source in sources.data if source.kind == "provider"}
    names |= {account.name for account in clearing.data}
    held: list[Balance] = []
    if names:
        held = (await visit.read(balances.get_balances, accounts=",".join(sorted(names)))).data
    return {
        "accounts": [balance for balance in held if balance.posted],
        "has_more": bool(clearing.next),
        "rails": [rail for rail in positions.data if rail.transfers_in_flight] if positions else [],
        "shards": between.data,
    }
