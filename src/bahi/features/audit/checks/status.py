"""Answers the API: the latest state of the checks, and a clearing account's open items."""

import asyncio
from contextlib import aclosing
from datetime import datetime
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from bahi.domain.access.callers import Caller, require_accounts, require_every_account
from bahi.domain.errors import Code, Fault, Refusal, invalid
from bahi.domain.money import Amount
from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.checks import clearing
from bahi.features.audit.checks.follower import SQL
from bahi.features.audit.checks.scans import CHAIN, SCHEDULED
from bahi.features.audit.findings import Finding
from bahi.features.audit.losses import lost_closes
from bahi.features.audit.pruning import pruned_items
from bahi.features.audit.seals import chain_checks
from bahi.features.audit.seals.continuity import end_of_chain, vanished_shards
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import vault_faults
from bahi.ledger import Books, Page, Pager, Paging, Shard
from bahi.storage.postgres import queries

MOST_FINDINGS = 100  # Of each shard.
_VAULT_SECONDS = 15

# Callers share one reading of each chain's end, so that a slow vault gathers no crowd of threads.
_chain_readings: dict[Journal, asyncio.Task[Finding | None]] = {}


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
    patrols: dict[str, datetime | None]  # When each scan last finished a round.
    faults: int
    warnings: int


class CheckState(Struct, frozen=True):
    sound: bool
    shards: list[ShardChecks]
    findings: list[OpenFinding]


class OpenItem(Struct, frozen=True):
    reference: Annotated[str | None, Meta(description="Null for all the postings that have none")]
    amount: Annotated[Amount, Meta(description="On the account's normal side")]
    currency: str
    since: Annotated[datetime, Meta(description="The effective time at which it was opened")]
    age_seconds: int
    overdue: Annotated[bool, Meta(description="Older than the account's `clears_within`")]


async def state_of_checks(books: Books, auditor: Auditor, caller: Caller) -> CheckState:
    """Return how far the checks have come on each shard, and what they find wrong."""
    require_every_account(caller, "the state of the checks")
    journals = (await auditor.journals())[: len(books.shards)]
    chain_ends = await asyncio.gather(*map(partial(_check_end_of_chain, auditor), journals))
    shards, findings = [], []
    for shard, chain_end in zip(books.shards, chain_ends, strict=True):
        state, found = await _state_of(shard, chain_end)
        shards.append(state)
        findings += found
    return CheckState(not any(state.faults for state in shards), shards, findings)


async def _state_of(
    shard: Shard, chain_end: Finding | None
) -> tuple[ShardChecks, list[OpenFinding]]:
    async with shard.reports.session() as connection:
        [(checked, head)] = await connection.fetch(SQL["cursor"])
        finished = {row["name"]: row["finished_at"] for row in await connection.fetch(SQL["scans"])}
        rows = await connection.fetch(*queries.bind(SQL["findings"], limit=MOST_FINDINGS))
        [counts] = await connection.fetch(SQL["counts"])
    scans = {name: finished.get(name) for name in SCHEDULED}
    faults, warnings = counts["fault"], counts["warning"]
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
    is_known = any((row["patrol"], row["level"]) == (CHAIN.name, "fault") for row in rows)
    if chain_end and not is_known:
        check, detail = chain_end.check, chain_end.detail
        fresh = OpenFinding(check, "fault", detail, shard.name, None, None, counts["now"])
        findings = [fresh, *findings][:MOST_FINDINGS]
        faults += 1
    state = ShardChecks(shard.name, head, checked, scans, faults, warnings)
    return state, findings


async def _check_end_of_chain(auditor: Auditor, journal: Journal) -> Finding | None:
    """Check the latest seal in the vault itself, since a restore also undoes stored findings."""
    unknown = Finding("seals", "the vault could not be read, so the seals are in doubt")

    async def read() -> Finding | None:
        try:
            await end_of_chain(auditor, journal)
            if journal.number == 0:
                return next(iter(await _check_whole_ledger(auditor)), None)
        except EvidenceError as error:
            return Finding("seals", str(error))
        except (OSError, Fault):
            return unknown
        finally:
            del _chain_readings[journal]
        return None

    if journal not in _chain_readings:
        _chain_readings[journal] = asyncio.create_task(read())
    done, _ = await asyncio.wait([_chain_readings[journal]], timeout=_VAULT_SECONDS)
    return done.pop().result() if done else unknown


async def _check_whole_ledger(auditor: Auditor) -> list[Finding]:
    """Find the signed closes and the whole shards that a restore has lost."""
    findings = await lost_closes.check_lost_closes(auditor)
    for chain in await vanished_shards(auditor):
        findings += (await chain_checks.check_vanished(auditor, chain))[1]
    return findings


async def list_open_items(
    books: Books, auditor: Auditor, caller: Caller, name: str, paging: Paging
) -> Page[OpenItem]:
    """Return a page of a clearing account's open items, from every shard."""
    require_accounts(caller, [name])
    pager = Pager(books.id, paging, str, "open items", name)
    lookup = queries.bind(clearing.SQL["account"], name=name)
    buckets = {shard: row for shard in books.shards for row in await shard.lookups.fetch(*lookup)}
    if not buckets:
        raise Refusal(Code.NOT_FOUND, f"there is no account {name}", account=name)
    is_clearing, currency, clears_within, now = next(iter(buckets.values()))
    if not is_clearing:
        raise invalid(f"{name} is not a clearing account", account=name)

    journals = await auditor.journals()
    with vault_faults():
        for shard in buckets:
            await pruned_items.catch_up(auditor, journals[shard.number], name)
    found = []
    pools = [shard.reports for shard in buckets]
    async with aclosing(clearing.open_items(pools, name, pager.place)) as items:
        async for item in items:
            age, overdue = item.age(now), item.is_overdue(clears_within, now)
            reference, seconds = item.reference or None, int(age.total_seconds())
            found.append(OpenItem(reference, item.amount, currency, item.since, seconds, overdue))
            if len(found) == pager.rows_to_fetch:
                break
    return pager.page(found, lambda item: item.reference or "")
