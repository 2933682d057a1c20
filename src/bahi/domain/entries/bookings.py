"""Changes balances, which nothing else does. It checks everything before it changes the draft."""

from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.accounts import Condition, Counters, posted_balance
from bahi.domain.draft import Draft
from bahi.domain.entries import limits, rules
from bahi.domain.entries.legs import Leg, Legs
from bahi.domain.journal import Counted, Line


class Booking(Struct, frozen=True, gc=False):
    """The lines that an entry has booked, and the accounts that force has left short."""

    postings: tuple[Line, ...]
    reserved: tuple[Line, ...]
    released: tuple[Line, ...]
    shortfalls: Legs


def book(
    draft: Draft,
    effective_at: datetime,
    kind: str | None,
    *,
    post: Legs = (),
    reserve: Legs = (),
    release: Legs = (),
    force: bool = False,
    conditions: Sequence[Condition] = (),
    counted: Counted | None = None,
    decided: bool = False,
) -> Booking:
    """Book the legs as the draft's next record.

    Force waives funds, ceilings and limits. What another shard has decided, nothing can refuse.
    """
    force = force or decided
    after: dict[str, Counters] = {}
    postings = tuple([_post(draft, after, leg, effective_at) for leg in post])
    reserved = tuple([_pend(draft, after, leg, +1) for leg in reserve]) if reserve else ()
    released = tuple([_pend(draft, after, leg, -1) for leg in release]) if release else ()

    # Every account's status is judged before any account's funds.
    guarded = []
    for name, counters in after.items():
        terms = draft.accounts[name].terms
        if not decided:
            if terms.status != "open":
                rules.check_status(terms, draft.counters[name], counters)
            rules.check_capacity(name, counters)
        if terms.overdraft_limit is not None or terms.ceiling is not None or terms.limits:
            guarded.append(terms)
    for terms in guarded:
        before, counters = draft.counters[terms.name], after[terms.name]
        if terms.quarantined and not force:
            rules.check_quarantine(terms, before, counters)
        if terms.overdraft_limit is not None and not force:
            rules.check_funds(terms, before, counters)
        if terms.ceiling is not None and not force:
            rules.check_ceiling(terms, terms.ceiling, before, counters)
        if terms.limits:
            after[terms.name] = limits.count(draft, terms, counters, kind, counted, force=force)
    for condition in conditions:
        terms = rules.unshared_terms(draft, condition.account, "conditions")
        rules.check_condition(terms, condition, after.get(terms.name, draft.counters[terms.name]))

    booking = Booking(postings, reserved, released, _shortfalls(draft, after) if force else ())
    draft.counters.update(after)
    return booking


def _post(draft: Draft, after: dict[str, Counters], leg: Leg, effective_at: datetime) -> Line:
    name, amount = leg.account, leg.amount
    before = draft.counters[name]
    latest = after.get(name, before)
    seq = draft.seq + 1
    is_late = latest.last_effective_at is not None and effective_at < latest.last_effective_at
    counters = after[name] = Counters(
        latest.debits + amount if amount > 0 else latest.debits,
        latest.credits - amount if amount < 0 else latest.credits,
        latest.pending_debits,
        latest.pending_credits,
        before.version + 1,
        seq,
        seq if is_late else latest.last_late_seq,
        latest.last_effective_at if is_late else effective_at,
        latest.tallies,
    )
    return _line(draft, leg, counters)


def _pend(draft: Draft, after: dict[str, Counters], leg: Leg, direction: int) -> Line:
    before = draft.counters[leg.account]
    latest = after.get(leg.account, before)
    counters = after[leg.account] = replace(
        latest,
        pending_debits=latest.pending_debits + direction * max(leg.amount, 0),
        pending_credits=latest.pending_credits + direction * max(-leg.amount, 0),
        version=before.version + 1,
    )
    return _line(draft, leg, counters)


def _line(draft: Draft, leg: Leg, counters: Counters) -> Line:
    terms = draft.accounts[leg.account].terms
    balance = None if terms.shared else posted_balance(terms, counters)
    return Line(leg.account, leg.amount, leg.currency, counters.version, balance)


def _shortfalls(draft: Draft, after: Mapping[str, Counters]) -> Legs:
    shortfalls = []
    for name, counters in after.items():
        terms = draft.accounts[name].terms
        short = rules.shortfall(terms, draft.counters[name], counters)
        if short and terms.overdraft_limit is not None:
            shortfalls.append(Leg(name, short, terms.currency))
    return tuple(shortfalls)
