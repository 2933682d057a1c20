"""Sending errands to shards' writers."""

import asyncio
from collections.abc import Sequence

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Request, Submission
from bahi.domain.decide import Rejection, Result
from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.sharding.messages import ShardMessage
from bahi.ledger.shard import Shard


async def prelude(shard: Shard, submission: Submission, *, urgent: bool) -> list[Result | Refusal]:
    """A step that decides no caller's request. Whatever became of it, no outcome is in doubt."""
    try:
        decision = await shard.inbox.put(submission, urgent=urgent)
    except Fault as fault:
        if fault.code in (Code.UNAVAILABLE, Code.INTERNAL_ERROR):
            raise
        detail = f"shard {shard.name} did not answer; nothing happened"
        raise Fault(Code.UNAVAILABLE, detail) from fault
    assert not isinstance(decision, Rejection)
    return [verdict.result for verdict in decision]


async def run(
    shard: Shard, errands: Sequence[ShardMessage], shards: int | None = None
) -> list[Result | Refusal]:
    requests = tuple(Request(errand, LEDGER) for errand in errands)
    return await prelude(shard, Submission(requests, shards=shards), urgent=True)


async def run_everywhere(
    errands: Sequence[tuple[Shard, ShardMessage]], shards: int | None = None
) -> list[Result | Refusal | Fault]:
    """Each on its shard, and all at once. A shard's fault is the outcome of its own errands."""
    by_shard: dict[Shard, list[ShardMessage]] = {}
    for shard, errand in errands:
        by_shard.setdefault(shard, []).append(errand)

    async def outcomes(shard: Shard) -> Sequence[Result | Refusal | Fault]:
        try:
            return await run(shard, by_shard[shard], shards)
        except Fault as fault:
            return [fault] * len(by_shard[shard])

    answers = await asyncio.gather(*map(outcomes, by_shard))
    in_order = {shard: iter(answer) for shard, answer in zip(by_shard, answers, strict=True)}
    return [next(in_order[shard]) for shard, _ in errands]
