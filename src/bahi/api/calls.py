"""Calls a route's handler, in the same way for a program and for the console."""

from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from dataclasses import replace
from functools import cache
from typing import Any
from urllib.parse import unquote

from bahi.api.decoding import Strict, parse_json, parse_query, shaped
from bahi.api.http.request_bodies import SMALL_BYTES, SignedBody, Upload
from bahi.api.routing import Call, Document, Route
from bahi.api.writes import Batch, parse_batch
from bahi.domain.accounts import parse_name
from bahi.domain.errors import invalid, invalid_field
from bahi.domain.text import parse_key, parse_text
from bahi.ledger import check_room_for_bulk
from bahi.ledger.access import actions

Headers = list[tuple[bytes, bytes]]


def start(
    route: Route, call: Call, parameter: str, query: bytes, headers: Headers, raw: bytes | Upload
) -> Awaitable[object]:
    """Decode what the route takes, and hand it over."""
    arguments: dict[str, object] = {}
    if route.parameter:
        check = parse_name if route.parameter == "name" else parse_text
        arguments[route.parameter] = check(parameter, f"the {route.parameter} in the path")
    if route.query:
        arguments["query"] = parse_query(query, route.query) if query else _defaults(route.query)
    elif query:
        parse_query(query, Strict)
    if route.key:
        call.key = _idempotency_key(headers)
    if isinstance(raw, Upload):
        arguments["body"] = raw
    elif route.body is SignedBody:
        named = {name.decode(): value.decode("latin-1") for name, value in headers}
        arguments["body"] = SignedBody(raw, named)
    elif route.body and issubclass(route.body, Batch):
        return _with_batch(route, call, arguments, raw, route.body)
    elif route.body:
        arguments["body"] = shaped(parse_json(raw), route.body)
    elif raw:
        shaped(parse_json(raw), Strict)
    answering = route.handler(call, **arguments)
    if route.is_export and not call.is_head:
        return _logged_export(call, route, parameter, query, answering)
    return answering


async def note(action: str, call: Call, parameter: str, answer: Any) -> None:
    """Put a call that journals nothing by itself in the log of actions."""
    await actions.note(call.books, call.caller, action, parameter or str(answer.id))


async def _with_batch(
    route: Route, call: Call, arguments: dict[str, object], raw: bytes, shape: type[Batch]
) -> object:
    if len(raw) > SMALL_BYTES:
        await check_room_for_bulk(call.books)  # Shedding must cost less than serving.
    return await route.handler(call, body=parse_batch(raw, shape), **arguments)


def _idempotency_key(headers: Headers) -> str | None:
    keys = [value for name, value in headers if name == b"idempotency-key"]
    if len(keys) > 1:
        raise invalid("the Idempotency-Key header is given twice")
    try:
        return parse_key(keys[0].decode(), "Idempotency-Key") if keys else None
    except UnicodeDecodeError:
        raise invalid_field("Idempotency-Key", "must be UTF-8") from None


@cache
def _defaults(shape: type[Strict]) -> Strict:
    """Return what a request with no query asks for. Handlers only read it."""
    return parse_query(b"", shape)


async def _logged_export(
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
