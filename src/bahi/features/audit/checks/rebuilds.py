"""Restoring from the journal what is derived from it. The journal itself is never touched."""

import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from msgspec import Struct

from bahi.domain.access.callers import Caller
from bahi.domain.commands import Announce, Request, Submission
from bahi.domain.decide import Decision, Rejection
from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.journal import Notice
from bahi.domain.text import parse_document
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks import accounts, follower, records, shards
from bahi.features.audit.checks.jobs import quarantine
from bahi.features.audit.checks.reader import Reader, View
from bahi.features.audit.checks.scans import ACCOUNTS, Patrol
from bahi.features.audit.checks.verification import verify
from bahi.features.audit.findings import Finding, Progress
from bahi.ledger import Books, submit
from bahi.ledger.read import anchors
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

_OF_THE_JOURNAL = ("journal", "sums", "agreement")
_RESTORATIONS = {
    ("head", "head"): shards.SQL["true_head"] + shards.SQL["restore_head"],
    ("records", "keys"): SQL["restore_claims"],
    ("records", "links"): SQL["restore_claims"],
    ("records", "holds"): records.TRUE_HOLDS + records.SEQUELS["restore_holds"],
    ("records", "refunds"): records.TRUE_REFUNDS + records.SEQUELS["restore_refunds"],
    ("accounts", "terms"): accounts.SQL["true_terms"] + accounts.SQL["restore_terms"],
    ("accounts", "listings"): accounts.SQL["stray_listings"] + accounts.SQL["restore_listings"],
}


class Rebuilt(Struct, frozen=True):
    refused_for: list[Finding] = []  # If there are any, nothing was changed.
    mended: list[Finding] = []
    remaining: list[Finding] = []
    released: list[str] = []  # From quarantine.


async def rebuild(
    books: Books, auditor: Auditor, caller: Caller, of_seals: Sequence[Finding], progress: Progress
) -> Rebuilt:
    if broken := [it for it in of_seals if it.level == "fault"]:
        return Rebuilt(refused_for=broken)
    places: dict[tuple[Reader, Patrol, int], list[Finding]] = {}
    async for reader, patrol, (place, finding, _) in verify(auditor, progress):
        if finding.level == "fault":
            places.setdefault((reader, patrol, place), []).append(finding)
    faults = list(dict.fromkeys(it for found in places.values() for it in found))
    if broken := [it for it in faults if it.check in _OF_THE_JOURNAL]:
        return Rebuilt(refused_for=broken)

    # First, so that not even a rebuild that is cut short is missing from the log.
    _check(await submit(books, _notice(caller, "books.rebuilt", {"faults": len(faults)})))
    # Accounts last, since their lists of open holds are mended by the holds' states.
    for reader, patrol, place in sorted(places, key=lambda it: it[1] is ACCOUNTS):
        await _mend(books, caller, reader, patrol, place, places[reader, patrol, place])
    remaining = [
        placed.finding
        for reader, patrol, place in places
        for placed in await follower.look_at(reader, patrol, place, place)
        if placed.finding.level == "fault"
    ]
    left = {(it.check, it.shard, it.seq, it.account) for it in remaining}
    mended = [it for it in faults if (it.check, it.shard, it.seq, it.account) not in left]
    return Rebuilt([], mended, remaining, await _lift_quarantines(books, auditor))


async def _mend(
    books: Books, caller: Caller, reader: Reader, patrol: Patrol, place: int, found: list[Finding]
) -> None:
    checks = {finding.check for finding in found}
    for check in checks:
        if restoration := _RESTORATIONS.get((patrol.name, check)):
            async with _taking_a_turn(reader) as view:
                await view.fetch(restoration, low=place, high=place)
    if checks & {"terms", "tallies"}:
        async with _taking_a_turn(reader) as view:
            periods = await accounts.running_periods(view, reader.auditor.zone)
            restoration = accounts.SQL["true_tallies"] + accounts.SQL["restore_tallies"]
            await view.fetch(restoration, low=place, high=place, **periods)
    if checks & {"counters", "running"}:
        await _restore_counters(books, caller, reader, place, found[0].account)
    if "anchors" in checks:
        await _restore_anchors(reader, place)


async def _restore_counters(
    books: Books, caller: Caller, reader: Reader, id: int, name: str | None
) -> None:
    count = await accounts.count_ahead(reader, id, id)  # So that writers wait only for the rest.
    async with _taking_a_turn(reader) as view:
        await count.finish(view, view.head, "compared", "restore")
    await follower.recount(reader, id)
    # Straight to its shard, since this may be a bucket of an account that lives on another.
    data: dict[str, object] = {"account": name, "through": view.head}
    notice = Submission(_notice(caller, "account.rebuilt", data, name).requests, shards=None)
    _check(await books.shards[reader.journal.number].inbox.put(notice))


async def _restore_anchors(reader: Reader, id: int) -> None:
    """No writer reads them, so only their follower has to wait."""
    async with reader.journal.rows.session() as connection, connection.transaction():
        through = await connection.fetchval(SQL["take_anchors"])
        await connection.execute(*queries.bind(SQL["drop_anchors"], id=id))
        await anchors.extend(connection, id, through)


async def _lift_quarantines(books: Books, auditor: Auditor) -> list[str]:
    released = []
    for journal in await auditor.journals():
        for id, name in await journal.rows.fetch(SQL["quarantined"]):
            if not await follower.look_at(Reader(auditor, journal), ACCOUNTS, id, id):
                lifting = quarantine(name, False, secrets.token_hex(16))
                _check(await submit(books, Submission((lifting,))))
                released.append(name)
    return released


@asynccontextmanager
async def _taking_a_turn(reader: Reader) -> AsyncIterator[View]:
    async with reader.journal.rows.session() as connection:
        await connection.execute(SQL["take_turn"])
        yield await reader.view_on(connection)
        await connection.execute("COMMIT")


def _notice(
    caller: Caller, event: str, data: dict[str, object], account: str | None = None
) -> Submission:
    notice = Notice(event, parse_document(data, event), account)
    return Submission((Request(Announce(notice), caller),))


def _check(decision: Decision) -> None:
    assert not isinstance(decision, Rejection)
    if isinstance(refusal := decision[0].result, Refusal):
        raise Fault(Code.UNAVAILABLE, f"{refusal.detail}; run the rebuild again")
