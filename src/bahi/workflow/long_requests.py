"""Requests whose work grows with the ledger, and so may outlast any caller's patience.

The work runs apart from its request, and a repeat of the request joins it, on any server. Each
second, it stores its progress and a position. If it is cut short, the next repeat goes on from
there. A claim only saves work, since its holder may be paused: the work must be safe to do twice.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Literal, TypeVar

import msgspec
import structlog
from msgspec import Meta, Struct

from bahi.domain import effects
from bahi.domain.errors import Code, Facts, Fault, LedgerError, Refusal
from bahi.ledger import Books
from bahi.ledger.rows import fetch, new_id
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

Result = TypeVar("Result")
Position = TypeVar("Position")

_TERM = timedelta(seconds=5)
_MEMORY = timedelta(days=1)  # Work that has stood still for longer begins again.
_RENEW_SECONDS = 1
_LOOK_SECONDS = 0.2

log = structlog.get_logger()


class InProgress(Struct, frozen=True, kw_only=True):
    """How far a request's work has come. Send the request again, with `run`, to go on waiting."""

    status: Literal["in_progress"] = "in_progress"
    run: str
    step: Annotated[str, Meta(description="What it is doing, for a person")]
    done: Annotated[int, Meta(description="How many of the step's things it has dealt with")]
    percent: Annotated[int | None, Meta(description="Of the step, if its size is known")]


class Waiting(Struct, frozen=True):
    """How a caller waits for the work."""

    seconds: int | None = None  # None: until it ends.
    run: str | None = None  # The one that an earlier answer showed. Its outcome is wanted.


@dataclass
class Run:
    """One attempt at the work, which reports to it."""

    progress: InProgress
    position: object = None  # The work sets it, to anything that JSON can hold.

    def resumed(self, shape: type[Position]) -> Position | None:
        """Return the position of the run that was cut short, if there was one."""
        stored = msgspec.json.encode(self.position)
        return None if stored == b"null" else msgspec.json.decode(stored, type=shape)

    def begin(self, step: str) -> Callable[..., None]:
        """Begin a step. Return a function that takes the count done, and its part of the whole."""

        def report(count: int, part: float | None = None) -> None:
            percent = None if part is None else min(int(100 * part), 100)
            self.progress = InProgress(
                run=self.progress.run, step=step, done=count, percent=percent
            )

        report(0)
        return report


class _Failure(Struct, frozen=True):
    is_refusal: bool
    code: Code
    detail: str
    facts: Facts


# This process's runs by ledger and name. Each task gives its encoded outcome.
_running: dict[tuple[bytes, str], tuple[Run, asyncio.Task[bytes]]] = {}


async def answer(
    books: Books,
    name: str,
    work: Callable[[Run], Awaitable[Result]],
    shape: type[Result],
    waiting: Waiting,
) -> Result | InProgress:
    """Start, join or resume the work of this name. Return its result, or else its progress."""
    deadline = None if waiting.seconds is None else time.monotonic() + waiting.seconds
    awaited = waiting.run
    while (books.id, name) not in _running:
        row = next(iter(await fetch(books, SQL["read"], name=name, term=_TERM)), None)
        if row and row["outcome"] and row["run"] == awaited:
            return _result_of(row["outcome"], shape)
        if not row or not row["is_claimed"]:
            await _start(books, name, work)
        elif deadline and time.monotonic() >= deadline:
            return msgspec.json.decode(row["progress"], type=InProgress)
        else:
            awaited = row["run"]
            await asyncio.sleep(_LOOK_SECONDS)

    run, task = _running[books.id, name]
    await asyncio.wait([task], timeout=deadline and max(deadline - time.monotonic(), 0))
    return _result_of(task.result(), shape) if task.done() else run.progress


async def _start(books: Books, name: str, work: Callable[[Run], Awaitable[object]]) -> None:
    """Start a run in this process, unless another is quicker."""
    run = Run(InProgress(run=new_id("lr"), step="starting", done=0, percent=None))
    claimed = await fetch(books, SQL["claim"], term=_TERM, memory=_MEMORY, **_columns(name, run))
    for [position, _] in claimed:
        run.position = position and msgspec.Raw(position)
        _running[books.id, name] = run, asyncio.create_task(_carry_out(books, name, run, work))


async def _carry_out(
    books: Books, name: str, run: Run, work: Callable[[Run], Awaitable[object]]
) -> bytes:
    async def store(outcome: bytes | None) -> None:
        with suppress(Fault):  # The claim then lapses, and a repeat goes on from an older position.
            await fetch(books, SQL["store"], outcome=outcome, **_columns(name, run))

    async def renew() -> None:
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            await store(None)

    renewing = asyncio.create_task(renew())
    try:
        outcome = await _outcome_of(name, run, work)
        await store(outcome)
        return outcome
    finally:
        renewing.cancel()
        _running.pop((books.id, name), None)


async def _outcome_of(name: str, run: Run, work: Callable[[Run], Awaitable[object]]) -> bytes:
    """Do the work, and encode how it ended. Only a fault leaves a position to go on from."""
    writes = effects.track()
    error: LedgerError
    try:
        result = await work(run)
    except Refusal as refusal:
        error, run.position = refusal, None
    except Fault as fault:
        error = writes.account_for(fault)
    except Exception:  # It may have no caller left to be raised to.
        log.exception("long_request_failed", name=name)
        detail = "the work failed, and the server logged why; nothing happened"
        error, run.position = writes.account_for(Fault(Code.INTERNAL_ERROR, detail)), None
    else:
        run.position = None
        return msgspec.json.encode((None, result, writes.writes))
    failure = _Failure(isinstance(error, Refusal), error.code, error.detail, error.facts)
    return msgspec.json.encode((failure, None, 0))


def _result_of(outcome: bytes, shape: type[Result]) -> Result:
    failure, result, writes = msgspec.json.decode(
        outcome, type=tuple[_Failure | None, msgspec.Raw, int]
    )
    effects.current().writes += writes  # A later fault of the request must not deny them.
    if failure:
        kind = Refusal if failure.is_refusal else Fault
        raise kind(failure.code, failure.detail, failure.facts)
    return msgspec.json.decode(result, type=shape)


def _columns(name: str, run: Run) -> dict[str, object]:
    return {
        "name": name,
        "run": run.progress.run,
        "progress": msgspec.json.encode(run.progress),
        "position": msgspec.json.encode(run.position),
    }
