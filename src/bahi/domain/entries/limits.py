"""Enforces velocity limits, by the ledger's own days and months, so back-dating dodges nothing.

A hold counts when it is made, and its capture does not count again. What it gives up is handed
back, if the day or month in which it was made is still running.
"""

from msgspec.structs import replace

from bahi.domain.accounts import Counters, Limit, Tally, Terms
from bahi.domain.clocks import lead_of
from bahi.domain.draft import Draft
from bahi.domain.entries.legs import size_on
from bahi.domain.errors import Code, Refusal, with_amounts
from bahi.domain.journal import Counted
from bahi.domain.times import end_of_period


def count(
    draft: Draft,
    terms: Terms,
    after: Counters,
    kind: str | None,
    earlier: Counted | None,
    *,
    force: bool,
) -> Counters:
    """Return the counters with the entry tallied, or refuse it. Force counts, but is let pass."""
    tallies = dict(after.tallies or {})
    for limit in terms.limits:
        sign = 1 if limit.direction == "debit" else -1
        moved = _moved(draft.counters[terms.name], after, sign)
        if not moved or limit.kind not in (None, kind):
            continue
        whole = moved + (size_on(earlier.legs, terms.name, sign) if earlier else 0)
        # A hold's steps are not new uses, unless all that it had here was handed back.
        is_new = earlier is None or whole == moved > 0
        if limit.per == "transaction":
            tally = Tally(draft.now, draft.now, whole, 1)
        else:
            tally = tallies.get(limit.scope) or Tally(draft.now, draft.now)
            # One that began in the future is a wrong clock's, and would last until then.
            if tally.until <= draft.now or lead_of(tally.since, draft.now):
                tally = Tally(draft.now, end_of_period(draft.now, limit.per, draft.zone))
            tally = tallies[limit.scope] = _add(tally, moved, whole, None if is_new else earlier)
        if moved > 0 and not force:
            _check(terms, limit, tally, is_new=is_new)
    return replace(after, tallies=tallies or None)


def drop_unused_tallies(terms: Terms, counters: Counters) -> Counters:
    """Return the counters without the tallies of limits that have been removed."""
    scopes = {limit.scope for limit in terms.limits}
    kept = {scope: tally for scope, tally in (counters.tallies or {}).items() if scope in scopes}
    return replace(counters, tallies=kept or None)


def _moved(before: Counters, after: Counters, sign: int) -> int:
    debited = after.debits - before.debits
    credited = after.credits - before.credits
    held_debits = after.pending_debits - before.pending_debits
    held_credits = after.pending_credits - before.pending_credits
    if not held_debits and not held_credits:
        return max(sign * (debited - credited), 0)
    return debited + held_debits if sign > 0 else credited + held_credits


def _add(tally: Tally, moved: int, whole: int, earlier: Counted | None) -> Tally:
    if earlier is None:
        return replace(tally, amount=tally.amount + moved, count=tally.count + 1)
    if moved > 0:
        return replace(tally, amount=tally.amount + moved)
    if not tally.since <= earlier.since < tally.until:
        return tally
    count = tally.count if whole else tally.count - 1
    return replace(tally, amount=max(tally.amount + moved, 0), count=max(count, 0))


def _check(terms: Terms, limit: Limit, tally: Tally, *, is_new: bool) -> None:
    what = f"{limit.direction}s" + (f" of kind {limit.kind}" if limit.kind else "")
    if limit.max_amount is not None and tally.amount > limit.max_amount:
        raise with_amounts(
            Code.LIMIT_EXCEEDED,
            "{account} allows {limit} in {what} a {period}, and this would make {amount}",
            terms.currency,
            account=terms.name,
            amount=tally.amount,
            limit=limit.max_amount,
            what=what,
            period=limit.per,
        )
    if is_new and limit.max_count is not None and tally.count > limit.max_count:
        raise Refusal(
            Code.LIMIT_EXCEEDED,
            f"{terms.name} has had all of its {what} for this {limit.per}: {limit.max_count}",
            account=terms.name,
        )
