"""Gives the parts of reconciliation their transactions, their lock, and the ids of their rows."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from bahi.domain.errors import Code, Refusal, quoted
from bahi.ledger import Books, clock
from bahi.storage.postgres import commits, queries
from bahi.storage.postgres.connections import Connection, Row

SQL = queries.load(__file__)

Pairing = Literal["ledger", "payout"]


@asynccontextmanager
async def transaction(books: Books) -> AsyncIterator[Connection]:
    """Open a transaction that checks the clock, and whose commit waits for a required standby."""
    check_clock, require_standby = clock.transaction_check(), books.options.require_standby
    async with commits.transaction(books.bulk, require_standby=require_standby) as connection:
        await check_clock(connection)
        yield connection


@asynccontextmanager
async def locked(books: Books) -> AsyncIterator[Connection]:
    """Open a transaction that holds reconciliation's one lock."""
    async with transaction(books) as connection:
        await connection.execute(SQL["lock"])
        yield connection


async def fetch(connection: Connection, sql: str, **parameters: object) -> list[Row]:
    """Run a statement on a connection."""
    return await connection.fetch(*queries.bind(sql, **parameters))


async def write(books: Books, sql: str, **parameters: object) -> list[Row]:
    """Run a statement in a transaction of its own."""
    async with transaction(books) as connection:
        return await fetch(connection, sql, **parameters)


def id_of(noun: str, number: int | None) -> str | None:
    """Return a row's public id, such as `case_7`."""
    return None if number is None else f"{noun}_{number}"


def number_in(id: str, noun: str) -> int:
    """Return the number in a public id, or refuse the id as not found."""
    if match := re.fullmatch(rf"{noun}_([1-9][0-9]{{0,17}})", id):
        return int(match[1])
    raise no_such(noun, id)


def no_such(noun: str, id: str) -> Refusal:
    """Return the refusal for an id that names nothing."""
    return Refusal(Code.NOT_FOUND, f"there is no {noun} {quoted(id)}")
