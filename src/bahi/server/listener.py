"""Serves the API, the console and gRPC, and drains them when the server stops."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Any

import prometheus_client
from granian.constants import Interfaces
from granian.http import HTTP1Settings, HTTP2Settings
from granian.server.embed import Server

from bahi.api.http.connections import Connections, connection_limit
from bahi.api.http.request_log import RequestLog
from bahi.api.routing import Services
from bahi.console.app import Console, is_for_console
from bahi.ledger import Ledger
from bahi.server.address import only_for
from bahi.server.app import App
from bahi.server.endpoints import Endpoints
from bahi.server.logs import OUTPUT
from bahi.server.settings import Settings
from bahi.server.traces import traced

_DRAIN_SECONDS = 20
_MAX_CONNECTIONS = 4096
_PART_OF_FILES = 1 / 3  # Granian may accept twice as many, and the databases need some too.
_MAX_HEADER_BYTES = 2**17


@asynccontextmanager
async def listening(
    ledger: Ledger, services: Services, settings: Settings, endpoints: Endpoints
) -> AsyncIterator[None]:
    """Answer callers while the block runs, and then let their requests finish."""
    async with AsyncExitStack() as stack:
        if endpoints.grpc_port:
            from bahi.rpc.server import serving_grpc

            output = OUTPUT if settings.log_requests else None
            address = endpoints.host, endpoints.grpc_port
            await stack.enter_async_context(
                serving_grpc(ledger, services, output, *address, is_shared=endpoints.is_shared)
            )
        await stack.enter_async_context(_serving_http(ledger, services, settings, endpoints))
        yield


@asynccontextmanager
async def _serving_http(
    ledger: Ledger, services: Services, settings: Settings, endpoints: Endpoints
) -> AsyncIterator[None]:
    host, port, run = endpoints.host, endpoints.port, endpoints.run
    request_log = RequestLog(OUTPUT if settings.log_requests else None)
    prometheus_client.REGISTRY.register(request_log)
    limit = connection_limit(_MAX_CONNECTIONS, _PART_OF_FILES)
    connections = Connections("http", port, limit, services.idle_seconds)
    server = Server(
        only_for(
            settings.data, run, _application(ledger, request_log, services, connections, settings)
        ),
        address=host,
        port=port,
        interface=Interfaces.ASGINL,
        websockets=False,
        backlog=_MAX_CONNECTIONS,
        backpressure=2 * limit,  # Room for newcomers, until a sweep has closed the surplus.
        http1_settings=HTTP1Settings(
            header_read_timeout=int(services.idle_seconds * 1000), max_buffer_size=_MAX_HEADER_BYTES
        ),
        http2_settings=HTTP2Settings(max_headers_size=_MAX_HEADER_BYTES),
        log_enabled=False,
    )

    async def serve() -> None:
        async with connections.swept():
            await server.serve()

    serving = asyncio.create_task(serve())
    serving.add_done_callback(lambda _: services.stopping.set())
    try:
        while not serving.done() and not await _accepts(endpoints.local_host, port):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        yield
    finally:
        server.stop()  # type: ignore[no-untyped-call]
        with suppress(TimeoutError):
            await asyncio.wait_for(serving, _DRAIN_SECONDS)
        request_log.flush()


def _application(
    ledger: Ledger,
    request_log: RequestLog,
    services: Services,
    connections: Connections,
    settings: Settings,
) -> Callable[[Any, Any, Any], Awaitable[None]]:
    api = traced(
        App(ledger, request_log, services, connections, is_worker=settings.role == "worker")
    )
    if settings.role == "worker":
        return api
    console = Console(ledger, request_log, services, connections)

    def choose(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        return (console if is_for_console(scope["path"]) else api)(scope, receive, send)

    return choose


async def _accepts(host: str, port: int) -> bool:
    with suppress(OSError):
        _, connection = await asyncio.open_connection(host, port)
        connection.close()
        return True
    return False
