"""Deciding requests at their home, when some of their accounts may be on other shards.

1. Read those accounts, and rehearse at home, to learn what the other shards must reserve.
2. Reserve it there. From then on, they cannot refuse their parts. Where the entry depends on an
   account's version or balance, `watches.py` keeps that account's holds still too.
3. Decide at home. That one commit is the outcome.
4. Deliver the parts, or release the reserves. If the request dies, the relay does it.
"""

import asyncio
import secrets
from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from bahi.domain.accounts import Account
from bahi.domain.commands import Request, Submission, Void, movement_of
from bahi.domain.decide import Rejection, Verdict, must_wait
from bahi.domain.errors import Code, Fault, LedgerError
from bahi.domain.journal import Entry, LedgerWide, Stamp
from bahi.domain.sharding.messages import Release, RemoteAccount, Reserve, Routing, Saga
from bahi.ledger.books import Books
from bahi.ledger.read import records
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import messenger, parts, relay, watches
from bahi.ledger.sharding.homes import Job
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__, "peers")


async def carry_out(
    books: Books, home: Shard, jobs: Sequence[Job], passes: Sequence[int | None]
) -> list[Verdict]:
    """Decide jobs at their home, and return their verdicts once the other shards are up to date.

    `passes` says how often each job's key has changed owner, or is None if the job can only replay.
    """
    away: dict[int, Fault] = {}
    routings = [Routing(count) for count in passes]
    spanning = [n for n, job in enumerate(jobs) if passes[n] is not None and _needs_remote(job)]
    seen = await asyncio.gather(*(_read_remote(books, jobs[n]) for n in spanning))
    first_use = {name: n for n, job in reversed(list(enumerate(jobs))) for name in job.places}
    for n, remote in zip(spanning, seen, strict=True):
        if isinstance(remote, Fault):
            away[n] = remote
        if isinstance(remote, dict):
            is_behind = any(first_use[name] < n for name in remote)
            routings[n] = Routing(passes[n], secrets.token_hex(12), remote, is_behind)
        else:
            routings[n] = Routing(None)  # Its home may still have an answer to repeat.
    requests = [_routed(job.request, route) for job, route in zip(jobs, routings, strict=True)]

    placed: list[watches.Watch] = []
    try:
        sagas = await _reserve(books, home, requests, placed) if spanning else {}
        for n, saga in sagas.items():
            requests[n] = _routed(requests[n], replace(routings[n], reserved=saga))
        verdicts = await _decide(books, home, requests, sagas)
        if 0 in away and must_wait(verdicts[0].result):
            raise away[0]
        return await finish(books, home, verdicts)
    finally:
        await watches.lift(placed)


async def finish(books: Books, home: Shard, verdicts: list[Verdict]) -> list[Verdict]:
    """Bring the other shards up to date with these verdicts, before any is answered."""
    results = [verdict.result for verdict in verdicts]
    shared = [
        result.terms.name
        for result in results
        if isinstance(result, Account) and result.terms.shared
    ]
    if shared or any(isinstance(result, LedgerWide) for result in results):
        try:
            await share(books, home, shared)
        except Fault as fault:
            detail = "the change is made, but has not reached every shard; send it again"
            raise Fault(Code.OUTCOME_UNKNOWN, detail) from fault

    spanning = {
        n: result for n, result in enumerate(results) if isinstance(result, Entry) and result.span
    }
    entries = await asyncio.gather(
        *(parts.delivered(books.shards, entry) for entry in spanning.values())
    )
    finished = list(verdicts)
    for n, entry in zip(spanning, entries, strict=True):
        finished[n] = replace(verdicts[n], result=entry)
    return finished


async def share(books: Books, home: Shard, names: list[str]) -> None:
    """Give every shard its bucket of these accounts, and only then let entries be routed there."""
    await relay.spread(home, books.shards)
    if names:
        await books.directory.note_shared(names)


async def find_shared(books: Books, job: Job) -> bool:
    """Return whether a job has shared accounts that the directory did not yet show as shared."""
    asked = [
        books.shards[shard].coalesced(_accounts).get((name, None))
        for name, shard in job.places.items()
    ]
    rows = [row for row in await asyncio.gather(*asked) if row and row["shared"]]
    for row in rows:
        await share(books, books.shards[row["shard"]], [row["name"]])
    return bool(rows)


