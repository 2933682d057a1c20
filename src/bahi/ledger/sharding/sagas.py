"""Deciding requests at their home, when some of their accounts may be on other shards.

1. Read those accounts, and rehearse at home, to learn what the other shards must reserve.
2. Reserve it there. From then on, they cannot refuse their parts. Where the entry depends on an
   account's version or balance, `watches.py` keeps that account's holds still too.
3. Decide at home. That one commit is the outcome.
4. Deliver the parts, or release the reserves. If the request dies, the relay does it.

A job that comes with its reserve (`early_reserves.py`) begins at step 3.
"""

import asyncio
import random
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from bahi.domain.accounts import Account
from bahi.domain.commands import Submission, Void, movement_of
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

_DICE = random.Random()  # A saga's id must be unique, but is no secret.


def new_id() -> str:
    """Return the id of a new saga."""
    return _DICE.randbytes(12).hex()


def must_rehearse(job: Job) -> bool:
    """Return whether a job has still to learn what other shards must reserve for it."""
    if job.routing.reserved or job.routing.passes is None or not job.remote_accounts:
        return False
    return not isinstance(movement_of(job.request.command), Void)


async def carry_out(
    books: Books, jobs: list[Job], arriving: Sequence[Entry], next_home: int | None
) -> list[Verdict]:
    """Decide jobs at their one home, and return once the other shards are up to date.

    `arriving` are earlier entries whose parts that home books first, in the same commit. Their
    verdicts come first. An entry whose only part is for `next_home` is left undelivered, to go
    with the jobs that are sent there next.
    """
    home = books.shards[jobs[0].home]
    placed: list[watches.Watch] = []
    try:
        if any(map(must_rehearse, jobs)):
            jobs = await _prepared(books, home, jobs, placed)
        booked, verdicts = await _decide(books, home, jobs, arriving)
        if jobs[0].obstacle and must_wait(verdicts[0].result):
            raise jobs[0].obstacle
        arrived = await parts.arrived(books.shards, arriving, booked) if arriving else []
        return [*map(Verdict, arrived), *await finish(books, home, verdicts, next_home)]
    finally:
        if placed:
            await watches.lift(placed)


async def finish(
    books: Books, home: Shard, verdicts: list[Verdict], next_home: int | None = None
) -> list[Verdict]:
    """Bring the other shards up to date with these verdicts, before any is answered."""
    shared, is_ledger_wide, due = [], False, {}
    for n, verdict in enumerate(verdicts):
        result = verdict.result
        if isinstance(result, Entry):
            if parts.is_due(result, next_home):
                due[n] = result
        elif isinstance(result, Account) and result.terms.shared:
            shared.append(result.terms.name)
        elif isinstance(result, LedgerWide):
            is_ledger_wide = True
    if shared or is_ledger_wide:
        try:
            await share(books, home, shared)
        except Fault as fault:
            detail = "the change is made, but has not reached every shard; send it again"
            raise Fault(Code.OUTCOME_UNKNOWN, detail) from fault
    if not due:
        return verdicts
    finished = list(verdicts)
    for n, entry in zip(due, await parts.delivered(books.shards, list(due.values())), strict=True):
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


async def release_unused(books: Books, jobs: Iterable[Job]) -> None:
    """Release the reserves of jobs that their homes have not decided, and will not be sent."""
    await _release(books, [(job, None) for job in jobs])


async def _prepared(
    books: Books, home: Shard, jobs: list[Job], placed: list[watches.Watch]
) -> list[Job]:
    """Return the jobs with the remote accounts and the reserves that they lack."""
    spanning = [n for n, job in enumerate(jobs) if must_rehearse(job)]
    seen = await asyncio.gather(*(_read_remote(books, jobs[n]) for n in spanning))
    first_use = {name: n for n, job in reversed(list(enumerate(jobs))) for name in job.places}
    jobs = list(jobs)
    for n, remote in zip(spanning, seen, strict=True):
        if isinstance(remote, dict):
            is_behind = any(first_use[name] < n for name in remote)
            routing = Routing(jobs[n].routing.passes, new_id(), remote, is_behind)
            jobs[n] = replace(jobs[n], routing=routing)
        else:  # Its home may still have an answer to repeat.
            jobs[n] = replace(jobs[n], routing=Routing(None), obstacle=remote)
    try:
        sagas = await _reserve(books, home, jobs, placed)
    except Fault:
        await release_unused(books, jobs)
        raise
    for n, saga in sagas.items():
        jobs[n] = replace(jobs[n], routing=replace(jobs[n].routing, reserved=saga))
    return jobs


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
    books: Books, home: Shard, jobs: list[Job], placed: list[watches.Watch]
) -> dict[int, Saga]:
    """Reserve on the other shards. Return the sagas that succeeded, by their request's index."""
    requests = tuple(job.routed for job in jobs)
    rehearsal = Submission(requests, shards=len(books.shards), routed=True, rehearsal=True)
    sagas = {}
    for n, result in enumerate(await messenger.write_step(home, rehearsal, urgent=False)):
        if isinstance(result, Saga) and not jobs[n].routing.reserved:
            sagas[n] = result
        elif must_wait(result):  # As one does whose early reserve is past its deadline.
            break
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
    books: Books, home: Shard, jobs: list[Job], arriving: Sequence[Entry]
) -> tuple[list[Verdict], list[Verdict]]:
    """Return the home's verdicts on the arriving parts, and on the jobs."""
    requests = tuple([job.routed for job in jobs])
    if arriving:
        deliveries = [parts.delivery_of(entry, home.number) for entry in arriving]
        requests = messenger.as_requests(list(filter(None, deliveries))) + requests
    submission = Submission(requests, shards=len(books.shards), routed=True)
    try:
        verdicts = await home.clock.observe(home.inbox.put(submission))
    except Fault as fault:
        if fault.code is not Code.OUTCOME_UNKNOWN:
            await release_unused(books, jobs)
        raise
    assert not isinstance(verdicts, Rejection)
    booked, verdicts = verdicts[: len(arriving)], verdicts[len(arriving) :]
    await _release(books, zip(jobs, [verdict.result for verdict in verdicts], strict=True))
    return booked, verdicts


async def _release(books: Books, outcomes: Iterable[tuple[Job, object]]) -> None:
    """Release each reserve that no part will replace. The relay frees any that this cannot."""
    releases = []
    for job, result in outcomes:
        if saga := job.routing.reserved:
            span = result.span if isinstance(result, Entry) else None
            taken = span.places.values() if span and span.saga == saga.id else ()
            releases += [
                (books.shards[shard], Release(saga.id))
                for shard in saga.demands
                if shard not in taken
            ]
    if releases:
        await messenger.run_everywhere(releases)
