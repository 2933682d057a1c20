"""Runs commands for a route: one alone, or a batch of items that each may fail."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct

from bahi.api.decoding import Strict, parse_json, shaped
from bahi.api.problems import BatchRefused, Problem, problem_of
from bahi.api.routing import Call
from bahi.domain.commands import Command, Request, Submission, make_request
from bahi.domain.decide import Decision, Rejection, Result, Verdict
from bahi.domain.errors import Code, Refusal, invalid
from bahi.domain.text import parse_key
from bahi.ledger import Books, submit
from bahi.workflow.requests import Answer, Repeated

MAX_BATCH_ITEMS = 5000

Expected = TypeVar("Expected", bound=Result)
Parsed = TypeVar("Parsed")
ItemParser = Callable[[object], tuple[Command, str | None]]

ITEMS_BETWEEN_PAUSES = 25
# Half of a surrogate pair, as when a sender cuts text mid-emoji, would stop even the parser that
# only finds where items end. So it sees this mask for each \u: no UTF-8 holds the byte FF.
_ESCAPE, _MASK = b"\\u", b"\\/\xff"


class ItemRefused(Struct):
    """An item of a batch that was refused."""

    error: Problem


def refused_item(books: Books, refusal: Refusal) -> ItemRefused:
    """Return a refusal as the outcome of one item."""
    return ItemRefused(problem_of(books, refusal))


def alone(call: Call, command: Command) -> Submission:
    """Return the submission of one command, under the call's caller and key."""
    return Submission((make_request(command, call.caller, call.key),))


async def carry_out(call: Call, command: Command, expected: type[Expected]) -> Expected:
    """Submit one command and return its result, or raise its refusal."""
    return result_of(call, await submit(call.books, alone(call, command)), expected)


def result_of(call: Call, decision: Decision, expected: type[Expected]) -> Expected:
    """Return the result of a single request or raise its refusal, and note a replay."""
    assert not isinstance(decision, Rejection)
    call.replayed = decision[0].replayed
    result = decision[0].result
    if isinstance(result, Refusal):
        raise result
    assert isinstance(result, expected)
    return result


async def answered(call: Call, request: Awaitable[Answer[Parsed]]) -> Parsed:
    """Return the result of a request that a feature carries out in steps, and note a replay."""
    try:
        answer = await request
    except Repeated:
        call.replayed = True
        raise
    call.replayed = answer.replayed
    return answer.result


class Batch(Strict, kw_only=True):
    """The base of every batch's body."""

    atomic: bool = False


AnyBatch = TypeVar("AnyBatch", bound=Batch)


def parse_batch(raw: bytes, shape: type[AnyBatch]) -> AnyBatch:
    """Decode a batch, so that JSON which only one item gets wrong fails only that item."""
    if raw[:100].lstrip().startswith(b"["):
        field = shape.__struct_fields__[-1]
        raise invalid(f'the body must be an object that holds the list: {{"{field}": [...]}}')
    try:
        return shaped(parse_json(raw), shape)
    except Refusal as whole:
        try:
            fields = msgspec.json.decode(
                raw.replace(_ESCAPE, _MASK), type=dict[str, bool | list[Raw]]
            )
        except (ValueError, RecursionError):
            raise whole from None
        lists = {name: items for name, items in fields.items() if isinstance(items, list)}
        for items in lists.values():
            check_size(len(items))
        parsed = {name: list(map(_json_or_refusal, items)) for name, items in lists.items()}
        if not any(isinstance(item, Refusal) for items in parsed.values() for item in items):
            raise
        return shaped({**fields, **parsed}, shape)


async def parse_items(
    call: Call, items: list[object], parse: ItemParser, *, atomic: bool
) -> tuple[Submission, list[Refusal | None]]:
    """Return the submission of the well-formed items, and each item's refusal or None."""

    def request_of(item: object) -> Request:
        command, key = parse(item)
        key = None if key is None else parse_key(key, "idempotency_key")
        return make_request(command, call.caller, key)

    requests, malformed = await parse_each(items, request_of, atomic=atomic)
    return Submission(tuple(requests), atomic), malformed


async def parse_each(
    items: list[object], parse: Callable[[object], Parsed], *, atomic: bool
) -> tuple[list[Parsed], list[Refusal | None]]:
    """Return the well-formed items, and for every item its refusal or None."""
    check_size(len(items))
    parsed: list[Parsed] = []
    malformed: list[Refusal | None] = []
    for index, item in enumerate(items):
        if index and not index % ITEMS_BETWEEN_PAUSES:
            await asyncio.sleep(0)  # Single requests go on meanwhile.
        try:
            if isinstance(item, Refusal):
                raise item
            parsed.append(parse(item))
            malformed.append(None)
        except Refusal as refusal:
            if atomic:
                raise BatchRefused(index, refusal) from None
            malformed.append(refusal.with_traceback(None))
    return parsed, malformed


def results_of(
    call: Call, decision: Decision, malformed: list[Refusal | None]
) -> list[Result | Refusal]:
    """Return each item's outcome in the batch's order, or raise an atomic batch's refusal."""
    if isinstance(decision, Rejection):
        call.replayed = decision.replayed
        raise BatchRefused(decision.index, decision.refusal)
    decided = iter(decision)
    verdicts = [Verdict(refusal) if refusal else next(decided) for refusal in malformed]
    call.replayed = bool(verdicts) and all(verdict.replayed for verdict in verdicts)
    return [verdict.result for verdict in verdicts]


def check_size(count: int) -> None:
    """Refuse a batch that has too many items."""
    if count > MAX_BATCH_ITEMS:
        raise Refusal(Code.TOO_LARGE, f"a batch holds at most {MAX_BATCH_ITEMS} items, not {count}")


def _json_or_refusal(item: Raw) -> object:
    try:
        return parse_json(bytes(item).replace(_MASK, _ESCAPE))
    except Refusal as refusal:
        return refusal
