"""Shards"""

from bahi.api import views
from bahi.api.routing import Call, Routes
from bahi.ledger import Page
from bahi.ledger.health import transit

routes = Routes()


@routes.add("GET", "/v1/shards")
async def list_shards(call: Call) -> Page[transit.ShardState]:
    """List the shards, and whether each is up."""
    return Page(await transit.list_shards(call.books), None)


@routes.add("GET", "/v1/reports/in-transit")
async def list_in_transit(call: Call) -> Page[transit.Transit]:
    """List, for each pair of shards, what one has begun and the other has not finished."""
    return Page(views.shown(await transit.list_in_transit(call.books, call.caller)), None)
