"""Trial balances and totals: sums over many accounts, from one snapshot of every shard."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing
from functools import partial
from itertools import chain, groupby
from typing import Annotated, Any

from msgspec import Meta, Struct

from bahi.domain.access.callers import Caller
from bahi.domain.accounts import AccountType, Side, normal_side
from bahi.domain.money import Amount
from bahi.domain.times import LATEST
from bahi.ledger.archive.reader import Pruned
from bahi.ledger.archive.sums import archived_part
from bahi.ledger.books import Books
from bahi.ledger.read import snapshots, trial_rows
from bahi.ledger.read.balances import NOW, Moment, check_recent
from bahi.ledger.read.paging import MAX_PAGE_ROWS, Page, Pager, Paging
from bahi.ledger.read.selection import Selection
from bahi.ledger.read.snapshots import Extent, Snapshot
from bahi.ledger.read.statements import Period
from bahi.ledger.read.trial_rows import START, Key, Part, Trial, key_of
from bahi.ledger.totals.sums import Group, Sums, read_totals
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row

SQL = queries.load(__file__)


class TrialQuery(Struct, frozen=True):
    """The period and the accounts of a trial balance, and how they are grouped."""

    period: Period
    prefix: str | None
    depth: int  # How many segments of a name make its group.


class TrialRow(Struct, frozen=True):
    """One group's balances, on its normal side. A currency's total has no prefix, and is debit."""

    prefix: str | None
    type: AccountType | None
    currency: str
    normal: Side
    opening: int
    debits: int
    credits: int
    closing: int


class TrialBalance(Struct, frozen=True):
    """A page of a trial balance, with the total of each currency."""

    totals: list[TrialRow]
    rows: Page[TrialRow]


class Total(Struct, frozen=True):
    """The sum of some accounts' balances in one currency."""

    currency: str
    accounts: int
    normal: Annotated[Side, Meta(description="debit, unless every account is credit-normal")]
    posted: Amount
    pending_debits: Amount | None
    pending_credits: Amount | None


class _Place(Struct, frozen=True, array_like=True):
    snapshot: Snapshot
    after: Key


async def get_trial_balance(
    books: Books, caller: Caller, query: TrialQuery, paging: Paging
) -> TrialBalance:
    """Return a page of a trial balance. All of its pages show the same snapshot."""
    pager = Pager(books.id, paging, _Place, "trial balance", query)
    if pager.place:
        snapshot, after = pager.place.snapshot, pager.place.after
        extents = await snapshots.resume(books, snapshot)
    else:
        snapshot, extents = await snapshots.take(books, books.shards, query.period.known_before)
        after = START

    asked = [
        trial.extent.shard.archive.read_across(
            partial(trial_rows.page_of, trial, after, pager.rows_to_fetch)
        )
        for trial in _trials(caller, query, extents)
    ]
    rows = _summed(chain(*await asyncio.gather(*asked)))

    def place_after(row: TrialRow) -> _Place:
        return _Place(snapshot, (row.currency, row.prefix or "", row.type or ""))

    page = pager.page([row for row in rows if row.prefix], place_after)
    return TrialBalance([row for row in rows if not row.prefix], page)


async def stream_trial_balance(
    books: Books, caller: Caller, query: TrialQuery
) -> AsyncGenerator[list[TrialRow]]:
    """Stream every row and then the totals, computed once and read in flat memory."""
    _, extents = await snapshots.take(books, books.shards, query.period.known_before)
    trials = _trials(caller, query, extents)
    rows = await _all_from_totals(trials)
    if rows is None:
        async with aclosing(_stream_from_accounts(trials)) as chunks:
            async for chunk in chunks:
                yield chunk
    else:
        yield [row for row in rows if row.prefix]
        yield [row for row in rows if not row.prefix]


async def _all_from_totals(trials: list[Trial]) -> list[TrialRow] | None:
    asked = [
        trial.extent.shard.archive.read_across(partial(trial_rows.all_from_totals, trial))
        for trial in trials
    ]
    answers = await asyncio.gather(*asked)
    return None if None in answers else _summed(chain(*filter(None, answers)))


