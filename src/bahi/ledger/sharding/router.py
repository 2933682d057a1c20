"""Routing a submission to the shards that must decide it, with the outcome of a single shard."""

import asyncio
import random
import time
from collections.abc import Sequence

from msgspec.structs import replace

from bahi.domain.access.permissions import authorise_request
from bahi.domain.commands import Announce, Submission
from bahi.domain.decide import Decision, Rejection, Verdict, must_wait
from bahi.domain.errors import Code, Fault, Refusal, quoted
from bahi.domain.journal import Entry
from bahi.domain.sharding.messages import KeyOwnership, Routing
from bahi.ledger.books import Books
from bahi.ledger.sharding import homes, key_ownership, placement, sagas
from bahi.ledger.sharding.homes import Job
from bahi.ledger.write.inbox import is_bulk

_PATIENCE_SECONDS = 10  # Longer than a dead request's reserve can be in the way.
_WAVE_JOBS = 250  # For one home. A wave is not sliced, so single posts wait for it.


class _Patience:
    """How long a request waits for others that have its key or its accounts."""

    def __init__(self) -> None:
        self.has_waited = False
        self._deadline = time.monotonic() + _PATIENCE_SECONDS
        self._longest = 0.002

    async def wait(self, cause: object) -> None:
        if time.monotonic() > self._deadline:
            busy = "its accounts on other shards kept changing; nothing happened"
            raise Fault(Code.UNAVAILABLE, cause.detail if isinstance(cause, Refusal) else busy)
        self.has_waited = True
        await asyncio.sleep(random.uniform(0, self._longest))
        self._longest = min(2 * self._longest, 0.2)


async def submit(books: Books, submission: Submission) -> Decision:
    """Have each request decided at its home, and return the verdicts in order."""
    refusals = await placement.place_accounts(books, submission.requests)
    if submission.atomic:
        if refusals:
            return Rejection(*min(refusals.items()))
        return await _all_or_none(books, submission)

    verdicts = {index: Verdict(refusal) for index, refusal in refusals.items()}
    requests = {n: request for n, request in enumerate(submission.requests) if n not in refusals}
    planned = await homes.plan(books, requests)
    await _check_room(books, submission, {number for job in planned for number in job.shards})
    try:
        await _in_waves(books, planned, verdicts)
    except Fault as fault:
        if len(verdicts) == len(refusals):
            raise
        detail = "the write failed after some items; send the same keys again"
        raise Fault(Code.OUTCOME_UNKNOWN, detail) from fault
    return [verdicts[index] for index in range(len(verdicts))]


async def _check_room(books: Books, submission: Submission, shards: set[int]) -> None:
    """Check the queues of only the shards involved, so that a stuck shard sheds no other's work."""
    keys = [request.key for request in submission.requests if request.key is not None]
    if len(shards) < len(books.shards):
        shards = shards.union(key_ownership.homes_of(books, key)[-1] for key in keys)
    for number in shards:
        await books.shards[number].inbox.check_room(for_bulk=is_bulk(submission))


async def one_home(books: Books, submission: Submission) -> int | Rejection:
    """Return the shard that has every account of an atomic batch, or else a rejection."""
    requests = dict(enumerate(submission.requests))
    for index, request in requests.items():  # Or `spans_shards` would tell which accounts exist.
        try:
            authorise_request(request.caller, request.command)
        except Refusal as refusal:
            return Rejection(index, refusal)
    planned = await homes.plan(books, requests)
    if isinstance(_one_home(books, planned), Rejection):
        found = await asyncio.gather(
            *(sagas.find_shared(books, job) for job in planned if job.remote_accounts)
        )
        planned = await homes.plan(books, requests) if any(found) else planned
    return _one_home(books, planned)


def _one_home(books: Books, planned: Sequence[Job]) -> int | Rejection:
    tied = [job for job in planned if job.is_tied] or planned[:1]
    home = tied[0].home if tied else 0
    for job in tied:
        if others := job.shards - {home}:
            names = f"{books.shards[home].name} and {books.shards[min(others)].name}"
            detail = (
                f"an atomic batch must stay on one shard, and this one needs {names}: give its "
                f"accounts one owner, or send its items one by one"
            )
            return Rejection(job.index, Refusal(Code.SPANS_SHARDS, detail))
    return home


