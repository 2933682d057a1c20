"""Closes a period: checks it, fences it off, drains it, checks again, and signs the balances.

Nothing is kept between the steps but the journal and the vault, and each step finds out from them
whether it is done. So the same request finishes a close that was cut short.
"""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing
from datetime import date
from functools import partial

import structlog
from msgspec import Struct

from bahi.domain.access.callers import LEDGER, Caller
from bahi.domain.access.permissions import authorise_request
from bahi.domain.commands import Request, SetPeriods, make_request
from bahi.domain.decide import Verdict
from bahi.domain.errors import Code, Refusal
from bahi.domain.journal import Periods
from bahi.domain.money import format_money
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks import jobs
from bahi.features.audit.checks.clearing import check_clearing, read_back_items
from bahi.features.audit.checks.reader import Reader
from bahi.features.audit.closes import signed_balances
from bahi.features.audit.closes.close_files import manifest_of
from bahi.features.audit.findings import Finding, faults_in
from bahi.features.audit.signing_keys import Signed
from bahi.ledger import (
    MAX_PAGE_ROWS,
    Books,
    Paging,
    closes,
    periods,
    submit_one,
    try_one,
)
from bahi.ledger.access import proposals
from bahi.ledger.closes import Close
from bahi.ledger.read import reports
from bahi.ledger.read.statements import Period
from bahi.storage.locks import ServerLock

_FAULTS_NAMED = 5
_WARNINGS_SIGNED = 100
_LEVELS = ("fault", "warning", "note")

# A close may outlast its caller's patience. The next attempt then waits, and finds it done.
_ONE_AT_A_TIME = ServerLock("closing")

log = structlog.get_logger()


# For each feature, a function that lists its unfinished work up to a day, as warnings to sign.
LooseEnds = Mapping[str, Callable[[Books, date], Awaitable[list[str]]]]


class Closed(Struct, frozen=True):
    """The outcome of a close."""

    periods: Periods
    replayed: bool
    signed: Signed


async def checklist(
    books: Books, auditor: Auditor, caller: Caller, day: date, loose_ends: LooseEnds
) -> list[Finding]:
    """Return what a close would find now. A fault would refuse it, and a warning would not."""
    authorise_request(caller, SetPeriods("close", day))
    await periods.check_over(books, day)
    await jobs.check_every_seal(auditor)
    findings = [
        finding for finding in await jobs.check_now(books, auditor) if finding.check != "clearing"
    ]
    findings += await _imbalances(books, day)
    findings += await _overdue(auditor)
    findings += await _undecided(books)
    for name, find in loose_ends.items():
        findings += [Finding(name, detail, level="warning") for detail in await find(books, day)]
    return sorted(findings, key=lambda finding: _LEVELS.index(finding.level))


async def close_period(
    books: Books,
    auditor: Auditor,
    caller: Caller,
    day: date,
    key: str | None,
    loose_ends: LooseEnds,
) -> Closed:
    """Close the books through a day, or finish or replay an earlier attempt to do so."""
    request = make_request(SetPeriods("close", day), caller, key)
    _outcome(await try_one(books, request))
    async with _ONE_AT_A_TIME:
        closed = await _signed_before(books, auditor, request, day)
        closed = closed or await _close(books, auditor, request, day, loose_ends)
        manifest, digest = manifest_of(closed.signed), closed.signed.digest
        close = Close(manifest.id, manifest.through, manifest.closed_at, manifest.closed_by, digest)
        await closes.journal(books, close)
    return closed


async def _signed_before(
    books: Books, auditor: Auditor, request: Request, day: date
) -> Closed | None:
    closure_now = partial(closes.closure_of, books.shards[0].history, day, request.key)
    closure = await closure_now()
    if not closure or not (signed := await signed_balances.find_signed(books, auditor, closure)):
        return None
    confirmed = _outcome(await submit_one(books, request))
    # If the day was reopened just now, that has closed it anew.
    return Closed(*confirmed, signed) if await closure_now() == closure else None


