"""Reserving an entry's credits on another shard before its home has tried it.

A plain entry's legs say what it needs there, so it takes no reading and no rehearsal. The shard
agrees only if the reserve can change no decision. Otherwise the entry goes the long way.
"""

from msgspec.structs import replace

from bahi.domain.access.permissions import authorise_request
from bahi.domain.commands import Command, Post
from bahi.domain.errors import Fault, Refusal
from bahi.domain.sharding.messages import Demand, ReserveCredits, Reserved, Routing, Saga
from bahi.domain.sharding.spanning import SAGA_LIFE
from bahi.ledger.books import Books
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import messenger, sagas
from bahi.ledger.sharding.homes import Job


def is_plain(post: Command) -> bool:
    """Return whether a command is a new entry that states all its legs, and sets no condition."""
    if not isinstance(post, Post):
        return False
    has_derived_legs = post.draw or post.split or post.fx
    has_conditions = post.expected_versions or post.conditions
    return not (has_derived_legs or has_conditions or post.corrects or post.force)


async def reserve(books: Books, jobs: list[Job]) -> list[Job]:
    """Return the jobs, each with its reserve if it could get one. All of them must be plain."""
    asked = {
        n: addressed
        for n, job in enumerate(jobs)
        if job.routing.passes is not None and (addressed := message_for(books, job))
    }
    answers = await messenger.run_everywhere(list(asked.values()), len(books.shards))
    ready = list(jobs)
    for (n, (shard, message)), answer in zip(asked.items(), answers, strict=True):
        ready[n] = answered(jobs[n], shard, message, answer)
    return ready


def answered(job: Job, shard: Shard, message: ReserveCredits, answer: object) -> Job:
    """Return a job as a shard's answer to its message leaves it."""
    if isinstance(answer, Reserved):
        saga = Saga(message.saga, job.home, message.deadline, {shard.number: message.demand})
        routing = Routing(job.routing.passes, saga.id, answer.accounts, reserved=saga)
        return replace(job, routing=routing)
    if isinstance(answer, Fault):  # Its home may still have an answer to repeat.
        return replace(job, routing=Routing(None), obstacle=answer)
    return job


def message_for(books: Books, job: Job) -> tuple[Shard, ReserveCredits] | None:
    """Return what to ask of which shard, if a plain job only credits accounts on one other."""
    if not (remote := job.remote_accounts):
        return None
    # Only its home can let a reserve end, so none is made for a home that may be down.
    if (now := books.shards[job.home].clock.estimate()) is None:
        return None
    request, post = job.request, job.request.command
    assert isinstance(post, Post)
    shard, *more_shards = set(remote.values())
    legs = tuple([leg for leg in post.legs if leg.account in remote])
    if more_shards or max([leg.amount for leg in legs]) >= 0:
        return None
    try:
        authorise_request(request.caller, post)
    except Refusal:
        return None
    demand = Demand((), legs, (), post.kind) if post.pending else Demand(legs, (), (), post.kind)
    message = ReserveCredits(sagas.new_id(), job.home, now + SAGA_LIFE, request.key, demand)
    return books.shards[shard], message
