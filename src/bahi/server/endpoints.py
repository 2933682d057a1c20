"""Chooses the addresses at which a server listens, and says where they are once it does."""

import secrets
import socket
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass

from bahi.server.address import Address, announced
from bahi.server.settings import Settings
from bahi.storage.postgres.connections import StartupError, describe


@dataclass(frozen=True)
class Endpoints:
    """Where a server listens, and the id of its present run."""

    host: str
    port: int
    grpc_port: int | None
    run: str
    is_shared: bool  # Among the server's processes.

    @property
    def local_host(self) -> str:
        """Return the address at which this machine reaches the server."""
        return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)


def check_free(host: str, port: int) -> None:
    """Refuse an address that is taken."""
    _probe(host, port).close()


def choose_endpoints(stack: AsyncExitStack, settings: Settings, *, is_shared: bool) -> Endpoints:
    """Find the server's ports, or refuse one that is taken. Shared ones are kept for `stack`."""
    ports = [settings.port]
    if settings.grpc_port is not None and settings.role != "worker":
        ports.append(settings.grpc_port)
    with ExitStack() as probing:
        probes = [probing.enter_context(_probe(settings.host, port)) for port in ports]
        family, addresses = probes[0].family, [probe.getsockname() for probe in probes]
    if is_shared:
        for address in addresses:
            _reserve(stack.enter_context(socket.socket(family)), address)
    (host, port, *_), *others = addresses
    grpc_port = others[0][1] if others else None
    return Endpoints(host, port, grpc_port, secrets.token_hex(16), is_shared)


async def announce(
    stack: AsyncExitStack, settings: Settings, endpoints: Endpoints, key_hint: str
) -> None:
    """Print where the server is, and lead the data folder's commands there."""
    url = f"http://{authority(endpoints.local_host, endpoints.port)}"
    if settings.role != "worker":
        await stack.enter_async_context(announced(settings.data, Address(url, endpoints.run)))
    if endpoints.grpc_port:
        print(f"Its gRPC service is at {authority(endpoints.host, endpoints.grpc_port)}")
    print(f"Bahi is serving at {url}\n{key_hint}", flush=True)
    if settings.role != "worker":
        print(f"The console is at {url}/console; `bahi console` signs you in.", flush=True)


def authority(host: str, port: int) -> str:
    """Return a host and a port as a URL has them."""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _probe(host: str, port: int) -> socket.socket:
    # Granian shares a port with any other Granian, so only a plain bind shows that it is taken.
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = describe(error).partition(" (while")[0].rpartition("] ")[2]
        raise StartupError(f"cannot listen on {host} port {port}: {cause.lower()}") from None


def _reserve(holder: socket.socket, address: tuple[str, int]) -> None:
    """Make another server's probe fail even while no front listens, or two could share a port."""
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)  # Past closed connections.
    holder.bind(address)
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
