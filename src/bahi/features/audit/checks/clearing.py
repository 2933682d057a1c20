"""Checks clearing accounts, where what comes in under a reference must go out under it."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct

from bahi.domain.errors import quoted
from bahi.domain.money import format_amount
from bahi.features.audit.checks.reader import Placed, Reader
from bahi.features.audit.findings import Finding
from bahi.features.audit.pruning import pruned_items
from bahi.features.audit.vault_access import vault_faults
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Pool, Row

SQL = queries.load(__file__)

_MOST_SHOWN = 20


class OpenItem(Struct, frozen=True):
    """A reference whose postings on a clearing account do not yet sum to zero."""

    reference: str  # Empty for all the postings that have none.
    amount: int  # On the account's normal side.
    since: datetime

    def age(self, now: datetime) -> timedelta:
        """Return for how long it has been open, in whole seconds."""
        return timedelta(seconds=max((now - self.since) // timedelta(seconds=1), 0))

    def is_overdue(self, clears_within: int | None, now: datetime) -> bool:
        """Return whether it has been open for more than `clears_within` seconds."""
        return clears_within is not None and now - self.since > timedelta(seconds=clears_within)


async def open_items(
    buckets: Sequence[Pool], account: str, after: str | None = None
) -> AsyncGenerator[OpenItem]:
    """Yield an account's open items in the order of their references.

    Money may come in on one shard and go out on another, so their lines are merged.
    """
    # No shard can tell alone when an item was last clear, so several give every line.
    sql = SQL["lines"] + SQL["each_item" if len(buckets) == 1 else "each_line"]
    item = None
    async with aclosing(_merged(buckets, queries.bind(sql, name=account, after=after))) as lines:
        async for reference, effective_at, amount in lines:
            if item and item.reference == reference:
                amount += item.amount
                effective_at = item.since
            elif item:
                yield item
            item = OpenItem(reference, amount, effective_at) if amount else None
    if item:
        yield item


async def _merged(buckets: Sequence[Pool], statement: tuple[Any, ...]) -> AsyncGenerator[Row]:
    """Yield every shard's lines, by reference and then by effective time."""
    async with AsyncExitStack() as stack:
        heads = {}
        for pool in buckets:
            connection = await stack.enter_async_context(pool.session())
            await stack.enter_async_context(connection.transaction(readonly=True))
            await connection.execute(SQL["wait_for_other_shards"])
            cursor = aiter(connection.cursor(*statement, prefetch=1000))
            if row := await anext(cursor, None):
                heads[cursor] = row
        while heads:
            cursor = min(heads, key=lambda shard: heads[shard][:2])
            try:
                yield heads[cursor]
            except GeneratorExit:  # Left as an error, it would cost the connections.
                return
            if row := await anext(cursor, None):
                heads[cursor] = row
            else:
                del heads[cursor]


async def read_back_items(reader: Reader) -> list[Placed]:
    """Restore from the archive the open items that a shard lacks. It never has a finding."""
    async with reader.paced():
        with vault_faults():
            await pruned_items.catch_up(reader.auditor, reader.journal)
    return []


async def check_clearing(reader: Reader, low: int, high: int) -> list[Placed]:
    """Report the open items of the clearing accounts in a range."""
    async with reader.view() as view:
        accounts = await view.fetch(SQL["accounts"], low=low, high=high)
    found = []
    for account in accounts:
        async with reader.paced():
            found += await _itemised(reader, account)
    return found


async def _itemised(reader: Reader, account: Row) -> list[Placed]:
    """Report an account's oldest open items, and count the rest."""
    id, name, currency, scale, shared, clears_within, now = account
    journals = await reader.auditor.journals() if shared else [reader.journal]
    oldest: list[OpenItem] = []
    count = overdue = 0
    async with aclosing(open_items([journal.rows for journal in journals], name)) as items:
        async for item in items:
            count += 1
            overdue += item.is_overdue(clears_within, now)
            oldest.append(item)
            if len(oldest) > 50 * _MOST_SHOWN:
                oldest = _oldest(oldest)

    def finding(detail: str, warns: bool, since: datetime | None = None) -> Placed:
        shard = reader.journal.name
        found = Finding("clearing", detail, shard, None, name, "warning" if warns else "note")
        return Placed(id, found, since)

    found = []
    if any([await pruned_items.is_behind(journal, name) for journal in journals]):
        detail = f"{name} may have more open items in the archive, which a server has yet to read"
        found.append(finding(detail, True))
    for item in _oldest(oldest):
        reference = quoted(item.reference) if item.reference else "no reference"
        age = item.age(now)
        amount = format_amount(item.amount, scale, grouped=True)
        detail = f"{name} has had {amount} {currency} open under {reference} for {age}"
        found.append(finding(detail, item.is_overdue(clears_within, now), item.since))
    if count > _MOST_SHOWN:
        detail = f"{name} has {count} open items in all, of which {overdue} are overdue"
        found.append(finding(detail, overdue > 0))
    return found


def _oldest(items: list[OpenItem]) -> list[OpenItem]:
    return sorted(items, key=lambda item: item.since)[:_MOST_SHOWN]