async def _in_waves(books: Books, waiting: list[Job], verdicts: dict[int, Verdict]) -> None:
    patience, most = _Patience(), _WAVE_JOBS
    while waiting:
        wave = homes.first_wave(waiting, most)
        undecided = await _run_wave(books, wave, verdicts, confirm=patience.has_waited)
        if decided := len(wave) - len(undecided):
            patience = _Patience()
        else:
            await patience.wait(next(iter(undecided.values())))
        # What was reserved for the jobs that must wait was wasted, so try fewer next time.
        most = min(2 * (decided + 1 if undecided else most), _WAVE_JOBS)
        waiting = [job for job in wave if job.index in undecided] + waiting[len(wave) :]
        _check_delivered([verdicts[job.index] for job in wave if job.index in verdicts], waiting)


def _check_delivered(verdicts: list[Verdict], waiting: list[Job]) -> None:
    """Fail rather than judge an item before an earlier one has reached its accounts."""
    entries = [verdict.result for verdict in verdicts if isinstance(verdict.result, Entry)]
    behind = {name for entry in entries if entry.in_transit for name in entry.accounts}
    if behind and any(behind.intersection(job.places) for job in waiting):
        raise Fault(Code.UNAVAILABLE, "an earlier item is in transit")


async def _run_wave(
    books: Books, wave: Sequence[Job], verdicts: dict[int, Verdict], *, confirm: bool
) -> dict[int, object]:
    """Note the verdicts that it reaches, and return why each other job must wait."""
    wanted = {job.request.key: job.home for job in wave if job.request.key is not None}
    notices = {job.request.key for job in wave if isinstance(job.request.command, Announce)}
    held = await key_ownership.claim(books, wanted, confirm=confirm, lasting=notices)
    groups: dict[int, list[tuple[Job, int | None]]] = {}
    for job in wave:
        key = held.get(job.request.key or "") or KeyOwnership(job.home)
        passes = key.passes if key.shard == job.home and not key.is_used else None
        groups.setdefault(key.shard if key.is_used else job.home, []).append((job, passes))

    undecided: dict[int, object] = {}

    async def run(home: int) -> None:
        group, passes = zip(*groups[home], strict=True)
        reached = await sagas.carry_out(books, books.shards[home], group, passes)
        for job, verdict in zip(group, reached, strict=True):
            if must_wait(verdict.result):
                undecided[job.index] = verdict.result
            else:
                verdicts[job.index] = verdict

    if len(groups) == 1:
        await run(*groups)
        return undecided
    # All must end before any fault is told, or it could not say whether something happened.
    ended = await asyncio.gather(*map(run, groups), return_exceptions=True)
    errors = [error for error in ended if error]
    for error in errors:
        if not isinstance(error, Fault) or error.code is Code.OUTCOME_UNKNOWN:
            raise error
    if errors:
        raise errors[0]
    return undecided


async def _all_or_none(books: Books, submission: Submission) -> Decision:
    home = await one_home(books, submission)
    if isinstance(home, Rejection):
        return home
    await _check_room(books, submission, {home})
    keys = [request.key for request in submission.requests]
    patience = _Patience()
    while True:
        wanted = {key: home for key in keys if key is not None}
        held = await key_ownership.claim(books, wanted, confirm=patience.has_waited)
        elsewhere = [key for key, owner in held.items() if owner.is_used and owner.shard != home]
        if elsewhere and len({owner.shard for owner in held.values()}) > 1:
            detail = f"{quoted(elsewhere[0])} is already used, and not with the rest of this batch"
            return Rejection(keys.index(elsewhere[0]), Refusal(Code.IDEMPOTENCY_CONFLICT, detail))

        shard = books.shards[held[elsewhere[0]].shard if elsewhere else home]
        passes = {key: owner.passes for key, owner in held.items() if owner.shard == home}
        requests = tuple(
            replace(request, routing=Routing(passes.get(request.key or "")))
            for request in submission.requests
        )
        decision = await shard.inbox.put(Submission(requests, True, len(books.shards)))
        if not isinstance(decision, Rejection):
            return await sagas.finish(books, shard, decision)
        if not must_wait(decision.refusal):
            return decision
        await patience.wait(decision.refusal)
