"""Finding entries. A key with prefixes sees only those whose accounts it all reaches."""

from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict

from bahi.books import records
from bahi.books.chart import get_account
from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging
from bahi.domain.access import Caller, reaches, require_accounts
from bahi.domain.errors import Code, Refusal, invalid, quoted
from bahi.domain.journal import EntryState, EntryType
from bahi.storage import queries
from bahi.storage.connections import Row

SQL = queries.load("bahi.books", "search")

_LAST_SEQ = 2**63 - 1
_BUSY = 10_000  # Entries of one account.


class Search(Struct, frozen=True):
    """Each field that is set adds the condition of its name in search.sql."""

    key: str | None = None
    reference: str | None = None
    kind: str | None = None
    type: EntryType | None = None
    linked_to: str | None = None
    forced: bool | None = None
    account: str | None = None
    start: datetime | None = None
    end: datetime | None = None
    recorded_start: datetime | None = None
    recorded_end: datetime | None = None
    metadata_key: str | None = None
    metadata_value: str | None = None


async def get_entry(books: Books, caller: Caller, id: str) -> EntryState:
    async with books.lookups.session() as connection:
        entries = await records.entries_named(connection, books.shard, [id])
        states = await records.states_of(connection, books.shard, entries)
    if not states:
        raise Refusal(Code.NOT_FOUND, f"there is no entry {quoted(id)}")
    entry = states[0].entry
    require_accounts(caller, entry.accounts)
    if caller.prefixes and entry.type == "amendment":
        await get_entry(books, caller, entry.target_id or "")
    return states[0]


async def find_entries(
    books: Books, caller: Caller, search: Search, paging: Paging, *, newest_first: bool
) -> Page[EntryState]:
    pager = Pager(books.id, paging, int, "entries", search, newest_first)
    parameters = {name: value for name, value in asdict(search).items() if value is not None}
    if caller.prefixes:
        parameters["reach"] = caller.prefixes
    conditions = [SQL[name] for name in parameters if name in SQL]
    if search.account:
        account_id = parameters["account_id"] = (
            await get_account(books, caller, search.account)
        ).id
        [size] = await books.lookups.fetch(
            *queries.bind(SQL["account_size"], account_id=account_id)
        )
        conditions.append(SQL["busy_account" if size["version"] > _BUSY else "quiet_account"])
    if search.metadata_key:
        parameters["indexed"] = await _indexed_through(books, search.metadata_key)

    order = SQL["newest_first" if newest_first else "oldest_first"]
    statement = queries.bind(
        "".join([SQL["entries"], *conditions, order]),
        above=0 if newest_first else pager.place or 0,
        below=(pager.place or _LAST_SEQ) if newest_first else _LAST_SEQ,
        limit=pager.rows_to_fetch,
        **parameters,
    )
    # A caller that asks for the fate of its key must not wait behind reports.
    pool = books.lookups if search.key else books.reports
    return await _page(books, pager, await pool.fetch(*statement))


async def list_open_holds(
    books: Books, caller: Caller, name: str, paging: Paging
) -> Page[EntryState]:
    pager = Pager(books.id, paging, int, "holds", name)
    account = await get_account(books, caller, name)
    statement = queries.bind(
        SQL["open_holds"], account_id=account.id, after=pager.place or 0, limit=pager.rows_to_fetch
    )
    page = await _page(books, pager, await books.lookups.fetch(*statement))
    shown = [
        state
        for state in page.data
        # It may have ended since the first query, or have nothing left on this account.
        if state.hold and any(leg.account == name for leg in state.hold.pending)
        if all(reaches(caller, name) for name in state.entry.accounts)
    ]
    return Page(shown, page.next)


async def _page(books: Books, pager: Pager[int], rows: list[Row]) -> Page[EntryState]:
    seqs = pager.page([row["seq"] for row in rows], lambda seq: seq)
    async with books.lookups.session() as connection:
        entries = await records.entries_at(connection, books.shard, seqs.data)
        return Page(await records.states_of(connection, books.shard, entries), seqs.next)


async def _indexed_through(books: Books, name: str) -> int:
    rows = await books.lookups.fetch(*queries.bind(SQL["indexed"], name=name))
    if not rows:
        raise invalid(f"metadata_key {quoted(name)} is not declared: POST /v1/metadata-keys first")
    seq: int = rows[0]["seq"]
    return seq
