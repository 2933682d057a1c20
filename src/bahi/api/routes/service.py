"""The service"""

from collections.abc import AsyncGenerator
from typing import Annotated

from msgspec import Meta, Struct

from bahi import __version__
from bahi.api.routing import Call, Document, Routes
from bahi.api.whole_server import WholeServer
from bahi.domain.access.callers import Role, require_every_account
from bahi.ledger.health.readiness import check_ready

routes = Routes()


class Health(Struct):
    """The answer of a process that is alive."""

    status: str


class Readiness(Struct):
    """The answer of a server that takes writes."""

    status: str
    shards_down: Annotated[list[str], Meta(description="Those that take no writes now")]


class Ledger(Struct):
    """A ledger's identity, and the caller's."""

    id: str
    timezone: str
    version: str
    principal: str
    role: Role


@routes.add("GET", "/healthz", public=True)
async def get_health(call: Call) -> Health:
    """Check that the process is alive."""
    return Health("alive")


@routes.add("GET", "/readyz", public=True)
async def get_readiness(call: Call) -> Readiness:
    """Check that this server would take a write now, on at least one shard."""
    return Readiness("ready", await check_ready(call.books))


@routes.add("GET", "/v1/ledger")
async def get_ledger(call: Call) -> Ledger:
    """Read which ledger this is, and who it takes the caller to be."""
    books, caller = call.books, call.caller
    return Ledger(books.id.hex(), books.zone.key, __version__, caller.principal, caller.role)


@routes.add("GET", "/metrics", document_type="text/plain")
async def get_metrics(call: Call) -> Document:
    """Read this server's metrics, for Prometheus."""
    require_every_account(call.caller, "reading the metrics")

    async def whole() -> AsyncGenerator[bytes]:
        yield await call.use(WholeServer).metrics()

    return Document("text/plain; version=0.0.4", whole())
