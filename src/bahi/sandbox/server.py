"""Serves HTTP for the simulated parties, so that they answer the real adapters.

It listens on loopback alone, on any free port, and only for the process that started it. A party
keeps its state in the database, so each process has a listener of its own and all show one world.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import h11
import structlog
from msgspec import Struct

from bahi.domain.errors import Fault

_MAX_BODY_BYTES = 2**20

log = structlog.get_logger()


class Request(Struct, frozen=True):
    """An HTTP request to a simulated party."""

    method: str
    path: str  # Below the party's own URL.
    query: str
    headers: dict[str, str]  # Names are in lower case.
    body: bytes


class Reply(Struct, frozen=True):
    """A simulated party's HTTP response."""

    status: int
    body: bytes  # JSON.
    headers: dict[str, str] = {}


Party = Callable[[Request], Awaitable[Reply | None]]  # None hangs up, which loses the answer.


@dataclass(slots=True)
class Sandbox:
    """The listener's address and secret, and the parties that answer on it."""

    url: str = ""
    # Callers send it as `Authorization: Bearer SECRET`.
    secret: str = field(default_factory=lambda: f"sk_sandbox_{secrets.token_hex(16)}", repr=False)
    parties: dict[str, Party] = field(default_factory=dict)  # Each answers under /NAME.


@asynccontextmanager
async def open_sandbox() -> AsyncIterator[Sandbox]:
    """Listen on a free port of loopback until the block ends."""
    sandbox = Sandbox()
    callers: set[asyncio.StreamWriter] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        callers.add(writer)
        try:
            with suppress(OSError, h11.ProtocolError):
                await _serve_connection(sandbox, reader, writer)
        finally:
            callers.discard(writer)
            writer.close()

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    sandbox.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield sandbox
    finally:
        server.close()
        for caller in callers:
            caller.close()


async def _serve_connection(
    sandbox: Sandbox, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    http = h11.Connection(h11.SERVER)
    while (request := await _receive(http, reader)) and (reply := await _answer(sandbox, *request)):
        headers = {"content-type": "application/json", "content-length": str(len(reply.body))}
        head = h11.Response(status_code=reply.status, headers=[*(headers | reply.headers).items()])
        writer.write(
            http.send(head) + http.send(h11.Data(reply.body)) + http.send(h11.EndOfMessage())
        )
        await writer.drain()
        http.start_next_cycle()


async def _receive(
    http: h11.Connection, reader: asyncio.StreamReader
) -> tuple[h11.Request, bytes] | None:
    body = b""
    while len(body) <= _MAX_BODY_BYTES:
        match event := http.next_event():
            case h11.NEED_DATA:
                http.receive_data(await reader.read(65_536))
            case h11.Request():
                request = event
            case h11.Data():
                body += event.data
            case h11.EndOfMessage():
                return request, body
            case _:
                break
    return None


async def _answer(sandbox: Sandbox, request: h11.Request, body: bytes) -> Reply | None:
    given = dict(request.headers).get(b"authorization", b"")
    if not secrets.compare_digest(given, f"Bearer {sandbox.secret}".encode()):
        return Reply(401, b"{}")
    target, _, query = request.target.decode().partition("?")
    name, _, path = target.removeprefix("/").partition("/")
    if name not in sandbox.parties:
        return Reply(404, b"{}")
    headers = {key.decode(): value.decode("latin-1") for key, value in request.headers}
    try:
        return await sandbox.parties[name](
            Request(request.method.decode(), f"/{path}", query, headers, body)
        )
    except Fault:
        return None  # Its database is away, so it cannot say what it did.
    except Exception:
        log.exception("sandbox_failed", party=name)
        return None
