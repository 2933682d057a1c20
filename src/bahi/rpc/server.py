"""Starts and stops the gRPC server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import BinaryIO

import grpc
import prometheus_client

from bahi.api.http.connections import Connections, connection_limit
from bahi.api.http.request_log import RequestLog
from bahi.api.routing import Services
from bahi.ledger import Ledger
from bahi.rpc.calls import GrpcCalls
from bahi.rpc.messages import compile_service

MAX_MESSAGE_BYTES = 256 * 2**10  # About twice an entry with every field at its limit.
_MAX_CONNECTIONS = 4096
_PART_OF_FILES = 1 / 6
_DRAIN_SECONDS = 20


@asynccontextmanager
async def serving_grpc(
    ledger: Ledger,
    services: Services,
    output: BinaryIO | None,
    host: str,
    port: int,
    *,
    is_shared: bool,
) -> AsyncIterator[None]:
    """Serve gRPC while the block runs. A port `is_shared` with the server's other processes."""
    request_log = RequestLog(output, metric="bahi_grpc_request_seconds")
    prometheus_client.REGISTRY.register(request_log)
    limit = connection_limit(_MAX_CONNECTIONS, _PART_OF_FILES)
    # gRPC ends an idle channel in good order, so the sweep waits for it to try first.
    connections = Connections("grpc", port, limit, 2 * services.idle_seconds)
    calls = GrpcCalls(ledger, request_log, services, connections)
    server = _server_of(calls, services.idle_seconds, limit, is_shared)
    _listen(server, host, port)
    await server.start()
    try:
        async with connections.swept():
            yield
    finally:
        with suppress(TimeoutError):
            draining = asyncio.gather(server.stop(_DRAIN_SECONDS), calls.finish())
            await asyncio.wait_for(draining, _DRAIN_SECONDS)
        request_log.flush()


def _server_of(
    calls: GrpcCalls, idle_seconds: float, connections: int, is_shared: bool
) -> grpc.aio.Server:
    service = compile_service()
    # Each call reads and decodes for itself. A unary handler would not start before its message
    # had come, so a stranger could keep a call open for ever by sending none.
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        method.name: grpc.stream_unary_rpc_method_handler(partial(calls.handle, method))
        for method in service.methods
    }
    return grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(service.full_name, handlers)],
        options=[
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
            ("grpc.max_allowed_incoming_connections", connections * 3 // 2),  # Between sweeps.
            ("grpc.max_connection_idle_ms", int(idle_seconds * 1000)),
            ("grpc.server_handshake_timeout_ms", int(idle_seconds * 1000)),
            # Not always, or two ledgers could each get some of one port's calls.
            ("grpc.so_reuseport", int(is_shared)),
        ],
    )


def _listen(server: grpc.aio.Server, host: str, port: int) -> None:
    name = f"[{host}]" if ":" in host else host
    try:
        server.add_insecure_port(f"{name}:{port}")
    except RuntimeError:
        raise OSError(f"cannot listen for gRPC on {host} port {port}: is it taken?") from None
