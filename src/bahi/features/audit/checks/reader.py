"""Reads a shard for the checks, in short snapshots with a rest after each."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from bahi.domain.errors import Code, Fault
from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.findings import Finding
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row

SQL = queries.load(__file__)

_LONGEST_WORK_SECONDS = 10  # Any longer, and it was more likely waiting than working.


class Placed(NamedTuple):
    """A finding, with the place in its scan where it was found."""

    place: int  # The record, account or other number at which its scan finds it again.
    finding: Finding
    open_since: datetime | None = None  # Of an item on a clearing account.


class Bounds(NamedTuple):
    """How far a shard's records, pruning, accounts and seals have come."""

    head: int
    pruned: int
    last_account: int
    last_seal: int


@dataclass(frozen=True)
class View:
    """A snapshot of a shard."""

    journal: Journal
    connection: Connection
    head: int
    pruned: int

    async def fetch(self, sql: str, **parameters: object) -> list[Row]:
        """Run a query, which may also use `$shard`, `$head` and `$pruned`."""
        known = {"shard": self.journal.number, "head": self.head, "pruned": self.pruned}
        return await self.connection.fetch(*queries.bind(sql, **known, **parameters))

    def placed(self, check: str, rows: Iterable[Row]) -> list[Placed]:
        """Turn rows into findings.

        Each has a `place` and a `detail`, and may have a `seq`, an `account` and a `level`.
        """

        def finding(row: Row) -> Finding:
            where = (self.journal.name, row.get("seq"), row.get("account"))
            return Finding(check, row["detail"], *where, level=row.get("level") or "fault")

        return [Placed(row["place"], finding(row)) for row in rows]


@dataclass(frozen=True, eq=False)
class Reader:
    """The pace at which the checks read one shard."""

    auditor: Auditor
    journal: Journal
    step: int = 25_000  # About how many records one snapshot reads.
    rest: float = 0  # For how many seconds to rest, after each second of work.
    patience_s: float | None = None  # For one snapshot.

    @asynccontextmanager
    async def view(self, *, remembers: bool = False) -> AsyncIterator[View]:
        """Open a snapshot.

        It is read-only, unless `remembers` lets it write to the checks' own tables.
        """
        mode = SQL["own_tables" if remembers else "read_only"]
        async with self.paced(), self.journal.rows.session() as connection:
            await connection.execute(SQL["begin"] + SQL["settings"] + mode)
            yield await self.view_on(connection)
            await connection.execute("COMMIT")

    @asynccontextmanager
    async def paced(self) -> AsyncIterator[None]:
        """Put a time limit on some work, and rest afterwards in proportion to how long it took."""
        started = time.monotonic()
        try:
            async with asyncio.timeout(self.patience_s):
                yield
        except TimeoutError:
            detail = f"the database of shard {self.journal.name} did not answer in time"
            raise Fault(Code.UNAVAILABLE, detail) from None
        await asyncio.sleep(self.rest * min(time.monotonic() - started, _LONGEST_WORK_SECONDS))

    async def view_on(self, connection: Connection) -> View:
        """Return a view on a transaction that the caller has begun."""
        [(head, pruned, *_)] = await connection.fetch(SQL["bounds"])
        return View(self.journal, connection, head, pruned)

    async def bounds(self) -> Bounds:
        """Return the shard's bounds as they are now."""
        [bounds] = await self.journal.rows.fetch(SQL["bounds"])
        return Bounds(*bounds)
