"""Decides an entry at its home, when some of its accounts are on other shards.

It is judged as any other, on a trial draft that borrows those accounts as they were a moment ago.
A refusal stands. Success needs the other shards to have reserved exactly what the entry comes to;
until they have, the outcome is the saga that asks them to.
"""

from collections import ChainMap
from collections.abc import Callable
from datetime import timedelta

from msgspec.structs import replace

from bahi.domain.accounts import Account, Counters, Terms
from bahi.domain.commands import (
    Command,
    Expire,
    FollowUp,
    Post,
    Request,
    Void,
    accounts_named,
    movement_of,
    target_of,
)
from bahi.domain.draft import Draft
from bahi.domain.entries.legs import Legs
from bahi.domain.errors import Refusal, not_now
from bahi.domain.journal import Counted, Entry, Span, legs_of
from bahi.domain.sharding import clearing
from bahi.domain.sharding.messages import Demand, Routing, Saga

SAGA_LIFE = timedelta(seconds=5)

_NO_ROUTING = Routing(None)


def places_of(draft: Draft, request: Request) -> dict[str, int]:
    """Return the shard of each remote account. A follow-up's legs go where its original's did."""
    remote_accounts = (request.routing or _NO_ROUTING).remote_accounts
    places = {name: seen.account.shard for name, seen in remote_accounts.items()}
    if original := _original(draft, request.command):
        places = {name: shard for name, shard in places.items() if name not in original.accounts}
        places |= original.span.places if original.span else {}
    return places


def carry_out(
    draft: Draft, request: Request, places: dict[str, int], as_if_local: Callable[[Draft], object]
) -> Entry | Saga:
    """Book the home's part and return the entry, or return the saga that must reserve it first."""
    routing = request.routing or _NO_ROUTING
    trial = _borrowing(draft, request, places)
    try:
        as_if_local(trial)
    except Refusal:
        if routing.is_behind:
            raise not_now("its accounts on other shards must be read again") from None
        raise
    # There are two if a late capture found its hold due, and expired it.
    entries = [record for record in trial.new_records if isinstance(record, Entry)]
    spans = [_span(draft, entry, places, is_first=entry is entries[0]) for entry in entries]

    wanted = None
    if demands := _demands(entries[-1], spans[-1], places, movement_of(request.command)):
        reserved = routing.reserved
        if reserved and reserved.demands == demands and draft.recorded_at < reserved.deadline:
            spans[-1] = replace(spans[-1], saga=reserved.id)
        else:
            wanted = Saga(routing.attempt, draft.shard, draft.recorded_at + SAGA_LIFE, demands)
    if wanted and not draft.is_rehearsal:
        return wanted

    for entry, span in zip(entries, spans, strict=True):
        entry = replace(entry, span=span if span.places else None)
        follows = {
            shard: draft.sent[shard] for shard in span.places.values() if shard in draft.sent
        }
        draft.append(clearing.book_part(draft, entry, span))
    _adopt(draft, trial, entry)
    return wanted or replace(entry, follows=follows)


def _original(draft: Draft, command: Command) -> Entry | None:
    movement = movement_of(command)
    state = draft.targets.get(movement.entry_id) if isinstance(movement, FollowUp) else None
    return state.entry if state else None


def _borrowing(draft: Draft, request: Request, places: dict[str, int]) -> Draft:
    """Return a trial draft with only the request's accounts, the remote ones among them."""
    target = draft.targets.get(target_of(request.command) or "")
    names = accounts_named(request.command) + (target.entry.accounts if target else [])
    trial = replace(
        draft,
        accounts={name: draft.accounts[name] for name in names if name in draft.accounts},
        counters={name: draft.counters[name] for name in names if name in draft.counters},
        claims=ChainMap({}, draft.claims),
        targets=ChainMap({}, draft.targets),
        new_records=[],
        new_refusals=[],
    )
    remote_accounts = (request.routing or _NO_ROUTING).remote_accounts
    for name, shard in places.items():
        if seen := remote_accounts.get(name):
            trial.accounts[name], trial.counters[name] = seen.account, seen.counters
        elif isinstance(movement_of(request.command), Void | Expire):
            # No rule stops a release, so a hold can end while its other shards are down.
            stand_in = Terms(name, "asset", "", name)
            trial.accounts[name] = Account(0, shard, 0, stand_in, None, draft.now)
            trial.counters[name] = Counters()
        else:
            raise not_now(f"{name} was not read from its shard")
    return trial


def _span(draft: Draft, entry: Entry, places: dict[str, int], *, is_first: bool) -> Span:
    counted = None
    state = draft.targets.get(entry.target_id or "")
    if state and state.hold and entry.type != "adjustment":
        pending = state.hold.pending if is_first else ()
        counted = Counted(draft.made_at(state.entry), state.hold.captured + pending)
    return Span(
        {name: places[name] for name in entry.accounts if name in places},
        legs_of(entry.postings),
        legs_of(entry.reserved) if entry.reserved else (),
        legs_of(entry.released) if entry.released else (),
        counted=counted,
    )


def _demands(
    entry: Entry, span: Span, places: dict[str, int], movement: Command
) -> dict[int, Demand]:
    asked = movement if isinstance(movement, Post) else Post(())
    versions = asked.expected_versions or {}

    def demand_on(shard: int) -> Demand:
        def there(legs: Legs) -> Legs:
            return legs and tuple([leg for leg in legs if places.get(leg.account) == shard])

        return Demand(
            there(span.post),
            there(span.reserve),
            there(span.release),
            entry.kind,
            entry.forced,
            span.counted,
            {name: version for name, version in versions.items() if places.get(name) == shard},
            tuple(bound for bound in asked.conditions if places.get(bound.account) == shard),
        )

    demands = {shard: demand_on(shard) for shard in set(places.values())}
    return {shard: demand for shard, demand in demands.items() if demand.needs or demand.pins}


def _adopt(draft: Draft, trial: Draft, entry: Entry) -> None:
    """Keep the whole entry under its keys, so that later requests do not find only its part."""
    for key in filter(None, [entry.stamp.key, entry.redrives]):
        draft.claims[key] = entry
    draft.targets.update(Draft.changes_in(trial.targets))
    if entry.type == "hold":
        draft.targets[entry.id] = replace(draft.targets[entry.id], entry=entry)
