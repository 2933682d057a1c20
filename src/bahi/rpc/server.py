"""The gRPC server."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import grpc
import prometheus_client
import structlog

from bahi.api.request_log import RequestLog
from bahi.books.ledger import Ledger
from bahi.rpc.door import GrpcDoor
from bahi.rpc.messages import compile_service

MAX_MESSAGE_BYTES = 256 * 2**10  # About twice an entry with every field at its limit.
_MAX_CALLS = 2048
_DRAIN_SECONDS = 20

log = structlog.get_logger()


@asynccontextmanager
async def serving_grpc(ledger: Ledger, host: str, port: int) -> AsyncIterator[str]:
    """Yield the address on which it listens."""
    output = sys.stderr.buffer if log.is_enabled_for(logging.INFO) else None
    request_log = RequestLog(output, metric="bahi_grpc_request_seconds")
    prometheus_client.REGISTRY.register(request_log)
    door = GrpcDoor(ledger, request_log)
    server = _server_of(door)
    address = _listen(server, host, port)
    await server.start()
    try:
        yield address
    finally:
        with suppress(TimeoutError):
            draining = asyncio.gather(server.stop(_DRAIN_SECONDS), door.finish())
            await asyncio.wait_for(draining, _DRAIN_SECONDS)
        request_log.flush()


def _server_of(door: GrpcDoor) -> grpc.aio.Server:
    service = compile_service()
    # The door decodes for itself, so that a bad message is refused and logged like any other.
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        method.name: grpc.unary_unary_rpc_method_handler(partial(door.handle, method))
        for method in service.methods
    }
    return grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler(service.full_name, handlers)],
        maximum_concurrent_rpcs=_MAX_CALLS,
        options=[
            ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
            ("grpc.so_reuseport", 0),  # Or two ledgers could each get some of one port's calls.
        ],
    )


def _listen(server: grpc.aio.Server, host: str, port: int) -> str:
    name = f"[{host}]" if ":" in host else host
    try:
        return f"{name}:{server.add_insecure_port(f'{name}:{port}')}"
    except RuntimeError:
        raise OSError(f"cannot listen for gRPC on {host} port {port}: is it taken?") from None
