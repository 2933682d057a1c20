"""The service"""

from collections.abc import AsyncGenerator
from typing import Annotated

import prometheus_client
from msgspec import Meta, Struct

from bahi import __version__
from bahi.api.routing import Call, Document, Routes
from bahi.domain.access.callers import Role, require_every_account
from bahi.ledger.health.readiness import check_ready

routes = Routes()


class Health(Struct):
    status: str


class Readiness(Struct):
    status: str
    shards_down: Annotated[list[str], Meta(description="Those that take no writes now")]


class Ledger(Struct):
    id: str
    timezone: str
    version: str
    principal: str
    role: Role


@routes.add("GET", "/healthz", public=True)
async def get_health(call: Call) -> Health:
    """Whether the process is alive."""
    return Health("alive")


@routes.add("GET", "/readyz", public=True)
async def get_readiness(call: Call) -> Readiness:
    """Whether this server would take a write now, on at least one shard."""
    return Readiness("ready", await check_ready(call.books))


@routes.add("GET", "/v1/ledger")
async def get_ledger(call: Call) -> Ledger:
    """Which ledger this is, and who it takes the caller to be."""
    books, caller = call.books, call.caller
    return Ledger(books.id.hex(), books.zone.key, __version__, caller.principal, caller.role)


@routes.add("GET", "/metrics", document_type="text/plain")
async def get_metrics(call: Call) -> Document:
    """This server's metrics, for Prometheus."""
    require_every_account(call.caller, "reading the metrics")

    async def whole() -> AsyncGenerator[bytes]:
        yield prometheus_client.generate_latest()

    return Document("text/plain; version=0.0.4", whole())
