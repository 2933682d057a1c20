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
    """`passes` is the count of each job's custody, or None if it can only replay."""
    away: dict[int, Fault] = {}
    routings = [Routing(count) for count in passes]
    spanning = [n for n, job in enumerate(jobs) if passes[n] is not None and _reads_abroad(job)]
    seen = await asyncio.gather(*(_read_abroad(books, jobs[n]) for n in spanning))
    first_use = {name: n for n, job in reversed(list(enumerate(jobs))) for name in job.places}
    for n, abroad in zip(spanning, seen, strict=True):
        if isinstance(abroad, Fault):
            away[n] = abroad
        if isinstance(abroad, dict):
            is_behind = any(first_use[name] < n for name in abroad)
            routings[n] = Routing(passes[n], secrets.token_hex(12), abroad, is_behind)
        else:
            routings[n] = Routing(None)  # Its home may still have an answer to repeat.
    requests = [_routed(job.request, it) for job, it in zip(jobs, routings, strict=True)]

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
    shared = [it.terms.name for it in results if isinstance(it, Account) and it.terms.shared]
    if shared or any(isinstance(result, LedgerWide) for result in results):
        try:
            await share(books, home, shared)
        except Fault as fault:
            detail = "the change is made, but has not reached every shard; send it again"
            raise Fault(Code.OUTCOME_UNKNOWN, detail) from fault

    spanning = {n: it for n, it in enumerate(results) if isinstance(it, Entry) and it.span}
    entries = await asyncio.gather(*(parts.delivered(books.shards, it) for it in spanning.values()))
    finished = list(verdicts)
    for n, entry in zip(spanning, entries, strict=True):
        finished[n] = replace(verdicts[n], result=entry)
    return finished


async def share(books: Books, home: Shard, names: list[str]) -> None:
    """Only once every shard has an account's bucket may entries be routed to any of them."""
    await relay.spread(home, books.shards)
    if names:
        await books.directory.note_shared(names)


async def find_shared(books: Books, job: Job) -> bool:
    """Whether a job's accounts include shared ones that the directory did not show as such."""
    asked = [
        books.shards[it].coalesced(_accounts).get((name, None)) for name, it in job.places.items()
    ]
    rows = [row for row in await asyncio.gather(*asked) if row and row["shared"]]
    for row in rows:
        await share(books, books.shards[row["shard"]], [row["name"]])
    return bool(rows)


def _routed(request: Request, routing: Routing) -> Request:
    if request.routing:
        routing = replace(routing, other_buckets=request.routing.other_buckets)
    return replace(request, routing=routing)


def _reads_abroad(job: Job) -> bool:
    return bool(job.abroad) and not isinstance(movement_of(job.request.command), Void)


async def _read_abroad(books: Books, job: Job) -> dict[str, RemoteAccount] | Fault | None:
    """None if a copy of this request has reserved money there, which would look spent."""
    key = job.request.key
    asked = [
        books.shards[it].coalesced(_accounts).get((name, key)) for name, it in job.abroad.items()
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
    rows = await shard.lookups.fetch(*queries.bind(SQL["abroad"], names=names, keys=keys))
    return {(row["name"], row["key"]): row for row in rows}


async def _reserve(
    books: Books, home: Shard, requests: list[Request], placed: list[watches.Watch]
) -> dict[int, Saga]:
    """The sagas that every shard has reserved for, by the place of their request."""
    rehearsal = Submission(tuple(requests), shards=len(books.shards), routed=True, rehearsal=True)
    results = await messenger.prelude(home, rehearsal, urgent=False)
    reached = takewhile(lambda it: isinstance(it, Saga) or not must_wait(it), results)
    sagas = {n: result for n, result in enumerate(reached) if isinstance(result, Saga)}
    asked = [
        (n, books.shards[shard], Reserve(it.id, it.home, it.deadline, requests[n].key, demand))
        for n, it in sagas.items()
        for shard, demand in it.demands.items()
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
    """Every reserve whose place no part will take. The relay frees any that this cannot."""
    releases = []
    for saga, result in outcomes:
        span = result.span if isinstance(result, Entry) else None
        taken = span.places.values() if span and span.saga == saga.id else ()
        releases += [(books.shards[it], Release(saga.id)) for it in saga.demands if it not in taken]
    await messenger.run_everywhere(releases)
