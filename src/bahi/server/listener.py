"""Listens for HTTP, serves the API and the console, and drains them when the server stops."""

import asyncio
import gc
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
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
from bahi.server.address import Address, announced, only_for
from bahi.server.app import App
from bahi.server.logs import OUTPUT
from bahi.server.settings import Settings
from bahi.server.traces import traced
from bahi.storage.postgres.connections import StartupError, describe

_DRAIN_SECONDS = 20
_MAX_CONNECTIONS = 4096
_PART_OF_FILES = 1 / 3  # Granian may accept twice as many, and the databases need some too.
_MAX_HEADER_BYTES = 2**17


def free_address(host: str, port: int) -> tuple[str, int]:
    """Return the address to listen on, or refuse one that is taken."""
    # Granian shares a port with any other Granian, so only a plain bind shows that it is taken.
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        with socket.create_server(address, family=family) as probe:
            bound: tuple[str, int] = probe.getsockname()[:2]
            return bound
    except (OSError, UnicodeError) as error:
        cause = describe(error).partition(" (while")[0].rpartition("] ")[2]
        raise StartupError(f"cannot listen on {host} port {port}: {cause.lower()}") from None


async def listen(ledger: Ledger, services: Services, settings: Settings, key_hint: str) -> None:
    """Serve HTTP until the server is told to stop."""
    host, port = free_address(settings.host, settings.port)
    request_log = RequestLog(OUTPUT if settings.log_requests else None)
    prometheus_client.REGISTRY.register(request_log)
    stop, run = services.stopping, secrets.token_hex(16)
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
    gc.freeze()  # What start-up made lives for ever, so the collector need not walk it again.
    gc.set_threshold(50_000)  # Nor what one batch makes and drops.

    async def serve() -> None:
        async with connections.swept():
            await server.serve()

    serving = asyncio.create_task(serve())
    serving.add_done_callback(lambda _: stop.set())

    local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    while not serving.done() and not await _accepts(local, port):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    url = f"http://[{local}]:{port}" if ":" in local else f"http://{local}:{port}"
    is_worker = settings.role == "worker"
    try:
        async with nullcontext() if is_worker else announced(settings.data, Address(url, run)):
            print(f"Bahi is serving at {url}\n{key_hint}", flush=True)
            if not is_worker:
                print(f"The console is at {url}/console; `bahi console` signs you in.", flush=True)
            await stop.wait()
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
