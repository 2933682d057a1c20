"""Sends a document as it is made, so that a part of one is never taken for the whole."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import NamedTuple

from bahi.api.http.exchange import HUNG_UP, Exchange, HungUp, Send
from bahi.api.http.request_log import error_to_report
from bahi.api.problems import STATUS
from bahi.api.routing import Document
from bahi.domain.access.shares import Shares
from bahi.domain.effects import Effects
from bahi.domain.errors import Code

_SLICE_BYTES = 2**15


class Download(NamedTuple):
    """A document whose first chunk is ready."""

    document: Document
    first_chunk: bytes
    rest: AsyncGenerator[bytes]

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        """Return the headers that give the document's type and its file's name."""
        headers = [(b"content-type", f"{self.document.content_type}; charset=utf-8".encode())]
        if filename := self.document.filename:
            headers.append((b"content-disposition", f'attachment; filename="{filename}"'.encode()))
        return headers


async def begin(document: Document, downloads: Shares) -> Download:
    """Make the first chunk. Most that can go wrong does so now, while a status can still say so."""

    async def in_a_place() -> AsyncGenerator[bytes]:
        with downloads.place():
            async with aclosing(document.chunks) as chunks:
                async for chunk in chunks:
                    yield chunk

    chunks = in_a_place()
    return Download(document, await anext(chunks), chunks)


async def deliver(
    download: Download,
    exchange: Exchange,
    send: Send,
    headers: list[tuple[bytes, bytes]],
    *,
    is_head: bool,
) -> None:
    """Send the whole document, or else break the connection and raise the reason."""
    async with aclosing(download.rest) as rest:
        headers = [*headers, *download.headers]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        try:
            async with exchange.until_hang_up():
                if is_head:
                    await exchange.send_chunk(b"")  # Or Granian would state a length of 0.
                else:
                    await _send_in_slices(exchange, download.first_chunk)
                    async for chunk in rest:
                        await _send_in_slices(exchange, chunk)
        except (Exception, asyncio.CancelledError):
            await exchange.cut_off()
            raise
        await send({"type": "http.response.body", "body": b""})


async def _send_in_slices(exchange: Exchange, chunk: bytes) -> None:
    """Send small slices, since Granian queues several of any size for a slow reader."""
    for start in range(0, len(chunk), _SLICE_BYTES):
        await exchange.send_chunk(chunk[start : start + _SLICE_BYTES])


def outcome_of(error: Exception, request_id: bytes) -> tuple[int, Code | None]:
    """Return the status and the code under which a download that broke off is logged."""
    if isinstance(error, HungUp):
        return HUNG_UP, None
    code = error_to_report(error, request_id, Effects()).code
    return STATUS[code], code
