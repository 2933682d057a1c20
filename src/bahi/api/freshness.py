"""Statements and reports that a replica may answer."""

from datetime import datetime
from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from bahi.api.routing import Call
from bahi.ledger.read.replicas import on_replicas

Replica = Annotated[bool, Meta(description="Read from a replica, which may be behind")]
FreshAsOf = Annotated[
    datetime | UnsetType,
    Meta(description="With `replica`, on the first page: nothing recorded before this is missing"),
]


async def choose_source(
    call: Call, replica: bool, after: str | None = None
) -> datetime | UnsetType:
    """Point the call at the replicas, if it asks for them, and return how fresh they are."""
    if replica:
        call.books, fresh_as_of = await on_replicas(call.books)
        if after is None:  # A later page shows the moment of the first.
            call.fresh_as_of = fresh_as_of
    return call.fresh_as_of or UNSET
