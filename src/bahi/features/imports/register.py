"""The register of imports: the windows that each declared, and what became of them."""

from collections.abc import Sequence
from datetime import date, datetime
from hashlib import sha256

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller, require_every_account, require_force, require_role
from bahi.domain.errors import Code, Refusal, quoted
from bahi.features.imports.items import Kind, Opening, Total
from bahi.ledger import Books, Page, Pager, Paging
from bahi.ledger.rows import fetch, found, write
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)


class Controls(Struct, frozen=True):
    """What a window must come to."""

    checksum: str
    items: int
    totals: list[Total]


class Window(Struct, frozen=True):
    kind: Kind
    number: int
    controls: Controls
    refused: int | None
    applied_at: datetime | None
    applied_by: str | None


class Import(Struct, frozen=True):
    id: str
    number: int
    kind: Kind
    name: str
    created_at: datetime
    created_by: str
    windows: int
    applied_windows: int
    items: int
    refused: int
    applied_at: datetime | None


def require_importer(caller: Caller, *, force: bool = False) -> None:
    require_role(caller, "operator", "importing")
    # Entries' ids are the whole ledger's, and so is migration equity.
    require_every_account(caller, "importing")
    if force:
        require_force(caller)


async def declare(
    books: Books, caller: Caller, kind: Kind, name: str, windows: Sequence[Controls]
) -> Import:
    """The same windows are the same import, under any name."""
    id = "imp_" + sha256(msgspec.json.encode([kind, windows])).hexdigest()[:24]
    await write(
        books,
        SQL["declare"],
        id=id,
        kind=kind,
        name=name,
        principal=caller.principal,
        checksums=[it.checksum for it in windows],
        items=[it.items for it in windows],
        totals=[msgspec.json.encode(it.totals).decode() for it in windows],
    )
    return await get_import(books, id)


async def note_applied(
    books: Books, caller: Caller, id: str, number: int, refused: int, zeros: Sequence[Opening]
) -> None:
    await write(
        books,
        SQL["note_applied"],
        id=id,
        number=number,
        refused=refused,
        principal=caller.principal,
        accounts=[it.account for it in zeros],
        times=[it.as_of for it in zeros],
    )


async def get_import(books: Books, id: str) -> Import:
    rows = await fetch(books, SQL["imports"], id=id, below=None, limit=1)
    return Import(**found(rows, "import", id))


async def list_imports(books: Books, paging: Paging) -> Page[Import]:
    pager = Pager(books.id, paging, int, "imports")
    rows = await fetch(books, SQL["imports"], id=None, below=pager.place, limit=pager.rows_to_fetch)
    return pager.page([Import(**row) for row in rows], lambda it: it.number)


async def get_window(books: Books, id: str, number: int) -> Window:
    rows = await fetch(books, SQL["windows"], id=id, after=number - 1, limit=1)
    if not rows:
        raise Refusal(Code.NOT_FOUND, f"there is no import {quoted(id)} with a window {number}")
    return _window_of(rows[0])


async def list_windows(books: Books, id: str, paging: Paging) -> Page[Window]:
    pager = Pager(books.id, paging, int, "import windows", id)
    await get_import(books, id)
    rows = await fetch(
        books, SQL["windows"], id=id, after=pager.place or 0, limit=pager.rows_to_fetch
    )
    return pager.page([_window_of(row) for row in rows], lambda it: it.number)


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
