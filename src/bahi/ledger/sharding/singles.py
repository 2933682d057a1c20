"""The short way for a request that is one plain entry, which most requests are.

It takes the same steps as a wave of one job, without the planning that a batch needs. On anything
unusual it gives up, having decided nothing, and the request goes the usual way.
"""

from msgspec.structs import replace

from bahi.domain.commands import Request, Submission
from bahi.domain.decide import Verdict, must_wait
from bahi.domain.sharding.messages import KeyOwnership, PassKey, Routing
from bahi.ledger.books import Books
from bahi.ledger.sharding import early_reserves, homes, key_ownership, messenger, sagas


async def submit(books: Books, request: Request) -> Verdict | None:
    """Return the request's verdict, or None if it must go the usual way."""
    if request.key is None or not early_reserves.is_plain(request.command):
        return None
    key_home, *later_homes = key_ownership.homes_of(books, request.key)
    job = homes.plan_known(books, request, key_home)
    if job is None or later_homes:
        return None
    home, shards = books.shards[job.home], len(books.shards)
    for number in job.shards | {key_home}:
        await books.shards[number].inbox.check_room(for_bulk=False)

    passes = 0
    if key_home != job.home:
        [owner] = await messenger.run(
            books.shards[key_home], [PassKey(request.key, 0, job.home)], shards
        )
        if not isinstance(owner, KeyOwnership) or owner.shard != job.home:
            return None
        passes = owner.passes

    if job.remote_accounts:
        jobs = await early_reserves.reserve(books, [replace(job, routing=Routing(passes))])
        [verdict] = await sagas.carry_out(books, jobs, (), None)
    else:
        routed = (replace(request, routing=Routing(passes)),)
        decision = await home.inbox.put(Submission(routed, shards=shards, routed=True))
        assert isinstance(decision, list)
        [verdict] = await sagas.finish(books, home, decision) if decision[0].replayed else decision
    return None if must_wait(verdict.result) else verdict
