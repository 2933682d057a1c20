"""Sending shard messages, such as reserves and deliveries, to shards' writers."""

import asyncio
from collections.abc import Sequence

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Request, Submission
from bahi.domain.decide import Rejection, Result
from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.sharding.messages import ShardMessage
from bahi.ledger.shard import Shard


async def write_step(
    shard: Shard, submission: Submission, *, urgent: bool
) -> list[Result | Refusal]:
    """Write a step that decides no caller's request, so its failure leaves no outcome in doubt."""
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
    shard: Shard, messages: Sequence[ShardMessage], shards: int | None = None
) -> list[Result | Refusal]:
    """Send messages to one shard, ahead of bulk work, and return their results."""
    requests = tuple(Request(message, LEDGER) for message in messages)
    return await write_step(shard, Submission(requests, shards=shards), urgent=True)


async def run_everywhere(
    messages: Sequence[tuple[Shard, ShardMessage]], shards: int | None = None
) -> list[Result | Refusal | Fault]:
    """Send each message to its shard, all at once. A shard's fault is its messages' result."""
    by_shard: dict[Shard, list[ShardMessage]] = {}
    for shard, message in messages:
        by_shard.setdefault(shard, []).append(message)

    async def outcomes(shard: Shard) -> Sequence[Result | Refusal | Fault]:
        try:
            return await run(shard, by_shard[shard], shards)
        except Fault as fault:
            return [fault] * len(by_shard[shard])

    answers = await asyncio.gather(*map(outcomes, by_shard))
    in_order = {shard: iter(answer) for shard, answer in zip(by_shard, answers, strict=True)}
    return [next(in_order[shard]) for shard, _ in messages]
