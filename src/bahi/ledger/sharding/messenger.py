"""Sending shard messages, such as reserves and deliveries, to shards' writers."""

from collections.abc import Awaitable, Iterator, Sequence
from itertools import repeat

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Request, Submission
from bahi.domain.decide import Decision, Rejection, Result
from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.sharding.messages import ShardMessage
from bahi.ledger.shard import Shard


async def write_step(
    shard: Shard, submission: Submission, *, urgent: bool
) -> list[Result | Refusal]:
    """Write a step that decides no caller's request, so its failure leaves no outcome in doubt."""
    return await _results(shard, shard.inbox.put(submission, urgent=urgent))


async def run(
    shard: Shard, messages: Sequence[ShardMessage], shards: int | None = None
) -> list[Result | Refusal]:
    """Send messages to one shard, ahead of bulk work, and return their results."""
    return await _results(shard, _send(shard, messages, shards))


async def offer(shard: Shard, message: ShardMessage, shards: int) -> Result | Refusal:
    """Send the first message of a request, unless its caller has its share of the shard's queue."""
    submission = Submission((Request(message, LEDGER),), shards=shards)
    [result] = await _results(shard, shard.inbox.offer(submission))
    return result


async def run_everywhere(
    messages: Sequence[tuple[Shard, ShardMessage]], shards: int | None = None
) -> list[Result | Refusal | Fault]:
    """Send each message to its shard, all at once. A shard's fault is its messages' result."""
    by_shard: dict[Shard, list[ShardMessage]] = {}
    for shard, message in messages:
        by_shard.setdefault(shard, []).append(message)
    sent = [(shard, _send(shard, its_own, shards)) for shard, its_own in by_shard.items()]

    results: dict[Shard, Iterator[Result | Refusal | Fault]] = {}
    for shard, answer in sent:
        try:
            results[shard] = iter(await _results(shard, answer))
        except Fault as fault:
            results[shard] = repeat(fault)
    return [next(results[shard]) for shard, _ in messages]


def as_requests(messages: Sequence[ShardMessage]) -> tuple[Request, ...]:
    """Return messages as the requests that a writer takes."""
    return tuple([Request(message, LEDGER) for message in messages])


def _send(
    shard: Shard, messages: Sequence[ShardMessage], shards: int | None
) -> Awaitable[Decision]:
    return shard.inbox.put(Submission(as_requests(messages), shards=shards), urgent=True)


async def _results(shard: Shard, answer: Awaitable[Decision]) -> list[Result | Refusal]:
    try:
        decision = await shard.clock.observe(answer)
    except Fault as fault:
        if fault.code in (Code.UNAVAILABLE, Code.OVERLOADED, Code.INTERNAL_ERROR):
            raise
        detail = f"shard {shard.name} did not answer; nothing happened"
        raise Fault(Code.UNAVAILABLE, detail) from fault
    assert not isinstance(decision, Rejection)
    return [verdict.result for verdict in decision]