async def _stream_from_accounts(trials: list[Trial]) -> AsyncGenerator[list[TrialRow]]:
    totals: list[Row] = []

    async def begin(trial: Trial, connection: Connection, pruned: Pruned) -> tuple[Any, list[Row]]:
        statement = await trial_rows.from_accounts(trial, pruned, START, None)
        cursor = await connection.cursor(*statement)
        return cursor, await cursor.fetch(1)  # A total, for which every row is computed.

    async with AsyncExitStack() as stack:
        beginning = []
        for trial in trials:
            shard = trial.extent.shard
            connection = await stack.enter_async_context(shard.exports.session())
            await stack.enter_async_context(connection.transaction(readonly=True))
            beginning.append((shard.archive, partial(begin, trial, connection)))
        unsent: dict[Any, list[Row]] = {}  # By each shard's cursor.
        for cursor, first in await asyncio.gather(
            *(archive.read_across(step) for archive, step in beginning)
        ):
            unsent[cursor] = []
            totals += first
        while unsent:
            for cursor, rows in list(unsent.items()):
                # Every cursor is read in each round, or PostgreSQL would end an idle one.
                found = await cursor.fetch(max(MAX_PAGE_ROWS - len(rows), 1))
                totals += [row for row in found if not row["prefix"]]
                rows += [row for row in found if row["prefix"]]
                if not found and not rows:
                    del unsent[cursor]
            # A group is complete once every shard has come as far.
            reached = min(
                (key_of(rows[-1]) if rows else START for rows in unsent.values()),
                default=START,
            )
            ready = [row for rows in unsent.values() for row in rows if key_of(row) <= reached]
            for rows in unsent.values():
                rows[:] = [row for row in rows if key_of(row) > reached]
            yield _summed(ready)
    yield _summed(totals)


async def get_totals(
    books: Books, caller: Caller, prefix: str | None, moment: Moment, *, only_fx: bool = False
) -> list[Total]:
    """Return the sum of the balances under a prefix, for each currency."""
    selection, before = Selection(prefix, caller.prefixes), moment.before or LATEST

    async def from_totals(extent: Extent, pruned: Pruned) -> list[Part] | None:
        totals = await read_totals(
            extent.shard.reports,
            extent,
            pruned,
            [before],
            selection.is_made_of,
            with_pending=moment == NOW,
        )
        if totals is None:
            return None
        groups = totals.before[before].items()
        return [_part_of(group, sums) for group, sums in groups if selection.holds(group.name)]

    async def on(extent: Extent, pruned: Pruned) -> Sequence[Part]:
        if moment == NOW:
            check_recent(extent, pruned)
        # FX accounts are few and have an index, and any account can become one.
        if not only_fx and (parts := await from_totals(extent, pruned)) is not None:
            return parts
        return await extent.shard.reports.query(
            SQL["totals"],
            shard=extent.shard.number,
            only_fx=only_fx,
            before=moment.before,
            is_now=moment == NOW,
            archived=await archived_part(extent, pruned, moment.before, prefix=prefix),
            **selection.parameters,
            **extent.parameters,
        )

    _, extents = await snapshots.take(books, books.shards, moment.known_before)
    by_currency: dict[str, list[Part]] = {}
    asked = [extent.shard.archive.read_across(partial(on, extent)) for extent in extents]
    for row in chain(*await asyncio.gather(*asked)):
        by_currency.setdefault(row["currency"], []).append(row)
    return [_total_of(by_currency[currency], moment) for currency in sorted(by_currency)]


def _trials(caller: Caller, query: TrialQuery, extents: list[Extent]) -> list[Trial]:
    selection = Selection(query.prefix, caller.prefixes)
    return [Trial(query.period, query.depth, selection, extent) for extent in extents]


def _part_of(group: Group, sums: Sums) -> Part:
    """Return a group's sums with the columns of the query `totals`."""
    return {
        "currency": group.currency,
        "accounts": sums.accounts,
        "credit_normal": normal_side(group.type) == "credit",
        "net_debits": sums.debits - sums.credits,
        "pending_debits": sums.pending_debits,
        "pending_credits": sums.pending_credits,
    }


def _summed(rows: Iterable[Part]) -> list[TrialRow]:
    """Add up the shards' rows, into one for each group."""
    return [_row_of(list(same)) for _, same in groupby(sorted(rows, key=key_of), key_of)]


def _row_of(rows: list[Part]) -> TrialRow:
    first = rows[0]
    opening, debits, credits = (_sum(rows, column) for column in ("opening", "debits", "credits"))
    normal = normal_side(first["type"]) if first["type"] else "debit"
    sign = 1 if normal == "debit" else -1
    return TrialRow(
        prefix=first["prefix"],
        type=first["type"],
        currency=first["currency"],
        normal=normal,
        opening=sign * opening,
        debits=debits,
        credits=credits,
        closing=sign * (opening + debits - credits),
    )


def _total_of(rows: list[Part], moment: Moment) -> Total:
    is_credit = all(row["credit_normal"] for row in rows)
    return Total(
        currency=rows[0]["currency"],
        accounts=_sum(rows, "accounts"),
        normal="credit" if is_credit else "debit",
        posted=-_sum(rows, "net_debits") if is_credit else _sum(rows, "net_debits"),
        pending_debits=_sum(rows, "pending_debits") if moment == NOW else None,
        pending_credits=_sum(rows, "pending_credits") if moment == NOW else None,
    )


def _sum(rows: list[Part], column: str) -> int:
    return sum(row[column] for row in rows)
