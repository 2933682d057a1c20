"""Clearing accounts. What comes in under a reference must go out under it."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing
from datetime import datetime, timedelta

from msgspec import Struct

from bahi.audit.checks.reading import Placed, Reader
from bahi.audit.findings import Finding
from bahi.domain.errors import quoted, units
from bahi.storage import queries
from bahi.storage.connections import Pool, Row

SQL = queries.load("bahi.audit.checks", "clearing")

_MOST_SHOWN = 20


class OpenItem(Struct, frozen=True):
    reference: str  # Empty for all the postings that have none.
    amount: int  # On the account's normal side.
    since: datetime

    def age(self, now: datetime) -> timedelta:
        return timedelta(seconds=max((now - self.since) // timedelta(seconds=1), 0))

    def is_overdue(self, clears_within: int | None, now: datetime) -> bool:
        return clears_within is not None and now - self.since > timedelta(seconds=clears_within)


async def open_items(
    buckets: Sequence[Pool], account: str, after: str | None = None
) -> AsyncGenerator[OpenItem]:
    """In the order of their references. One may come in on one shard, and go out on another."""
    statement = queries.bind(SQL["items"], name=account, after=after)
    async with AsyncExitStack() as stack:
        cursors = []
        for pool in buckets:
            connection = await stack.enter_async_context(pool.session())
            await stack.enter_async_context(connection.transaction(readonly=True))
            await connection.execute(SQL["wait_for_other_shards"])
            cursors.append(aiter(connection.cursor(*statement, prefetch=1000)))
        heads = [await anext(cursor, None) for cursor in cursors]
        while any(heads):
            reference = min(row["reference"] for row in heads if row)
            same = {n: row for n, row in enumerate(heads) if row and row["reference"] == reference}
            if amount := sum(row["amount"] for row in same.values()):
                try:
                    yield OpenItem(reference, amount, min(row["since"] for row in same.values()))
                except GeneratorExit:  # Left as an error, it would cost the connections.
                    return
            for n in same:
                heads[n] = await anext(cursors[n], None)


async def check_clearing(reader: Reader, low: int, high: int) -> list[Placed]:
    async with reader.view() as view:
        accounts = await view.fetch(SQL["accounts"], low=low, high=high)
    found = []
    for account in accounts:
        async with reader.paced():
            found += [Placed(account["id"], it) for it in await _itemised(reader, account)]
    return found


async def _itemised(reader: Reader, account: Row) -> list[Finding]:
    """The oldest items, and a count of the rest."""
    _, name, currency, shared, clears_within, now = account
    journals = await reader.auditor.journals() if shared else [reader.journal]
    oldest: list[OpenItem] = []
    count = overdue = 0
    async with aclosing(open_items([it.rows for it in journals], name)) as items:
        async for item in items:
            count += 1
            overdue += item.is_overdue(clears_within, now)
            oldest.append(item)
            if len(oldest) > 50 * _MOST_SHOWN:
                oldest = _oldest(oldest)

    def finding(detail: str, is_overdue: bool) -> Finding:
        shard = reader.journal.name
        return Finding("clearing", detail, shard, None, name, "warning" if is_overdue else "note")

    found = []
    for item in _oldest(oldest):
        reference = quoted(item.reference) if item.reference else "no reference"
        age = item.age(now)
        detail = f"{name} has had {item.amount} open under {reference} for {age} {units(currency)}"
        found.append(finding(detail, item.is_overdue(clears_within, now)))
    if count > _MOST_SHOWN:
        detail = f"{name} has {count} open items in all, of which {overdue} are overdue"
        found.append(finding(detail, overdue > 0))
    return found


def _oldest(items: list[OpenItem]) -> list[OpenItem]:
    return sorted(items, key=lambda item: item.since)[:_MOST_SHOWN]
