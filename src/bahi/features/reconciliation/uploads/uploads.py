"""Receives statement files. Their bytes wait in the database, so that any worker can read them."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import date, datetime, timedelta
from hashlib import sha256
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from bahi.domain.access.callers import Caller, require_role, require_template
from bahi.domain.errors import Code, Fault, Refusal, invalid
from bahi.domain.money import Amount
from bahi.features.reconciliation import store
from bahi.features.reconciliation.cases.resolutions import VARIANCE
from bahi.features.reconciliation.formats.statements import MAX_FILE_BYTES, Format, StatementReading
from bahi.features.reconciliation.matching import booking_approvals
from bahi.features.reconciliation.sources import Source, by_id, check_reader, get_sources, named
from bahi.ledger import Books, Page, Pager, Paging
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)

_CHUNK_BYTES = 2**20
_TIME_TO_ARRIVE = timedelta(hours=1)
_LAST_ID = 2**63 - 1


class FileStatement(Struct, frozen=True):
    source: str
    account: str | None
    currency: str
    first_day: date | None
    last_day: date | None
    opening: Amount | None
    closing: Amount | None
    net: Amount
    lines: int
    new_lines: Annotated[int, Meta(description="That no earlier file had")]
    flaws: list[str]


class UploadedFile(Struct, frozen=True):
    id: str
    name: str
    created_at: datetime
    created_by: str
    sha256: str
    bytes: int
    status: Literal["reading", "matching", "done", "failed", "withdrawn"]
    percent: Annotated[int, Meta(description="Of the reading")]
    format: Format | None
    error: Annotated[str | None, Meta(description="Why it failed, and so changed nothing")]
    statements: list[FileStatement]
    skipped: Annotated[int, Meta(description="Statements of accounts that no source has")]
    states: Annotated[
        dict[str, int] | None, Meta(description="Of its new lines, once it is done. Not in lists")
    ] = None
    proposals: Annotated[
        list[str] | None, Meta(description="Of the bookings that wait for approval. Not in lists")
    ] = None


async def receive(
    books: Books,
    caller: Caller,
    name: str,
    source: str | None,
    reading: StatementReading,
    content: AsyncIterator[bytes],
) -> tuple[UploadedFile, bool]:
    """Store a file for loading. Return it, and whether the same file had come before."""
    require_role(caller, "service", "adding a statement")
    require_template(caller, None)
    check_reader(caller)
    sources = await get_sources(books)
    if not sources:
        raise invalid("there is no source to reconcile: add one first")
    if source:
        named(sources, source)
    file = {"source": source, "reading": msgspec.json.encode(reading).decode()}
    sender = {"by": caller.principal, "by_operator": caller.is_operator}
    [[id]] = await store.write(
        books, SQL["begin"], name=name, term=_TIME_TO_ARRIVE, **sender, **file
    )
    try:
        digest, size = await _keep(books, id, content)
    except (Refusal, Fault):
        with suppress(Fault):
            await store.write(books, SQL["discard"], id=id)
        raise
    async with store.transaction(books) as connection:
        await store.fetch(connection, SQL["one_at_a_time"], sha=digest)
        ids = list(by_id(sources))
        same = await store.fetch(connection, SQL["same_as"], sha=digest, sources=ids, **file)
        query = SQL["discard"] if same else SQL["arrived"]
        await store.fetch(connection, query, id=id, sha=digest, bytes=size)
    return await get_file(books, caller, f"file_{same[0]['id'] if same else id}"), bool(same)


async def _keep(books: Books, id: int, content: AsyncIterator[bytes]) -> tuple[str, int]:
    digest, size, number, chunk = sha256(), 0, 0, bytearray()

    async def flush() -> None:
        nonlocal number
        await books.common.query(SQL["add_chunk"], id=id, number=number, content=bytes(chunk))
        number += 1
        chunk.clear()

    async for piece in content:
        if (size := size + len(piece)) > MAX_FILE_BYTES:
            raise Refusal(Code.TOO_LARGE, f"the file is over {MAX_FILE_BYTES // 2**30} GiB")
        digest.update(piece)
        chunk += piece
        if len(chunk) >= _CHUNK_BYTES:
            await flush()
    if not size:
        raise invalid("the file is empty")
    await flush()
    return digest.hexdigest(), size


async def get_file(books: Books, caller: Caller, id: str) -> UploadedFile:
    """Return a file, with the states of its lines once it is done."""
    check_reader(caller)
    number = store.number_in(id, "file")
    for file in await _files(books, number, number, 1):
        if file.status != "done":
            return file
        counts = await books.bulk.query(SQL["states"], id=number)
        states = {row["state"]: row["count"] for row in counts}
        return msgspec.structs.replace(file, states=states, proposals=await _proposals(books, id))
    raise store.no_such("file", id)


async def _proposals(books: Books, id: str) -> list[str]:
    """Return the ids of the pending proposals to book what rests on a file."""
    pending = await booking_approvals.pending(books)
    of_payouts = [proposal for proposal, payout in pending.items() if id in payout.files]
    number = store.number_in(id, "file")
    variances = await books.bulk.query(SQL["proposed_variances"], id=number, kind=VARIANCE)
    return of_payouts + [row["proposal_id"] for row in variances]


async def list_files(books: Books, caller: Caller, paging: Paging) -> Page[UploadedFile]:
    """Return a page of the files, newest first."""
    check_reader(caller)
    pager = Pager(books.id, paging, int, "statement files")
    files = await _files(books, 0, (pager.place or _LAST_ID) - 1, pager.rows_to_fetch)
    return pager.page(files, lambda file: store.number_in(file.id, "file"))


async def _files(books: Books, first: int, last: int, limit: int) -> list[UploadedFile]:
    """Read files on the pool for short work, so that progress can be read during long work."""
    sources = by_id(await get_sources(books))
    async with books.common.session() as connection:
        rows = await store.fetch(connection, SQL["list"], first=first, last=last, limit=limit)
        found = await store.fetch(connection, SQL["statements"], ids=[row["id"] for row in rows])
    statements = defaultdict(list)
    for row in found:
        if row["source"] in sources:
            statements[row["file"]].append(_statement(row, sources[row["source"]]))
    return [
        msgspec.convert(
            {**row, "id": f"file_{row['id']}", "statements": statements[row["id"]]}, UploadedFile
        )
        for row in rows
    ]


def _statement(row: Row, source: Source) -> FileStatement:
    fields = {**row, "source": source.name, "currency": source.settings.currency}
    return msgspec.convert(fields, FileStatement)
