"""The short way for a request that is one plain entry, which most requests are.

It takes the same steps as a wave of one job, without the planning that a batch needs. On anything
unusual it gives up, having decided nothing, and the request goes the usual way.
"""

from msgspec.structs import replace

from bahi.domain.commands import Request, Submission
from bahi.domain.decide import Rejection, Verdict, must_wait
from bahi.domain.errors import Fault
from bahi.domain.sharding.messages import KeyOwnership, PassKey, Routing, ShardMessage
from bahi.ledger.books import Books
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import early_reserves, homes, key_ownership, messenger, sagas
from bahi.ledger.sharding.homes import Job


async def submit(books: Books, request: Request) -> Verdict | None:
    """Return the request's verdict, or None if it must go the usual way."""
    if request.key is None or not early_reserves.is_plain(request.command):
        return None
    key_home, *later_homes = key_ownership.homes_of(books, request.key)
    job = homes.plan_known(books, request, key_home)
    if job is None or later_homes:
        return None

    passing = (books.shards[key_home], PassKey(request.key, 0, job.home))
    if job.remote_accounts:
        verdict = await _across_shards(books, job, passing)
    else:
        verdict = await _within_one_shard(books, job, passing)
    return None if verdict is None or must_wait(verdict.result) else verdict


async def _within_one_shard(
    books: Books, job: Job, passing: tuple[Shard, PassKey]
) -> Verdict | None:
    home, (key_home, pass_key) = books.shards[job.home], passing
    passes: int | None = 0
    if key_home is not home:
        owner = await messenger.offer(key_home, pass_key, len(books.shards))
        if (passes := _passes(job, owner)) is None:
            return None
    routed = replace(job.request, routing=Routing(passes))
    submission = Submission((routed,), shards=len(books.shards), routed=True)
    verdicts = await home.clock.observe(home.inbox.offer(submission))
    assert not isinstance(verdicts, Rejection)
    # Under another chart, the entry that it repeats may have had other accounts.
    [verdict] = await sagas.finish(books, home, verdicts) if verdicts[0].replayed else verdicts
    return verdict


async def _across_shards(books: Books, job: Job, passing: tuple[Shard, PassKey]) -> Verdict | None:
    """Pass the key and reserve the credits at the same time, and then decide."""
    if (reserving := early_reserves.message_for(books, job)) is None:
        return None
    for number in job.shards | {passing[0].number}:
        await books.shards[number].inbox.check_room(for_bulk=False)
    must_pass = passing[0].number != job.home
    messages: list[tuple[Shard, ShardMessage]] = [reserving, passing] if must_pass else [reserving]
    answers = await messenger.run_everywhere(messages, len(books.shards))
    owner = answers[1] if must_pass else KeyOwnership(job.home)
    passes = _passes(job, owner)
    job = early_reserves.answered(replace(job, routing=Routing(passes)), *reserving, answers[0])
    if passes is None:
        await sagas.release_unused(books, [job])
        if isinstance(owner, Fault):
            raise owner
        return None
    [verdict] = await sagas.carry_out(books, [job], (), None)
    return verdict


def _passes(job: Job, owner: object) -> int | None:
    """Return how often a job's key has changed owner, or None unless its home now has it."""
    return owner.passes if isinstance(owner, KeyOwnership) and owner.shard == job.home else None
