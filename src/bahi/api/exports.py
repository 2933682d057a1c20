"""Putting each download of the books in the log of actions. No route has to ask for it."""

from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from dataclasses import replace
from urllib.parse import unquote

from bahi.api.routing import Call, Document, Route
from bahi.ledger.access import actions


def is_export(route: Route) -> bool:
    """Tell whether a route can answer with a file of the books. The sandbox's are not theirs."""
    is_of_the_books = route.path.startswith("/v1/") and not route.path.startswith("/v1/sandbox/")
    return route.document_type is not None and is_of_the_books


async def logged(
    call: Call, route: Route, parameter: str, query: bytes, answering: Awaitable[object]
) -> object:
    """Return the handler's answer. If that is a file, it gives no byte until it is in the log."""
    answer = await answering
    if not isinstance(answer, Document):
        return answer
    address = route.path.replace(f"{{{route.parameter}}}", parameter)
    if query:
        address += "?" + unquote(query.decode(errors="replace"))
    return replace(answer, chunks=_after_logging(call, address, answer.chunks))


async def _after_logging(
    call: Call, address: str, chunks: AsyncGenerator[bytes]
) -> AsyncGenerator[bytes]:
    async with aclosing(chunks):
        first = await anext(chunks)  # A caller who may not have the file is refused by now.
        await actions.note_export(call.books, call.caller, "export.downloaded", address)
        yield first
        async for chunk in chunks:
            yield chunk
