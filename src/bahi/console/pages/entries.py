"""Shows the journal, and one entry with all that became of it."""

import msgspec
from starlette.responses import Response

from bahi.api.routes import entries
from bahi.console.routing import Pages
from bahi.console.visit import PAGE_ROWS, Visit, attachment
from bahi.domain.times import TICK
from bahi.features.audit.seals import routes as seal_routes
from bahi.features.reconciliation.matching import routes as matching_routes
from bahi.features.reconciliation.matching.traces import Trail

pages = Pages()


@pages.add("/entries")
async def journal(visit: Visit) -> Response:
    """List the entries, newest first."""
    query = visit.paged("account", "kind", "reference", "type", "from", "to", "linked_to")
    page = await visit.read(entries.find_entries, order="desc", **query)
    return visit.page("books/entries.html", page=page)


@pages.add("/entries/{id}")
async def entry_page(visit: Visit, id: str) -> Response:
    """Show an entry, with its linked entries, its seal and its way to the bank."""
    entry = await visit.read(entries.get_entry, id)
    zone = visit.books.zone
    day = entry.effective_at.astimezone(zone).date()
    restates = None
    if day < entry.created_at.astimezone(zone).date():
        restates = {"as_of": day, "first_known_at": (entry.created_at - TICK).isoformat()}
    return visit.page(
        "books/entry.html",
        entry=entry,
        follow_ups=await visit.read(entries.find_entries, linked_to=id, limit=PAGE_ROWS),
        seal=await visit.find(seal_routes.get_seal, id),
        trails=await trails_of(visit, [id]),
        restates=restates,
    )


@pages.add("/entries/{id}/proof.json")
async def proof(visit: Visit, id: str) -> Response:
    """Download the proof that a seal covers an entry."""
    content = msgspec.json.encode(await visit.read(seal_routes.get_proof, id))
    return Response(content, media_type="application/json", headers=attachment(f"{id}.json"))


async def trails_of(visit: Visit, entry_ids: list[str]) -> list[Trail]:
    """Return how far reconciliation has followed the entries' money, if this key may know."""
    traces = [await visit.find(matching_routes.trace_payment, reference=id) for id in entry_ids]
    return [trail for traced in filter(None, traces) for trail in traced.trails]
