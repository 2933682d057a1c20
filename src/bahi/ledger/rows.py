"""The rows that features keep in the ledger's own schema, and the ids of those rows."""

import secrets
import time
from hashlib import sha256
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec import Struct

from bahi.domain.errors import Code, Refusal, quoted
from bahi.ledger import clock
from bahi.storage.postgres import commits, queries
from bahi.storage.postgres.connections import Row

if TYPE_CHECKING:  # The books hold the keyring, which takes its ids from here.
    from bahi.ledger.books import Books

Record = TypeVar("Record", bound=Struct)

LAST_ID = "~"

_ID_DIGITS = 23  # As many as `new_id` gives, so that both fit a bank's 35 characters.


def new_id(prefix: str) -> str:
    """Return a random id that sorts by age."""
    return f"{prefix}_{time.time_ns() // 10**6:011x}{secrets.token_hex(6)}"


def derived_id(books: "Books", prefix: str, *names: str) -> str:
    """Return the id that these names always have in this ledger, after a restore too.

    Use it for whatever a provider, a network or a bank must recognise when it is sent again.
    """
    digest = sha256(books.id + msgspec.json.encode([prefix, *names])).hexdigest()
    return f"{prefix}_{digest[:_ID_DIGITS]}"


def record_of(row: Row, shape: type[Record]) -> Record:
    """Convert a row to a record whose fields are named like its columns."""
    return msgspec.convert(dict(row), shape)


async def fetch(books: "Books", sql: str, **parameters: object) -> list[Row]:
    """Run a query with named parameters in the ledger's own schema."""
    return await books.common.query(sql, **parameters)


async def write(books: "Books", sql: str, **parameters: object) -> list[Row]:
    """Run one statement in a commit of its own, while no other `write` or `write_for` runs.

    It waits for a required standby. Its `now()` is checked, so no wrong clock can make a step due,
    or put it off.
    """
    return await write_for(books, None, sql, **parameters)


async def write_for(
    books: "Books", subject: str | None, sql: str, /, **parameters: object
) -> list[Row]:
    """Run a statement as `write` does, but beside the statements for other subjects.

    The subject is what the statement is about, such as a payment's id. Use this for frequent
    statements whose outcome depends on no other subject's rows.
    """
    statement = queries.bind(sql, **parameters)
    return await commits.write(
        books.common,
        *statement,
        require_standby=books.options.require_standby,
        subject=subject,
        check=clock.transaction_check(),
    )


def found(rows: list[Row], noun: str, id: str) -> Row:
    """Return the first row, or refuse the request with `not_found`."""
    if not rows:
        raise Refusal(Code.NOT_FOUND, f"there is no {noun} {quoted(id)}")
    return rows[0]
