"""Keeps the register of imports: the windows that each declared, and what became of them."""

from collections.abc import Sequence
from datetime import date, datetime
from hashlib import sha256
from typing import Literal

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller, require_every_account, require_force, require_role
from bahi.domain.errors import Code, Refusal, quoted
from bahi.features.imports.items import Kind, Opening, Total
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.rows import fetch, found, record_of, write
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)


class Controls(Struct, frozen=True):
    """The checksum, count and totals that a window must come to."""

    checksum: str
    items: int
    totals: list[Total]


class Window(Struct, frozen=True):
    """A declared window, with the outcome of its last attempt."""

    kind: Kind
    number: int
    controls: Controls
    refused: int | None
    applied_at: datetime | None
    applied_by: str | None


class Import(Struct, frozen=True):
    id: str
    kind: Kind
    name: str
    status: Literal["unfinished", "partly_refused", "complete"]
    items: int
    refused: int
    windows: int
    applied_windows: int
    created_at: datetime
    created_by: str
    applied_at: datetime | None


def require_importer(caller: Caller, *, force: bool = False) -> None:
    """Require an operator's key that reaches every account, and may force if asked to."""
    require_role(caller, "operator", "importing")
    # Entries' ids are the whole ledger's, and so is migration equity.
    require_every_account(caller, "importing")
    if force:
        require_force(caller)


async def declare(
    books: Books, caller: Caller, kind: Kind, name: str, windows: Sequence[Controls]
) -> Import:
    """Register an import. The same windows give the same import, under any name."""
    id = "imp_" + sha256(msgspec.json.encode([kind, windows])).hexdigest()[:24]
    await write(
        books,
        SQL["declare"],
        id=id,
        kind=kind,
        name=name,
        principal=caller.principal,
        checksums=[window.checksum for window in windows],
        items=[window.items for window in windows],
        totals=[msgspec.json.encode(window.totals).decode() for window in windows],
    )
    return await get_import(books, id)


async def note_applied(
    books: Books, caller: Caller, id: str, number: int, refused: int, zeros: Sequence[Opening]
) -> None:
    """Store the outcome of a window, with its opening balances of 0, which have no entries."""
    await write(
        books,
        SQL["note_applied"],
        id=id,
        number=number,
        refused=refused,
        principal=caller.principal,
        accounts=[opening.account for opening in zeros],
        times=[opening.as_of for opening in zeros],
    )


async def get_import(books: Books, id: str) -> Import:
    """Return an import with its progress."""
    rows = await fetch(books, SQL["imports"], id=id, below=None, limit=1)
    return record_of(found(rows, "import", id), Import)


async def list_imports(books: Books, paging: Paging) -> Page[Import]:
    """Return a page of the imports, newest first."""
    pager = Pager(books.id, paging, int, "imports")
    rows = await fetch(books, SQL["imports"], id=None, below=pager.place, limit=pager.rows_to_fetch)
    page = pager.page(rows, lambda row: row["number"])
    return Page([record_of(row, Import) for row in page.data], page.next)


async def get_window(books: Books, id: str, number: int) -> Window:
    """Return one of an import's windows."""
    rows = await fetch(books, SQL["windows"], id=id, after=number - 1, limit=1)
    if not rows:
        raise Refusal(Code.NOT_FOUND, f"there is no import {quoted(id)} with a window {number}")
    return _window_of(rows[0])


async def list_windows(books: Books, id: str, paging: Paging) -> Page[Window]:
    """Return a page of an import's windows, in order."""
    pager = Pager(books.id, paging, int, "import windows", id)
    await get_import(books, id)
    rows = await fetch(
        books, SQL["windows"], id=id, after=pager.place or 0, limit=pager.rows_to_fetch
    )
    return pager.page([_window_of(row) for row in rows], lambda window: window.number)


def _window_of(row: Row) -> Window:
    totals = msgspec.json.decode(row["totals"], type=list[Total])
    controls = Controls(row["checksum"], row["items"], totals)
    return Window(
        row["kind"], row["number"], controls, row["refused"], row["applied_at"], row["applied_by"]
    )


async def loose_ends(books: Books, day: date) -> list[str]:
    """Report the unfinished imports of money. Their rows may be dated on any past day."""
    rows = await books.bulk.fetch(SQL["unfinished"])
    return [f"{what}: {count}, such as {example}" for what, count, example in rows]
