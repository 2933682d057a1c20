"""Finding entries. A key with prefixes sees only those whose accounts it all reaches."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from bahi.domain.access.callers import Caller, reaches, require_accounts
from bahi.domain.errors import Code, Refusal, invalid, quoted
from bahi.domain.journal import EntryState, EntryType, entry_id
from bahi.domain.times import EARLIEST, LATEST
from bahi.ledger.access import proposals
from bahi.ledger.archive import entry_search
from bahi.ledger.archive.bounds import Bounds, Condition
from bahi.ledger.archive.reader import Pruned
from bahi.ledger.books import Books
from bahi.ledger.read import records, snapshots
from bahi.ledger.read.chart import Bucket, get_buckets
from bahi.ledger.read.paging import Page, Pager, Paging, Position, Positions, interleaved, seq_range
from bahi.ledger.read.records import Fields
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import key_ownership, parts
from bahi.ledger.sharding.homes import shard_of_entry
from bahi.storage.postgres import queries

SQL = queries.load(__file__, "search")

_BUSY = 10_000  # Entries of one account.

_Found = list[tuple[Position, str]]  # With each one's id.


class Search(Struct, frozen=True):
    """Each field that is set adds the condition of its name in search.sql."""

    key: str | None = None
    reference: str | None = None
    kind: str | None = None
    type: EntryType | None = None
    template: str | None = None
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
    """Return an entry with its present state, if the caller reaches all its accounts."""
    states = await _states(books, [id])
    if not states:
        raise Refusal(Code.NOT_FOUND, f"there is no entry {quoted(id)}")
    if caller.prefixes:
        require_accounts(caller, await _accounts_of(books, states[0]))
    return states[0]


async def find_entries(
    books: Books, caller: Caller, search: Search, paging: Paging, *, newest_first: bool
) -> Page[EntryState]:
    """Return a page of the entries that match a search, in recorded order."""
    pager = Pager(books.id, paging, Positions, "entries", search, newest_first)
    buckets = await get_buckets(books, caller, search.account) if search.account else []
    # An account's shards have its parts of other shards' entries. Else each is found at its home.
    places: list[tuple[Shard, Bucket | None]]
    if search.key:
        places = [(await key_ownership.locate(books, search.key), None)]
    elif buckets:
        places = [(bucket.shard, bucket) for bucket in buckets]
    else:
        places = [(shard, None) for shard in books.shards]
    asked = [_search(books, caller, search, *place, pager, newest_first) for place in places]
    page = await _page(books, caller, pager, await asyncio.gather(*asked), newest_first)
    if search.key and not page.data:
        decided = await proposals.decision_keys([places[0][0]], [search.key])
        if key := decided.get(search.key):
            search = replace(search, key=key)
            return await find_entries(books, caller, search, paging, newest_first=newest_first)
    if search.key and search.account:
        return Page(
            [state for state in page.data if search.account in state.entry.accounts], page.next
        )
    return page


async def list_open_holds(
    books: Books, caller: Caller, name: str, paging: Paging
) -> Page[EntryState]:
    """Return a page of the holds that are pending on an account, oldest first."""
    pager = Pager(books.id, paging, Positions, "holds", name)

    async def on(bucket: Bucket) -> _Found:
        rows = await bucket.shard.lookups.query(
            SQL["open_holds"],
            account_id=bucket.account.id,
            limit=pager.rows_to_fetch,
            **seq_range(pager, bucket.shard.number, newest_first=False),
        )
        return _found(bucket.shard, rows)

    found = await asyncio.gather(*map(on, await get_buckets(books, caller, name)))
    page = await _page(books, caller, pager, found, newest_first=False)
    shown = [
        state
        for state in page.data
        # It may have ended since the first query, or have nothing left on this account.
        if state.hold and any(leg.account == name for leg in state.hold.pending)
    ]
    return Page(shown, page.next)


async def _search(
    books: Books,
    caller: Caller,
    search: Search,
    shard: Shard,
    bucket: Bucket | None,
    pager: Pager[Positions],
    newest_first: bool,
) -> _Found:
    parameters = {name: value for name, value in asdict(search).items() if value is not None}
    if caller.prefixes:
        parameters["reach"] = caller.prefixes
    conditions = [SQL[name] for name in parameters if name in SQL]
    if bucket:
        parameters["account_id"] = bucket.account.id
        conditions.append(
            SQL["busy_account" if bucket.counters.version > _BUSY else "quiet_account"]
        )
    else:
        conditions.append(SQL["at_home"])
    if search.metadata_key:
        parameters["indexed"] = await _indexed_through(shard, search.metadata_key)
    if search.recorded_start:
        _, [earlier] = await snapshots.take(books, [shard], search.recorded_start)
        parameters |= {"earlier": earlier.through, "earlier_late": earlier.late_arrivals}
    if search.recorded_end:
        _, [extent] = await snapshots.take(books, [shard], search.recorded_end)
        parameters |= extent.parameters

    order = SQL["newest_first" if newest_first else "oldest_first"]
    query, limit = "".join([SQL["entries"], *conditions, order]), pager.rows_to_fetch
    parameters |= seq_range(pager, shard.number, newest_first=newest_first)
    # A caller that asks for the fate of its key must not wait behind reports.
    pool = shard.lookups if search.key else shard.reports

    async def in_tables(pruned: Pruned, limit: int) -> Sequence[Fields]:
        hot = parameters | {"above": max(parameters["above"], pruned.through), "limit": limit}
        return await pool.query(query, **hot)

    async def in_archive(pruned: Pruned, limit: int) -> Sequence[Fields]:
        if not pruned.through:
            return []
        bounds = await _bounds(shard, pruned, parameters)
        wanted = entry_search.Wanted(
            bounds=bounds,
            where=_conditions(search),
            columns=["template"] * bool(search.template) + ["metadata"] * bool(search.metadata_key),
            passes=partial(_passes, parameters),
            account_id=parameters.get("account_id"),
            caller=caller,
            newest_first=newest_first,
            limit=limit,
        )
        return await entry_search.find(shard.archive, pruned, wanted)

    async def in_both(pruned: Pruned) -> list[Fields]:
        first, second = (in_tables, in_archive) if newest_first else (in_archive, in_tables)
        rows = await first(pruned, limit)
        return [*rows, *(await second(pruned, limit - len(rows)) if len(rows) < limit else ())]

    return _found(shard, await shard.archive.read_across(in_both))


async def _bounds(shard: Shard, pruned: Pruned, asked: dict[str, Any]) -> Bounds:
    """Ask of the archive, with `_conditions` and `_passes`, what search.sql asks of the tables."""
    above = max(asked["above"], asked.get("earlier", 0))
    through = min(asked["below"] - 1, pruned.through, asked.get("horizon", pruned.through))
    if "key" in asked:
        [[seq]] = await shard.lookups.query(SQL["claim"], key=asked["key"])
        above, through = max(above, seq - 1), min(through, seq)
    start, end = asked.get("start", EARLIEST), asked.get("end", LATEST)
    return Bounds(above=above, through=through, start=start, end=end)


def _conditions(search: Search) -> list[Condition]:
    equal = {
        "reference": search.reference,
        "kind": search.kind,
        "type": search.type,
        "target_id": search.linked_to,
        "forced": search.forced,
    }
    return [(column, "==", value) for column, value in equal.items() if value is not None]


def _passes(asked: dict[str, Any], entry: Fields) -> bool:
    seq = entry["seq"]
    return (
        ("account_id" in asked or entry["origin"] is None)
        and seq not in asked.get("earlier_late", ())
        and (seq <= asked.get("through", seq) or seq in asked["late_arrivals"])
        and entry_search.text_at(entry.get("template"), "name") == asked.get("template")
        and entry_search.text_at(entry.get("metadata"), asked.get("metadata_key", ""))
        == asked.get("metadata_value")
    )


def _found(shard: Shard, rows: Sequence[Fields]) -> _Found:
    places = [Position(shard.number, row["seq"], row["created_at"]) for row in rows]
    return [
        (place, row["origin"] or entry_id(shard.number, row["seq"], row["created_at"]))
        for place, row in zip(places, rows, strict=True)
    ]


async def _page(
    books: Books, caller: Caller, pager: Pager[Positions], found: list[_Found], newest_first: bool
) -> Page[EntryState]:
    if pager.place:
        await snapshots.check_reached(books, pager.place.last)
    ids = interleaved(pager, list(chain(*found)), newest_first=newest_first)
    states = await _states(books, ids.data)
    if caller.prefixes:  # A shard can rule out only those whose accounts it has.
        names = await asyncio.gather(*(_accounts_of(books, state) for state in states))
        states = [
            state
            for state, accounts in zip(states, names, strict=True)
            if all(reaches(caller, name) for name in accounts)
        ]
    return Page(states, ids.next)


async def _accounts_of(books: Books, state: EntryState) -> list[str]:
    """Return an entry's accounts. An amendment may have no lines, so its hold's count too."""
    entry = state.entry
    holds = await _states(books, [entry.target_id or ""]) if entry.type == "amendment" else []
    return entry.accounts + [name for hold in holds for name in hold.entry.accounts]


async def _states(books: Books, ids: list[str]) -> list[EntryState]:
    async def whole(state: EntryState) -> EntryState:
        return replace(state, entry=await parts.completed(books.shards, state.entry))

    asked = [home.look_up(_at_home, id) for id in ids if (home := shard_of_entry(books, id))]
    states = [state for state in await asyncio.gather(*asked) if state]
    spanning = await asyncio.gather(*(whole(state) for state in states if state.entry.span))
    completed = iter(spanning)
    return [next(completed) if state.entry.span else state for state in states]


async def _at_home(shard: Shard, ids: list[str]) -> dict[str, EntryState]:
    states = await shard.read(shard.lookups, records.states_named, ids)
    return {state.entry.id: state for state in states}


async def _indexed_through(shard: Shard, name: str) -> int:
    rows = await shard.lookups.query(SQL["indexed"], name=name)
    if not rows:
        raise invalid(
            f"metadata_key {quoted(name)} is not declared: POST /v1/metadata-keys first",
            field="metadata_key",
        )
    seq: int = rows[0]["seq"]
    return seq
