"""Routing a submission to the shards that must decide it, with the outcome of a single shard."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from bahi.domain.access.permissions import authorise_request
from bahi.domain.commands import Submission
from bahi.domain.decide import Decision, Rejection, Verdict, must_wait
from bahi.domain.errors import Code, Fault, Refusal, quoted
from bahi.domain.sharding.messages import Routing
from bahi.ledger.books import Books
from bahi.ledger.sharding import homes, key_ownership, placement, sagas, singles, waves
from bahi.ledger.sharding.homes import Job
from bahi.ledger.sharding.patience import Patience
from bahi.ledger.write.inbox import is_bulk


async def submit(books: Books, submission: Submission) -> Decision:
    """Have each request decided at its home, and return the verdicts in order."""
    is_single = len(submission.requests) == 1 and not submission.atomic
    if is_single and (verdict := await singles.submit(books, submission.requests[0])):
        return [verdict]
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
        await waves.run(books, planned, verdicts)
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


async def _all_or_none(books: Books, submission: Submission) -> Decision:
    home = await one_home(books, submission)
    if isinstance(home, Rejection):
        return home
    await _check_room(books, submission, {home})
    keys = [request.key for request in submission.requests]
    patience = Patience()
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
        routed = Submission(requests, True, len(books.shards))
        decision = await shard.clock.observe(shard.inbox.put(routed))
        if not isinstance(decision, Rejection):
            return await sagas.finish(books, shard, decision)
        if not must_wait(decision.refusal):
            return decision
        await patience.wait(decision.refusal)
