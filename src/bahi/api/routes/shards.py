"""Shards"""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from bahi.api import views
from bahi.api.routing import Call, Routes
from bahi.ledger.health import transit

routes = Routes()


class Transit(Struct):
    """What one shard has begun and another has not finished."""

    source: str
    destination: str
    entries: Annotated[int, Meta(description="Decided at the source, and not known to be booked")]
    oldest_entry_id: str | None
    uncleared: Annotated[
        dict[str, views.Amount], Meta(description="By currency, their net debit at the destination")
    ]
    reserves: Annotated[int, Meta(description="Set aside at the destination, and not yet settled")]
    since: datetime
    overdue: Annotated[bool, Meta(description="For more than five minutes")]


@routes.add("GET", "/v1/shards")
async def list_shards(call: Call) -> views.Page[transit.ShardState]:
    """List the shards, and whether each is up."""
    return views.Page(await transit.list_shards(call.books), None)


@routes.add("GET", "/v1/reports/in-transit")
async def list_in_transit(call: Call) -> views.Page[Transit]:
    """List, for each pair of shards, what one has begun and the other has not finished."""
    found = await transit.list_in_transit(call.books, call.caller)
    return views.Page([_transit(pair) for pair in found], None)


def _transit(found: transit.Transit) -> Transit:
    uncleared = {code: views.amount(amount) for code, amount in found.uncleared.items()}
    fields: dict[str, Any] = {**asdict(found), "uncleared": uncleared}
    return Transit(**fields)