async def _close(
    books: Books, auditor: Auditor, request: Request, day: date, loose_ends: LooseEnds
) -> Closed:
    # Check all that can be checked before the fence, whose refusals are final for their keys.
    signer = await signed_balances.find_signer(auditor)
    try:
        warnings = _require_sound(await checklist(books, auditor, request.caller, day, loose_ends))
        await periods.note_day_end(books, day)
        fenced = _outcome(await submit_one(books, request))
        closure = await closes.closure_of(books.shards[0].history, day, request.key)
        if closure is None:
            raise closes.reopened(day)
        await signed_balances.require_not_lost(auditor, closure)
        await periods.drain(books)
        _require_sound(await jobs.check_now(books, auditor))
        signed = await signed_balances.sign(books, auditor, signer, closure, warnings)
    except Refusal as refusal:
        if refusal.code is Code.CHECKS_FAILED:
            await _lift_fence(books, auditor, day)
        raise
    return Closed(*fenced, signed)


async def _overdue(auditor: Auditor) -> list[Finding]:
    """Find overdue clearing items afresh, since one falls overdue without any new record."""
    readers = [Reader(auditor, journal) for journal in await auditor.journals()]
    found = []
    for reader in readers:  # On every shard first, since a shared account has items on each.
        await read_back_items(reader)
    for reader in readers:
        found += await check_clearing(reader, 0, (await reader.bounds()).last_account)
    return [placed.finding for placed in found if placed.finding.level == "warning"]


async def _undecided(books: Books) -> list[Finding]:
    pending = await proposals.list_proposals(books, LEDGER, "pending", None, Paging(MAX_PAGE_ROWS))
    problem = "is undecided, and can post nothing in a closed period"
    return [
        Finding("proposals", f"{state.proposal.id} {problem}", level="warning")
        for state in pending.data
    ]


async def _imbalances(books: Books, day: date) -> list[Finding]:
    query = reports.TrialQuery(Period(end=periods.end_of(day, books.zone)), None, depth=1)
    async with aclosing(reports.stream_trial_balance(books, LEDGER, query)) as chunks:
        totals = [row async for rows in chunks for row in rows if not row.prefix]
    gaps = [
        format_money(row.closing, row.currency, books.currencies) for row in totals if row.closing
    ]
    return [Finding("trial balance", f"as of {day} it is out by {gap}") for gap in gaps]


def _require_sound(findings: list[Finding]) -> list[str]:
    """Refuse the close if there is a fault, and otherwise return the warnings to sign."""
    if faults := faults_in(findings):
        checks = ", ".join(dict.fromkeys(fault.check for fault in faults))
        details = "; ".join(fault.detail for fault in faults[:_FAULTS_NAMED])
        raise Refusal(Code.CHECKS_FAILED, f"the books fail these checks: {checks}. {details}")
    warnings = [
        f"{finding.check}: {finding.detail}" for finding in findings if finding.level == "warning"
    ]
    if (more := len(warnings) - _WARNINGS_SIGNED) > 0:
        warnings[_WARNINGS_SIGNED:] = [f"and {more} more"]
    return warnings


async def _lift_fence(books: Books, auditor: Auditor, day: date) -> None:
    """Take back this close's own fence, if it got as far as that. What is signed stays closed."""
    closure = await closes.closure_of(books.shards[0].history, day)
    if closure and not await signed_balances.find_signed(books, auditor, closure):
        try:
            await closes.take_back(books, closure)
        except Refusal as refusal:  # It must not hide why the close failed.
            log.warning("close_not_taken_back", day=day, cause=refusal.detail)


def _outcome(verdict: Verdict) -> tuple[Periods, bool]:
    if isinstance(verdict.result, Refusal):
        raise verdict.result
    assert isinstance(verdict.result, Periods)
    return verdict.result, verdict.replayed
