"""Closes a period: checks it, fences it off, drains it, checks again, and signs the balances.

Each step finds out from the journal and the vault whether it is done, and each long one keeps its
position. So the same request finishes a close that was cut short, from where it stopped.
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
from bahi.features.audit.checks import catching_up
from bahi.features.audit.checks.clearing import check_clearing, read_back_items
from bahi.features.audit.checks.reader import Reader
from bahi.features.audit.checks.shards import check_currencies
from bahi.features.audit.closes import signed_balances, signing
from bahi.features.audit.closes.bookmarks import Bookmark, bookmark_of
from bahi.features.audit.closes.close_files import manifest_of
from bahi.features.audit.closes.drafts import Draft
from bahi.features.audit.findings import Finding, faults_in
from bahi.features.audit.signing_keys import Signed
from bahi.features.audit.vault_access import in_thread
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
from bahi.workflow import long_requests
from bahi.workflow.long_requests import InProgress, Run, Waiting

_FAULTS_NAMED = 5
_WARNINGS_SIGNED = 100
_LEVELS = ("fault", "warning", "note")

# The closes of different days take turns, so that none takes back a fence that another stands on.
_ONE_AT_A_TIME = ServerLock("closing")

log = structlog.get_logger()


# For each feature, a function that lists its unfinished work up to a day, as warnings to sign.
LooseEnds = Mapping[str, Callable[[Books, date], Awaitable[list[str]]]]


class Closed(Struct, frozen=True):
    """The outcome of a close."""

    periods: Periods
    key: str | None  # Of the request that it answers.
    replayed: bool
    signed: Signed


async def checklist(
    books: Books,
    auditor: Auditor,
    caller: Caller,
    day: date,
    loose_ends: LooseEnds,
    waiting: Waiting,
) -> list[Finding] | InProgress:
    """Return what a close would find now. A fault would refuse it, and a warning would not."""
    authorise_request(caller, SetPeriods("close", day))
    await periods.check_over(books, day)

    async def work(run: Run) -> list[Finding]:
        async with bookmark_of(run, auditor.data) as bookmark:
            return await _check(books, auditor, day, loose_ends, run, bookmark)

    return await long_requests.answer(books, f"checklist:{day}", work, list[Finding], waiting)


async def close_period(
    books: Books,
    auditor: Auditor,
    caller: Caller,
    day: date,
    key: str | None,
    loose_ends: LooseEnds,
    waiting: Waiting,
) -> Closed | InProgress:
    """Close the books through a day, or join, finish or replay an earlier attempt to do so."""
    request = make_request(SetPeriods("close", day), caller, key)
    _outcome(await try_one(books, request))

    async def work(run: Run) -> Closed:
        async with _ONE_AT_A_TIME, bookmark_of(run, auditor.data) as bookmark:
            closed = await _signed_before(books, auditor, request, day)
            return closed or await _close(books, auditor, request, day, loose_ends, run, bookmark)

    while not (closed := await _signed_before(books, auditor, request, day)):
        outcome = await long_requests.answer(books, f"close:{day}", work, Closed, waiting)
        if isinstance(outcome, InProgress) or outcome.key == key:
            return outcome
        waiting = Waiting(waiting.seconds)  # That was another request's, and this has its own key.
    return closed


async def _check(
    books: Books, auditor: Auditor, day: date, loose_ends: LooseEnds, run: Run, bookmark: Bookmark
) -> list[Finding]:
    passed = await in_thread(bookmark.read)
    await catching_up.check_every_seal(auditor, passed, bookmark.write, run.begin("checking seals"))
    known = await catching_up.check_now(books, auditor, run.begin("checking new records"))
    findings = [finding for finding in known if finding.check not in ("clearing", "currencies")]
    run.begin("looking for loose ends")
    findings += await _imbalances(books, day)
    findings += await _unbalanced_counters(auditor)
    findings += await _overdue(auditor)
    findings += await _undecided(books)
    for name, find in loose_ends.items():
        findings += [Finding(name, detail, level="warning") for detail in await find(books, day)]
    return sorted(findings, key=lambda finding: _LEVELS.index(finding.level))


async def _signed_before(
    books: Books, auditor: Auditor, request: Request, day: date
) -> Closed | None:
    closure_now = partial(closes.closure_of, books.shards[0].history, day, request.key)
    closure = await closure_now()
    if not closure or not (signed := await signed_balances.find_signed(books, auditor, closure)):
        return None
    closed, replayed = _outcome(await submit_one(books, request))
    if await closure_now() != closure:  # The day was reopened just now, so that has closed it anew.
        return None
    await _journal(books, signed)
    return Closed(closed, request.key, replayed, signed)


async def _close(
    books: Books,
    auditor: Auditor,
    request: Request,
    day: date,
    loose_ends: LooseEnds,
    run: Run,
    bookmark: Bookmark,
) -> Closed:
    # Check all that can be checked before the fence, whose refusals are final for their keys.
    signer = await signing.find_signer(auditor)
    await periods.check_over(books, day)
    try:
        warnings = _require_sound(await _check(books, auditor, day, loose_ends, run, bookmark))
        await periods.note_day_end(books, day)
        closed, replayed = _outcome(await submit_one(books, request))
        closure = await closes.closure_of(books.shards[0].history, day, request.key)
        if closure is None:
            raise closes.reopened(day)
        await signed_balances.require_not_lost(auditor, closure)
        await periods.drain(books)
        progress = run.begin("checking the last records")
        _require_sound(await catching_up.check_now(books, auditor, progress))
        signed = await signing.sign(books, auditor, signer, closure, warnings, run)
    except Refusal as refusal:
        if refusal.code is Code.CHECKS_FAILED:
            await _lift_fence(books, auditor, day)
        raise
    await _journal(books, signed)
    return Closed(closed, request.key, replayed, signed)


async def _journal(books: Books, signed: Signed) -> None:
    manifest = manifest_of(signed)
    close = Close(
        manifest.id, manifest.through, manifest.closed_at, manifest.closed_by, signed.digest
    )
    await closes.journal(books, close)


async def _unbalanced_counters(auditor: Auditor) -> list[Finding]:
    """Add up the accounts' own counters, which a close's balances begin from."""
    found = []
    for journal in await auditor.journals():
        found += await check_currencies(Reader(auditor, journal))
    return [placed.finding for placed in found]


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
        await in_thread(Draft(auditor.data, closure.id).remove)
        try:
            await closes.take_back(books, closure)
        except Refusal as refusal:  # It must not hide why the close failed.
            log.warning("close_not_taken_back", day=day, cause=refusal.detail)


def _outcome(verdict: Verdict) -> tuple[Periods, bool]:
    if isinstance(verdict.result, Refusal):
        raise verdict.result
    assert isinstance(verdict.result, Periods)
    return verdict.result, verdict.replayed
