"""Lets a command find the server that runs on its data folder, and reach no other.

The server notes its address in a file, and holds a lock on it. A copy of the file has no lock, and
neither has one that a killed server left. The note also has an id of the server's run, which the
command sends with each request, so that another folder's server at that address does nothing.
"""

import asyncio
import fcntl
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec import Struct

ADDRESS_FILE = "server.json"
RUN_HEADER = "bahi-server-run"

_LOOK_SECONDS = 1
_DETAIL = "this is not the server that runs on that data folder; nothing happened"
_REFUSAL = {
    "title": "Service Unavailable",
    "status": 503,
    "code": "unavailable",
    "detail": _DETAIL,
    "message": _DETAIL,
}

Application = Callable[[Any, Any, Any], Awaitable[None]]


class Address(Struct, frozen=True):
    """Where a server listens, and the id of its present run."""

    url: str
    run: str


def find_server(data: Path) -> Address | None:
    """Return the address of the server that is running on this very folder, if one is."""
    with suppress(FileNotFoundError), (data / ADDRESS_FILE).open("rb") as note:
        try:
            fcntl.flock(note, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            # A copy that was made of hard links shares the original's lock.
            if os.fstat(note.fileno()).st_nlink == 1:
                return msgspec.json.decode(note.read(), type=Address)
    return None


@asynccontextmanager
async def announced(data: Path, address: Address) -> AsyncIterator[None]:
    """Lead the folder's commands to this server, whenever no other on the folder has them."""
    note = None if find_server(data) else _write_note(data, address)

    async def take_over() -> None:
        nonlocal note
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(OSError):  # As on a full disk.
                if not find_server(data):
                    earlier, note = note, _write_note(data, address)
                    if earlier:
                        earlier.close()

    watching = asyncio.create_task(take_over())
    try:
        yield
    finally:
        watching.cancel()
        if note:
            with note, suppress(OSError):
                if find_server(data) == address:
                    (data / ADDRESS_FILE).unlink()


def only_for(data: Path, run: str, application: Application) -> Application:
    """Wrap an application, so that it refuses a request that is meant for another folder."""
    header, own = RUN_HEADER.encode(), run.encode()

    def is_of_a_neighbour(named: bytes) -> bool:
        """Servers that share a folder from two containers can both be at one address."""
        with suppress(OSError):
            found = find_server(data)
            return found is not None and found.run.encode() == named
        return False

    def check(scope: Any, receive: Any, send: Any) -> Awaitable[None]:
        for name, value in scope["headers"]:
            if name == header and value != own and not is_of_a_neighbour(value):
                return _refuse(send)
        return application(scope, receive, send)

    return check


async def _refuse(send: Any) -> None:
    headers = [(b"content-type", b"application/problem+json")]
    await send({"type": "http.response.start", "status": 503, "headers": headers})
    await send({"type": "http.response.body", "body": msgspec.json.encode(_REFUSAL)})


def _write_note(data: Path, address: Address) -> IO[bytes]:
    """Put the note in place whole, and already locked. The lock lasts until the file is closed."""
    descriptor, draft = tempfile.mkstemp(dir=data, prefix=".server-")
    note = os.fdopen(descriptor, "wb", buffering=0)
    try:
        fcntl.flock(note, fcntl.LOCK_EX)
        os.fchmod(descriptor, 0o644)
        note.write(msgspec.json.encode(address) + b"\n")
        Path(draft).replace(data / ADDRESS_FILE)
    except OSError:
        note.close()
        Path(draft).unlink()
        raise
    return note
