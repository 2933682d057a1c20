"""The service"""

from collections.abc import AsyncGenerator

import prometheus_client
from msgspec import Struct

from bahi import __version__
from bahi.api.routing import Call, Document, Routes
from bahi.books.ledger import check_alive, check_ready
from bahi.domain.access import Role, require_every_account

routes = Routes()


class Health(Struct):
    status: str


class Ledger(Struct):
    id: str
    timezone: str
    version: str
    principal: str
    role: Role


@routes.add("GET", "/healthz", public=True)
async def get_health(call: Call) -> Health:
    """Whether the process is alive, and its writers too."""
    check_alive(call.books)
    return Health("alive")


@routes.add("GET", "/readyz", public=True)
async def get_readiness(call: Call) -> Health:
    """Whether the database answers, and takes writes."""
    await check_ready(call.books)
    return Health("ready")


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
