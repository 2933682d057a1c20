"""Rebuilds from the journal what is derived from it. The journal itself is never changed."""

import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from operator import attrgetter

from msgspec import Struct

from bahi.domain.access.callers import Caller
from bahi.domain.commands import Announce, Request, Submission
from bahi.domain.decide import Rejection, Verdict
from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.journal import Notice
from bahi.domain.text import parse_document
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks import accounts, follower, records, shards
from bahi.features.audit.checks.jobs import quarantine
from bahi.features.audit.checks.reader import Reader, View
from bahi.features.audit.checks.scans import ACCOUNTS, Scan
from bahi.features.audit.checks.verification import verify
from bahi.features.audit.findings import Finding, Progress, faults_in
from bahi.ledger import Books, submit_one
from bahi.ledger.read import anchors
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

_JOURNAL_CHECKS = ("journal", "sums", "agreement")
_RESTORATIONS = {
    ("head", "head"): shards.SQL["true_head"] + shards.SQL["restore_head"],
    ("records", "keys"): SQL["restore_claims"],
    ("records", "links"): SQL["restore_claims"],
    ("records", "holds"): records.TRUE_HOLDS + records.FOLLOW_UPS["restore_holds"],
    ("records", "refunds"): records.TRUE_REFUNDS + records.FOLLOW_UPS["restore_refunds"],
    ("accounts", "terms"): accounts.SQL["true_terms"] + accounts.SQL["restore_terms"],
    ("accounts", "listings"): accounts.SQL["stray_listings"] + accounts.SQL["restore_listings"],
}


class Rebuilt(Struct, frozen=True):
    """The outcome of a rebuild."""

    refused_for: list[Finding] = []  # If there are any, nothing was changed.
    mended: list[Finding] = []
    remaining: list[Finding] = []
    released: list[str] = []  # From quarantine.


async def rebuild(
    books: Books, auditor: Auditor, caller: Caller, of_seals: Sequence[Finding], progress: Progress
) -> Rebuilt:
    """Mend each fault in derived tables. Change nothing if the journal or a seal is at fault."""
    if broken := faults_in(of_seals):
        return Rebuilt(refused_for=broken)
    places: dict[tuple[Reader, Scan, int], list[Finding]] = {}
    async for reader, scan, (place, finding, _) in verify(auditor, progress):
        if finding.level == "fault":
            places.setdefault((reader, scan, place), []).append(finding)
    faults = list(dict.fromkeys(fault for found in places.values() for fault in found))
    if broken := [fault for fault in faults if fault.check in _JOURNAL_CHECKS]:
        return Rebuilt(refused_for=broken)

    # First, so that not even a rebuild that is cut short is missing from the log.
    _check(await submit_one(books, _notice(caller, "books.rebuilt", {"faults": len(faults)})))
    # Accounts last, since their lists of open holds are mended by the holds' states.
    for reader, scan, place in sorted(places, key=lambda key: key[1] is ACCOUNTS):
        await _mend(books, caller, reader, scan, place, places[reader, scan, place])
    remaining = [
        placed.finding
        for reader, scan, place in places
        for placed in await follower.check_and_store(reader, scan, place, place)
        if placed.finding.level == "fault"
    ]
    identity = attrgetter("check", "shard", "seq", "account")
    left = set(map(identity, remaining))
    mended = [fault for fault in faults if identity(fault) not in left]
    return Rebuilt([], mended, remaining, await _lift_quarantines(books, auditor))


async def _mend(
    books: Books, caller: Caller, reader: Reader, scan: Scan, place: int, found: list[Finding]
) -> None:
    checks = {finding.check for finding in found}
    for check in checks:
        if restoration := _RESTORATIONS.get((scan.name, check)):
            async with _locking_head(reader) as view:
                await view.fetch(restoration, low=place, high=place)
    if checks & {"terms", "tallies"}:
        async with _locking_head(reader) as view:
            periods = await accounts.running_periods(view, reader.auditor.zone)
            restoration = accounts.SQL["true_tallies"] + accounts.SQL["restore_tallies"]
            await view.fetch(restoration, low=place, high=place, **periods)
    if checks & {"counters", "running"}:
        await _restore_counters(books, caller, reader, place, found[0].account)
    if "anchors" in checks:
        await _restore_anchors(reader, place)
    if "totals" in checks:
        await reader.journal.rows.fetch(SQL["retire_totals"])


async def _restore_counters(
    books: Books, caller: Caller, reader: Reader, id: int, name: str | None
) -> None:
    count = await accounts.count_ahead(reader, id, id)  # So that writers wait only for the rest.
    async with _locking_head(reader) as view:
        await count.finish(view, view.head, "compared", "restore")
    await follower.recount(reader, id)
    # Straight to its shard, since this may be a bucket of an account that lives on another.
    data: dict[str, object] = {"account": name, "through": view.head}
    notice = Submission((_notice(caller, "account.rebuilt", data, name),), shards=None)
    decision = await books.shards[reader.journal.number].inbox.put(notice)
    assert not isinstance(decision, Rejection)
    _check(decision[0])


async def _restore_anchors(reader: Reader, id: int) -> None:
    """Rebuild an account's anchors. No writer reads them, so only their follower waits."""
    async with reader.journal.rows.session() as connection, connection.transaction():
        through = await connection.fetchval(SQL["take_anchors"])
        await connection.execute(*queries.bind(SQL["drop_anchors"], id=id))
        await anchors.extend(connection, id, through)


async def _lift_quarantines(books: Books, auditor: Auditor) -> list[str]:
    released = []
    for journal in await auditor.journals():
        for id, name in await journal.rows.fetch(SQL["quarantined"]):
            if not await follower.check_and_store(Reader(auditor, journal), ACCOUNTS, id, id):
                lifting = quarantine(name, False, secrets.token_hex(16))
                _check(await submit_one(books, lifting))
                released.append(name)
    return released


@asynccontextmanager
async def _locking_head(reader: Reader) -> AsyncIterator[View]:
    """Open a transaction that locks the head, so that the shard's writers wait for it."""
    async with reader.journal.rows.session() as connection:
        await connection.execute(SQL["lock_head"])
        yield await reader.view_on(connection)
        await connection.execute("COMMIT")


def _notice(
    caller: Caller, event: str, data: dict[str, object], account: str | None = None
) -> Request:
    notice = Notice(event, parse_document(data, event), account)
    return Request(Announce(notice), caller)


def _check(verdict: Verdict) -> None:
    if isinstance(refusal := verdict.result, Refusal):
        raise Fault(Code.UNAVAILABLE, f"{refusal.detail}; run the rebuild again")
