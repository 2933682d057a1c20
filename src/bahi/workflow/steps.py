"""Work that is stored as rows and driven a step at a time, by its request or by any worker.

A step reads its row, acts, and says what comes next, which is stored before that is begun. A claim
keeps others off the row, but only saves work: its holder may be paused, and act long after another
has moved on. So each act must be safe to repeat, under a derived key. What a stale worker cannot do
is store its result, since each claim, and each change by anyone else, raises the row's
version, which is its column `turn`.

A table of such work is in the ledger's schema, and is changed only through `bahi.ledger.rows`:

    CREATE TABLE transfers (id text COLLATE "C" PRIMARY KEY, ..., LIKE steps INCLUDING DEFAULTS);
    CREATE INDEX ON transfers (due_at) WHERE due_at IS NOT NULL;
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec
import structlog
from msgspec import Struct

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Announce, Request
from bahi.domain.errors import Fault, LedgerError
from bahi.domain.journal import Notice
from bahi.domain.text import RESERVED_KEY_PREFIX
from bahi.ledger import Books, submit_one
from bahi.ledger.rows import write_for
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.telemetry import metrics, tracing
from bahi.workflow.circuit_breaker import NoAnswer

SQL = queries.load(__file__)

PATIENCE = timedelta(minutes=10)

_CLAIM = timedelta(seconds=3)
_RENEW_SECONDS = 1
_LOOK_SECONDS = 0.25
_MAX_NOTE_CHARACTERS = 500

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Next:
    """The result of a step that is done."""

    note: str  # For the row's history.
    changes: Mapping[str, object] = field(default_factory=dict)  # By column.
    wait: timedelta | None = timedelta()  # Before the next step. None: until something wakes it.


@dataclass(frozen=True, slots=True)
class Again:
    """The result of a step that must be tried again, as if it had raised NoAnswer or a Refusal."""

    note: str
    changes: Mapping[str, object] = field(default_factory=dict)


class Note(Struct, frozen=True):
    """One line of a row's history."""

    at: datetime
    note: str


@dataclass(frozen=True, slots=True)
class Steps:
    """A kind of saga: its table, and the function that takes a row's next step."""

    table: str
    noun: str  # What is handed to an operator is announced as the event `NOUN.stuck`.
    step: Callable[[Books, Row], Awaitable[Next | Again]]  # `row["tries"]` counts this try too.
    at_once: int = 16


def history_of(row: Row) -> list[Note]:
    """Return the notes of a row's history."""
    return msgspec.json.decode(row["history"], type=list[Note])


async def drive(books: Books, steps: Steps, id: str) -> None:
    """Take a row as far as it will go now, unless it is not due or another has it."""
    # The claim is a commit, so a required standby has the row before anything acts on it.
    rows = await write_for(books, id, _sql("claim", steps.table), id=id, term=_CLAIM)
    while rows and (row := rows[0])["claimed_until"]:
        renewing = asyncio.create_task(_renew(books, steps, row))
        try:
            outcome = await _attempt(books, steps, row)
        finally:
            renewing.cancel()
        if isinstance(outcome, Next):
            rows = await _store(books, steps.table, "advance", row, outcome, wait=outcome.wait)
        else:
            rows = await _store(books, steps.table, "put_off", row, outcome, patience=PATIENCE)
            if rows and rows[0]["stuck_at"] and not row["stuck_at"]:
                await _hand_over(books, steps, rows[0], outcome.note)


async def redirect(books: Books, table: str, row: Row, to: Next) -> Row | None:
    """Change a row from outside its steps. Return None if it has moved on, and must be read again.

    A worker that has the row loses it, but may still be acting on what it read.
    """
    rows = await _store(books, table, "redirect", row, to, wait=to.wait)
    return rows[0] if rows else None


async def drive_due(books: Books, steps: Steps) -> None:
    """Drive the rows that are due, until none is. It is a job for `run_leased`."""
    running: dict[asyncio.Task[None], str] = {}
    try:
        while True:
            room = steps.at_once - len(running)
            rows = await books.common.query(
                _sql("due", steps.table), busy=[*running.values()], limit=room
            )
            for [id] in rows:
                running[asyncio.create_task(drive(books, steps, id))] = id
            if not running:
                return
            done, _ = await asyncio.wait(
                running, timeout=_LOOK_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
            for task in done:
                del running[task]
            await asyncio.gather(*done)
    finally:
        for task in running:
            task.cancel()


async def measure(books: Books, steps: Steps) -> None:
    """Set the gauges of stuck and waiting rows. It is a job for `run_leased`."""
    [row] = await books.common.fetch(_sql("measure", steps.table))
    metrics.STUCK.set(row["stuck"], steps.table)
    metrics.WAITING_SECONDS.set(row["longest_wait"].total_seconds(), steps.table)


async def _attempt(books: Books, steps: Steps, row: Row) -> Next | Again:
    try:
        with tracing.span(f"step {steps.noun}", {"bahi.id": row["id"], "bahi.try": row["tries"]}):
            return await steps.step(books, row)
    except NoAnswer as silence:
        return Again(str(silence))
    except LedgerError as error:
        return Again(f"{error.code}: {books.message_of(error)}")
    except Exception:  # One bad row must not hold up the rest, and must reach an operator.
        log.exception("step_failed", table=steps.table, id=row["id"])
        return Again("an internal error; see the server's log")


async def _renew(books: Books, steps: Steps, row: Row) -> None:
    statement = queries.bind(
        _sql("renew", steps.table), id=row["id"], turn=row["turn"], term=_CLAIM
    )
    while True:
        await asyncio.sleep(_RENEW_SECONDS)
        with suppress(Fault):
            await books.common.fetch(*statement)


async def _store(
    books: Books, table: str, query: str, row: Row, outcome: Next | Again, **more: object
) -> list[Row]:
    changes = "".join(f"{column} = $new_{column}, " for column in outcome.changes)
    return await write_for(
        books,
        row["id"],
        _sql("store", table).replace("{changes}", changes + SQL[query]),
        id=row["id"],
        turn=row["turn"],
        term=_CLAIM,
        note=outcome.note[:_MAX_NOTE_CHARACTERS].replace("\0", ""),  # It may quote an outsider.
        **{f"new_{column}": value for column, value in outcome.changes.items()},
        **more,
    )


async def _hand_over(books: Books, steps: Steps, row: Row, cause: str) -> None:
    """Announce that a row is stuck. It is still tried, and an operator may now settle it."""
    log.warning("handed_to_an_operator", table=steps.table, id=row["id"], cause=cause)
    data = msgspec.json.encode({"cause": cause[:_MAX_NOTE_CHARACTERS], "id": row["id"]}).decode()
    key = f"{RESERVED_KEY_PREFIX}{steps.table}:{row['id']}:stuck:{row['turn']}"
    notice = Notice(f"{steps.noun}.stuck", data)
    # It is refused only if its key has an earlier notice, from before a restore, which will do.
    await submit_one(books, Request(Announce(notice), LEDGER, key))


def _sql(name: str, table: str) -> str:
    return SQL[name].replace("{table}", table)
