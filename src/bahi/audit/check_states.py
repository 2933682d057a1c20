"""What callers may read of the checks: their latest state, and a clearing account's open items."""

from contextlib import aclosing
from datetime import datetime

from msgspec import Struct

from bahi.audit.checks import clearing
from bahi.audit.checks.following import SQL
from bahi.audit.checks.patrols import PATROLS
from bahi.books.ledger import Books
from bahi.books.paging import Page, Pager, Paging
from bahi.books.shard import Shard
from bahi.domain.access import Caller, require_accounts, require_every_account
from bahi.domain.errors import Code, Refusal, invalid
from bahi.storage import queries

MOST_FINDINGS = 100  # Of each shard.


class OpenFinding(Struct, frozen=True):
    check: str
    level: str
    detail: str
    shard: str
    seq: int | None
    account: str | None
    found_at: datetime


class ShardChecks(Struct, frozen=True):
    name: str
    records: int
    checked_through: int
    patrols: dict[str, datetime | None]  # When each last finished a round.
    faults: int
    warnings: int


class CheckState(Struct, frozen=True):
    sound: bool
    shards: list[ShardChecks]
    findings: list[OpenFinding]


class Uncleared(Struct, frozen=True):
    reference: str | None
    amount: int
    currency: str
    since: datetime
    age_seconds: int
    overdue: bool


async def state_of_checks(books: Books, caller: Caller) -> CheckState:
    require_every_account(caller, "the state of the checks")
    shards, findings = [], []
    for shard in books.shards:
        state, found = await _state_of(shard)
        shards.append(state)
        findings += found
    return CheckState(not any(it.faults for it in shards), shards, findings)


async def _state_of(shard: Shard) -> tuple[ShardChecks, list[OpenFinding]]:
    async with shard.reports.session() as connection:
        [(checked, head)] = await connection.fetch(SQL["cursor"])
        finished = {it["name"]: it["finished_at"] for it in await connection.fetch(SQL["patrols"])}
        rows = await connection.fetch(*queries.bind(SQL["findings"], limit=MOST_FINDINGS))
        [(faults, warnings, *_)] = await connection.fetch(SQL["counts"])
    patrols = {name: finished.get(name) for name in PATROLS}
    findings = [
        OpenFinding(
            check=row["name"],
            level=row["level"],
            detail=row["detail"],
            shard=shard.name,
            seq=row["seq"],
            account=row["account"],
            found_at=row["found_at"],
        )
        for row in rows
    ]
    return ShardChecks(shard.name, head, checked, patrols, faults, warnings), findings


async def list_open_items(
    books: Books, caller: Caller, name: str, paging: Paging
) -> Page[Uncleared]:
    require_accounts(caller, [name])
    pager = Pager(books.id, paging, str, "open items", name)
    lookup = queries.bind(clearing.SQL["account"], name=name)
    buckets = {shard: row for shard in books.shards for row in await shard.lookups.fetch(*lookup)}
    if not buckets:
        raise Refusal(Code.NOT_FOUND, f"there is no account {name}")
    is_clearing, currency, clears_within, now = next(iter(buckets.values()))
    if not is_clearing:
        raise invalid(f"{name} is not a clearing account")

    found = []
    pools = [shard.reports for shard in buckets]
    async with aclosing(clearing.open_items(pools, name, pager.place)) as items:
        async for item in items:
            age, overdue = item.age(now), item.is_overdue(clears_within, now)
            reference, seconds = item.reference or None, int(age.total_seconds())
            found.append(Uncleared(reference, item.amount, currency, item.since, seconds, overdue))
            if len(found) == pager.rows_to_fetch:
                break
    return pager.page(found, lambda item: item.reference or "")