def _routed(request: Request, routing: Routing) -> Request:
    if request.routing:
        routing = replace(routing, other_buckets=request.routing.other_buckets)
    return replace(request, routing=routing)


def _needs_remote(job: Job) -> bool:
    return bool(job.remote_accounts) and not isinstance(movement_of(job.request.command), Void)


async def _read_remote(books: Books, job: Job) -> dict[str, RemoteAccount] | Fault | None:
    """Read a job's remote accounts. None if a copy of the request has reserved money there."""
    key = job.request.key
    asked = [
        books.shards[shard].coalesced(_accounts).get((name, key))
        for name, shard in job.remote_accounts.items()
    ]
    try:
        rows = [row for row in await asyncio.gather(*asked) if row]
        for row in rows:
            name = row["name"]
            if row["shared"] and not (await books.directory.find([name]))[name].shared:
                await share(books, books.shards[row["shard"]], [name])
    except Fault as fault:
        return fault
    if any(row["is_busy"] for row in rows):
        return None
    return {
        row["name"]: RemoteAccount(records.account_of(row), records.counters_of(row))
        for row in rows
    }


async def _accounts(
    shard: Shard, asked: list[tuple[str, str | None]]
) -> dict[tuple[str, str | None], Row]:
    names, keys = zip(*asked, strict=True)
    rows = await shard.lookups.query(SQL["remote_accounts"], names=names, keys=keys)
    return {(row["name"], row["key"]): row for row in rows}


async def _reserve(
    books: Books, home: Shard, requests: list[Request], placed: list[watches.Watch]
) -> dict[int, Saga]:
    """Reserve on the other shards. Return the sagas that succeeded, by their request's index."""
    rehearsal = Submission(tuple(requests), shards=len(books.shards), routed=True, rehearsal=True)
    results = await messenger.write_step(home, rehearsal, urgent=False)
    reached = takewhile(lambda result: isinstance(result, Saga) or not must_wait(result), results)
    sagas = {n: result for n, result in enumerate(reached) if isinstance(result, Saga)}
    asked = [
        (
            n,
            books.shards[shard],
            Reserve(saga.id, saga.home, saga.deadline, requests[n].key, demand),
        )
        for n, saga in sagas.items()
        for shard, demand in saga.demands.items()
    ]
    answers = await messenger.run_everywhere([(shard, reserve) for _, shard, reserve in asked])
    outcomes = list(zip(asked, answers, strict=True))

    # One that is refused is tried again, and its home then finds the same cause.
    fault = next((answer for answer in answers if isinstance(answer, Fault)), None)
    failed = {n for (n, _, _), answer in outcomes if fault or isinstance(answer, LedgerError)}
    try:
        for (n, shard, reserve), made in outcomes:
            if n not in failed and reserve.demand.depends_on:
                assert isinstance(made, Stamp)
                if not await watches.keep_still(books, shard, reserve, made, placed):
                    failed.add(n)
    except Fault as trouble:
        fault, failed = trouble, set(sagas)
    await messenger.run_everywhere(
        [
            (shard, Release(reserve.saga))
            for (n, shard, reserve), answer in outcomes
            if n in failed and not isinstance(answer, LedgerError)
        ]
    )
    if fault:
        raise fault
    return {n: saga for n, saga in sagas.items() if n not in failed}


async def _decide(
    books: Books, home: Shard, requests: list[Request], sagas: dict[int, Saga]
) -> list[Verdict]:
    submission = Submission(tuple(requests), shards=len(books.shards), routed=True)
    try:
        verdicts = await home.inbox.put(submission)
    except Fault as fault:
        if fault.code is not Code.OUTCOME_UNKNOWN:
            await _release(books, [(saga, None) for saga in sagas.values()])
        raise
    assert not isinstance(verdicts, Rejection)
    if sagas:
        await _release(books, [(saga, verdicts[n].result) for n, saga in sagas.items()])
    return verdicts


async def _release(books: Books, outcomes: list[tuple[Saga, object]]) -> None:
    """Release each reserve that no part will replace. The relay frees any that this cannot."""
    releases = []
    for saga, result in outcomes:
        span = result.span if isinstance(result, Entry) else None
        taken = span.places.values() if span and span.saga == saga.id else ()
        releases += [
            (books.shards[shard], Release(saga.id)) for shard in saga.demands if shard not in taken
        ]
    await messenger.run_everywhere(releases)
