"""An open ledger: its connections, and its writer at work."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from bahi.books.api_keys import Keyring
from bahi.books.coalescing import Coalescer
from bahi.books.inbox import Inbox
from bahi.books.preparing import Identity
from bahi.books.writer import Writer
from bahi.domain.errors import Code, Fault
from bahi.storage import queries
from bahi.storage.connections import FRESH_PLANS, INDEX_WALKS, Pool, Row
from bahi.storage.schema import LEDGER_SCHEMA, shard_schema

SQL = queries.load("bahi.books", "accounts")

WRITE_SECONDS = 8
READ_SECONDS = 5
REPORT_SECONDS = 60
EXPORT_SECONDS = 600


@dataclass(frozen=True, slots=True)
class Books:
    id: bytes
    zone: ZoneInfo
    shard: int
    inbox: Inbox
    keyring: Keyring
    balance_rows: Coalescer[str, Row]
    lookups: Pool  # A few rows by their keys.
    history: Pool  # Statements and past balances.
    reports: Pool  # Searches, and sums over many accounts.
    exports: Pool  # Reports that wait on their reader.
    background: Pool


async def check_ready(books: Books) -> None:
    [row] = await books.lookups.fetch(SQL["writable"])
    if not row["writable"]:
        raise Fault(Code.UNAVAILABLE, "the database is read-only")


@asynccontextmanager
async def open_books(url: str, identity: Identity, *, queue_limit: int) -> AsyncIterator[Books]:
    shard = 0
    schema = shard_schema(shard)
    writing = Pool(url, schema, size=2, deadline_s=WRITE_SECONDS, settings=INDEX_WALKS)
    keys = Pool(url, LEDGER_SCHEMA, size=2, deadline_s=READ_SECONDS, settings={})
    lookups = Pool(url, schema, size=3, deadline_s=READ_SECONDS, settings=INDEX_WALKS)
    history = Pool(url, schema, size=3, deadline_s=REPORT_SECONDS, settings=INDEX_WALKS)
    reports = Pool(url, schema, size=4, deadline_s=REPORT_SECONDS, settings=FRESH_PLANS)
    patient = {**FRESH_PLANS, "idle_in_transaction_session_timeout": "60s"}
    exports = Pool(url, schema, size=2, deadline_s=EXPORT_SECONDS, settings=patient)
    background = Pool(url, schema, size=2, deadline_s=REPORT_SECONDS, settings=INDEX_WALKS)

    async def fetch_balances(names: list[str]) -> dict[str, Row]:
        rows = await lookups.fetch(*queries.bind(SQL["balances"], names=names))
        return {row["name"]: row for row in rows}

    inbox = Inbox(queue_limit)
    writer = asyncio.create_task(Writer(inbox, writing, shard, identity.zone).run())
    try:
        yield Books(
            id=identity.id,
            zone=identity.zone,
            shard=shard,
            inbox=inbox,
            keyring=Keyring(keys),
            balance_rows=Coalescer(fetch_balances),
            lookups=lookups,
            history=history,
            reports=reports,
            exports=exports,
            background=background,
        )
    finally:
        writer.cancel()
        for pool in (writing, keys, lookups, history, reports, exports, background):
            await pool.close()
