"""Closing a shared account. It is frozen first, so that its buckets stand still to be summed."""

from msgspec.structs import replace

from bahi.domain.access.callers import LEDGER, Caller
from bahi.domain.accounts import Counters, Status, combined
from bahi.domain.commands import ChangeAccount, Request, Submission
from bahi.domain.decide import Decision, Rejection
from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.sharding.messages import Routing
from bahi.ledger.books import Books
from bahi.ledger.read import chart
from bahi.ledger.sharding import key_ownership, relay, router


async def close_account(books: Books, request: Request, name: str) -> Decision:
    """Close an account of a ledger with several shards, if all its buckets sum to nothing."""
    buckets = await chart.find_buckets(books, name)
    is_replay = request.key is not None and (await key_ownership.follow(books, request.key)).is_used
    if is_replay or not buckets or not buckets[0].account.terms.shared:
        return await router.submit(books, Submission((request,)))

    async def set_status(status: Status, by: Caller = request.caller) -> bool:
        change = Request(ChangeAccount(name, status), by)
        return _is_done(await router.submit(books, Submission((change,))))

    status = buckets[0].account.terms.status
    is_empty = _is_empty(combined([bucket.counters for bucket in buckets]))
    froze = is_empty and status not in ("frozen", "closed") and await set_status("frozen")
    try:
        if is_empty:
            await relay.spread(buckets[0].shard, books.shards)
            buckets = await chart.find_buckets(books, name)
        others = combined([bucket.counters for bucket in buckets[1:]])
        closing = replace(request, routing=Routing(None, other_buckets=others))
        decision = await router.submit(books, Submission((closing,)))
        if froze and not _is_done(decision):
            await set_status(status, LEDGER)  # An operator would need approval to lift the freeze.
    except Fault as fault:
        if not froze:
            raise
        detail = f"{name} is frozen, and may not be closed yet; send this again"
        raise Fault(Code.OUTCOME_UNKNOWN, detail) from fault
    return decision


def _is_empty(total: Counters) -> bool:
    return total.debits == total.credits and not total.pending_debits and not total.pending_credits


def _is_done(decision: Decision) -> bool:
    assert not isinstance(decision, Rejection)
    return not decision[0].replayed and not isinstance(decision[0].result, Refusal)
