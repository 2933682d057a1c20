"""Handing commands to the writers, or trying them without."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from bahi.domain import effects
from bahi.domain.access.four_eyes import AwaitingApproval, decision_key, overrides_chart
from bahi.domain.accounts import combined
from bahi.domain.commands import ChangeAccount, RejectedRequest, Request, Submission
from bahi.domain.decide import Decision, Rejection, Verdict, decide
from bahi.domain.draft import Draft
from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.journal import Entry, Proposal
from bahi.ledger.access import proposals
from bahi.ledger.books import Books
from bahi.ledger.read.balances import Balance, present_balance
from bahi.ledger.read.records import Recalled
from bahi.ledger.sharding import parts, router, shared_accounts
from bahi.ledger.write import first_use, load
from bahi.storage.postgres.connections import Connection


class DryRun(Struct, frozen=True):
    """The decision that a submission would get, and the balances that it would leave."""

    decision: Decision
    balances: list[Balance]  # Of the accounts that it would touch, afterwards.


async def check_room_for_bulk(books: Books) -> None:
    """Refuse bulk work before it is decoded, if no shard has room for it."""
    for shard in books.shards[:-1]:
        with suppress(Fault):
            return await shard.inbox.check_room(for_bulk=True)
    return await books.shards[-1].inbox.check_room(for_bulk=True)


async def carry_out(books: Books, *requests: Request) -> list[Verdict]:
    """Write the requests, each by itself, and raise the first refusal if there is one."""
    verdicts = await submit_each(books, requests)
    for verdict in verdicts:
        if isinstance(verdict.result, Refusal):
            raise verdict.result
    return verdicts


async def submit_one(books: Books, request: Request) -> Verdict:
    """Write one request, and return its verdict, which may be a refusal."""
    [verdict] = await submit_each(books, [request])
    return verdict


async def submit_each(books: Books, requests: Iterable[Request]) -> list[Verdict]:
    """Write the requests, each by itself, and return a verdict for each."""
    return verdicts_of(await submit(books, Submission(tuple(requests))))


async def try_one(books: Books, request: Request) -> Verdict:
    """Return the verdict that a request would get, and store nothing."""
    [verdict] = await try_each(books, [request])
    return verdict


async def try_each(books: Books, requests: Iterable[Request]) -> list[Verdict]:
    """Return the verdicts that the requests would get, and store nothing."""
    return verdicts_of((await dry_run(books, Submission(tuple(requests)))).decision)


def verdicts_of(decision: Decision) -> list[Verdict]:
    """Return the verdicts on a submission that is not atomic, and so is never rejected whole."""
    assert not isinstance(decision, Rejection)
    return decision


async def submit(books: Books, submission: Submission) -> Decision:
    """Write a submission that may be atomic, and so may be rejected whole."""
    hand_over = _hand_over_charted if books.chart.accounts else _hand_over
    with effects.current():
        decision = await hand_over(books, submission)
    if isinstance(decision, Rejection):
        return decision
    asking = {
        index: _asking(submission.requests[index], verdict.result.proposal)
        for index, verdict in enumerate(decision)
        if verdict.replayed and isinstance(verdict.result, AwaitingApproval)
    }
    if asking:
        outcomes = verdicts_of(await _hand_over(books, Submission(tuple(asking.values()))))
        for index, outcome in zip(asking, outcomes, strict=True):
            if outcome.replayed:
                decision[index] = outcome
    return decision


def _asking(request: Request, proposal: Proposal) -> Request:
    """Return a request for a proposal's outcome. It has no approver, so it can only replay."""
    return Request(request.command, request.caller, decision_key(proposal.id), proposal.fingerprint)


async def _hand_over_charted(books: Books, submission: Submission) -> Decision:
    submission = await _within_policy(books, first_use.as_charted(books.chart, submission))
    if openings := await first_use.openings(books, submission.requests):
        try:
            await _hand_over(books, Submission(openings))
        except Fault as fault:
            if fault.code is Code.OUTCOME_UNKNOWN:
                detail = "the opening of its accounts was not confirmed; no money moved"
                raise Fault(Code.UNAVAILABLE, detail) from fault
            raise
    decision = await _hand_over(books, submission)
    first_use.forget_lost(books, submission.requests, decision)
    return decision


async def _within_policy(books: Books, submission: Submission) -> Submission:
    """Refuse to open an account on other rules than the chart's, if limits need approval."""
    requests = submission.requests
    overrides = {n for n, request in enumerate(requests) if overrides_chart(books.chart, request)}
    if not overrides or "limits" not in (await proposals.get_policy(books)).covers:
        return submission
    detail = "other rules than the chart's need approval: open it without them, then change them"
    refused = RejectedRequest(Code.FORBIDDEN, detail)
    kept = [
        replace(request, command=refused) if n in overrides else request
        for n, request in enumerate(requests)
    ]
    return replace(submission, requests=tuple(kept))


async def _hand_over(books: Books, submission: Submission) -> Decision:
    if len(books.shards) == 1:
        return await books.shards[0].inbox.offer(submission)
    match submission.requests:
        case [Request(command=ChangeAccount(status="closed", name=name)) as request]:
            return await shared_accounts.close_account(books, request, name)
    return await router.submit(books, submission)


async def dry_run(books: Books, submission: Submission) -> DryRun:
    """Return the decision that the writer would make, and store nothing."""
    submission = first_use.as_charted(books.chart, submission)
    opening = Submission(await first_use.openings(books, submission.requests))
    if submission.atomic and len(books.shards) > 1:
        home = await router.one_home(books, submission)
        if isinstance(home, Rejection):
            return DryRun(home, [])
    draft = await _as_one_shard(books, [opening, submission], ())
    if len(books.shards) > 1 and draft.targets:
        names = [name for state in draft.targets.values() for name in state.entry.accounts]
        draft = await _as_one_shard(books, [opening, submission], names)
    for key, record in draft.claims.items():
        if isinstance(record, Entry) and record.span:
            draft.claims[key] = await parts.completed(books.shards, record)

    decide(draft, opening)
    decision = decide(draft, submission)
    entries = [record for record in draft.new_records if isinstance(record, Entry)]
    touched = dict.fromkeys(name for entry in entries for name in entry.accounts)
    return DryRun(
        decision,
        [present_balance(draft.accounts[name].terms, draft.counters[name]) for name in touched],
    )


async def _as_one_shard(books: Books, submissions: list[Submission], names: Iterable[str]) -> Draft:
    async def snapshot(
        connection: Connection, shard: int, asked: list[Submission], recalled: Recalled
    ) -> Draft:
        async with connection.transaction(isolation="repeatable_read", readonly=True):
            needs = load.needs_of(shard, books.zone, asked, names)
            return (await load.from_database(connection, needs, recalled)).draft

    snapshots = [shard.read(shard.history, snapshot, submissions) for shard in books.shards]
    draft, *others = await asyncio.gather(*snapshots)
    draft.shards, draft.policy = 1, ()  # An operator may see alone what a request would do.
    for other in others:
        for name, counters in other.counters.items():
            bucket = draft.counters.get(name)
            draft.counters[name] = combined([bucket, counters]) if bucket else counters
        for name, account in other.accounts.items():
            draft.accounts[name] = replace(account, shard=draft.shard)
        draft.claims.update(other.claims)
        draft.refusals.update(other.refusals)
        draft.targets.update(other.targets)
    return draft
