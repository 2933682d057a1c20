"""Handles the other shards' messages: it passes keys on, reserves money, and books its parts."""

from collections.abc import Collection

from msgspec.structs import replace

from bahi.domain.access.callers import LEDGER
from bahi.domain.accounts import Terms
from bahi.domain.chart import add_account
from bahi.domain.commands import Request, accounts_named, depends_on, target_of
from bahi.domain.draft import Draft
from bahi.domain.entries import rules
from bahi.domain.entries.bookings import book
from bahi.domain.entries.legs import Leg, Legs
from bahi.domain.errors import Refusal, not_now, quoted
from bahi.domain.journal import (
    Change,
    Counted,
    Entry,
    EntryState,
    Hold,
    MetadataKey,
    Periods,
    Policy,
    Record,
    Stamp,
    home_of,
)
from bahi.domain.money import MAX_AMOUNT, Currency
from bahi.domain.sharding import clearing
from bahi.domain.sharding.messages import (
    Deliver,
    KeyOwnership,
    PassKey,
    Release,
    RemoteAccount,
    Reserve,
    ReserveCredits,
    Reserved,
    Saga,
    ShardMessage,
    saga_watched_by,
)
from bahi.domain.sharding.reserves import in_transit
from bahi.domain.templating.model import Chart


def handle_message(draft: Draft, message: ShardMessage) -> KeyOwnership | Reserved | Entry | Stamp:
    """Apply another shard's message to the draft."""
    match message:
        case PassKey():
            return _pass_key(draft, message)
        case ReserveCredits():
            return _reserve_credits(draft, message)
        case Reserve():
            _reserve(draft, message)
        case Release():
            _release(draft, message.saga)
        case Deliver():
            record = _deliver(draft, message)
            return record if isinstance(record, Entry) else record.stamp
    return Stamp(draft.seq, draft.recorded_at, LEDGER.principal, None, None)


def accounts_of(message: ShardMessage, shard: int) -> list[str]:
    """Return the accounts that a message needs, beside those of any reserve that it ends."""
    match message:
        case Reserve() | ReserveCredits():
            return message.demand.accounts
        case Deliver(record=Change(subject=Terms(name=name))):
            return [name]
        case Deliver(record=Entry(span=span)) if span:
            return clearing.part_accounts(span, home_of(message.origin), shard)
    return []


def check_may_decide(draft: Draft, request: Request) -> None:
    """Make a request wait if this shard lacks its key, or a reserve is in its way."""
    if request.key is not None:
        passes = request.routing.passes if request.routing else None
        passed_on = draft.key_owners.get(request.key)
        if passes is None or (passed_on and passed_on.passes > passes):
            raise _key_is_busy(request.key)
    if draft.reserves:
        target = draft.targets.get(target_of(request.command) or "")
        touched = [*accounts_named(request.command), *(target.entry.accounts if target else ())]
        own = request.routing.reserved if request.routing else None
        _check_reserves(draft, request.key, touched, depends_on(request.command), own)


def _check_reserves(
    draft: Draft,
    key: str | None,
    touched: Collection[str],
    insisted_on: Collection[str],
    own: Saga | None = None,
) -> None:
    """Make an entry wait for another on its account, if either insists on its state."""
    for reserve in filter(None, draft.reserves.values()):
        if key is not None and reserve.key == key:  # A copy's reserve would look like spent money.
            raise _key_is_busy(key)
        demand = reserve.demand
        if not (insisted_on or demand.pins):
            continue
        if own and saga_watched_by(reserve.saga) == own.id:
            continue
        contested = [name for name in demand.depends_on if name in touched]
        contested += [name for name in insisted_on if name in demand.accounts]
        if contested:
            raise in_transit(contested[0])


def _key_is_busy(key: str) -> Refusal:
    return not_now(f"another request has the key {quoted(key)} just now")


def _pass_key(draft: Draft, message: PassKey) -> KeyOwnership:
    if message.key in draft.claims or message.key in draft.refusals:
        return KeyOwnership(draft.shard, message.passes, is_used=True)
    if message.for_ever:
        draft.lasting_keys[message.key] = True
    passed_on = draft.key_owners.get(message.key)
    if passed_on and passed_on.passes > message.passes:
        return passed_on
    if message.to == draft.shard:
        return KeyOwnership(draft.shard, message.passes)
    draft.key_owners[message.key] = KeyOwnership(message.to, message.passes + 1)
    return draft.key_owners[message.key]


def _reserve(draft: Draft, reserve: Reserve) -> None:
    demand = reserve.demand
    _check_reserves(draft, reserve.key, demand.accounts, demand.depends_on)
    rules.check_versions(draft, demand.expected_versions)
    book(
        draft.fork(),  # Judged as if it posted now.
        draft.now,
        demand.kind,
        post=demand.post,
        reserve=demand.reserve,
        release=demand.release,
        force=demand.force,
        conditions=demand.conditions,
        counted=demand.counted,
    )
    _set_aside(draft, demand.kind, demand.counted, reserve=demand.needs)
    draft.reserves[reserve.saga] = replace(reserve, made_at=draft.now)


def _reserve_credits(draft: Draft, message: ReserveCredits) -> Reserved:
    demand = message.demand
    needs = demand.needs
    accounts = {}
    for leg in needs:
        if not _is_harmless(draft, leg):
            raise not_now(f"the entry must be tried before its credit to {leg.account} is reserved")
        accounts[leg.account] = RemoteAccount(
            draft.accounts[leg.account], draft.counters[leg.account]
        )
    _check_reserves(draft, message.key, accounts, ())
    _set_aside(draft, demand.kind, None, reserve=needs)
    draft.reserves[message.saga] = Reserve(
        message.saga, message.home, message.deadline, message.key, demand, draft.now
    )
    return Reserved(accounts)


def _is_harmless(draft: Draft, leg: Leg) -> bool:
    """Return whether no balance can refuse this credit, and its reserve can alter no other entry.

    Such a leg may be reserved out of its turn, and for an entry that will be refused.
    """
    if (account := draft.accounts.get(leg.account)) is None:
        return False
    terms, counters = account.terms, draft.counters[leg.account]
    turnover = counters.credits + counters.pending_credits - leg.amount
    return (
        leg.amount < 0
        and leg.currency == terms.currency
        and terms.status == "open"
        and terms.normal == "credit"  # On any other, a pending credit lowers what is available.
        and not (terms.shared or terms.limits)
        and terms.ceiling is None
        and turnover <= MAX_AMOUNT  # Far from the most that an account can hold.
    )


def _release(draft: Draft, saga: str) -> None:
    if reserve := draft.reserves.get(saga):
        demand = reserve.demand
        earlier = demand.counted.legs if demand.counted else ()
        counted = Counted(reserve.made_at or draft.now, earlier + demand.needs)
        _set_aside(draft, demand.kind, counted, release=demand.needs)
        draft.reserves[saga] = None


def _set_aside(
    draft: Draft, kind: str | None, counted: Counted | None, reserve: Legs = (), release: Legs = ()
) -> None:
    """Pending amounts and limits change as for a hold. Versions do not: this is no entry."""
    versions = {leg.account: draft.counters[leg.account].version for leg in reserve + release}
    book(draft, draft.now, kind, reserve=reserve, release=release, counted=counted, decided=True)
    for name, version in versions.items():
        draft.counters[name] = replace(draft.counters[name], version=version)


def _deliver(draft: Draft, message: Deliver) -> Record:
    source = home_of(message.origin)
    # Ids have their time, so a record of a shard that was restored does not follow one it lost.
    if message.after != draft.received.get(source, ""):
        raise not_now(f"{message.origin} is not the next record from shard {source}")
    first = message.record.stamp
    stamp = Stamp(
        draft.seq + 1, draft.recorded_at, first.principal, None, None, approver=first.approver
    )
    record: Record
    if isinstance(message.record, Entry):
        record = _part(draft, message.record, stamp)
    else:
        record = _mirror(draft, message.record, stamp, message.origin)
    draft.append(record)
    draft.received[source] = message.origin
    return record


def _part(draft: Draft, entry: Entry, stamp: Stamp) -> Entry:
    assert entry.span
    for name, shard in entry.span.places.items():
        if shard == draft.shard and name not in draft.accounts:  # Lost in a restore.
            raise not_now(f"{entry.id} has a leg on {name}, which its shard lacks")
    _release(draft, entry.span.saga or "")
    copy = replace(
        entry,
        stamp=stamp,
        span=None,
        is_part=True,
        follows=None,
        redrives=None,
        redrive_reason=None,
    )
    part = clearing.book_part(draft, copy, entry.span)
    # Only so that the hold is listed for its accounts here. Its state and deadline stay at home.
    if part.type == "hold":
        draft.targets[part.id] = EntryState(part, Hold("pending", None, ()))
    elif part.ending and (listed := draft.targets.get(part.target_id or "")):
        draft.targets[listed.entry.id] = replace(listed, hold=Hold(part.ending, None, ()))
    return part


def _mirror(draft: Draft, change: Change, stamp: Stamp, origin: str) -> Change:
    match subject := change.subject:
        case Terms():
            if subject.currency not in draft.currencies:
                raise not_now(f"the currency {subject.currency} has not arrived")
            if bucket := draft.accounts.get(subject.name):
                draft.accounts[subject.name] = replace(bucket, terms=subject)
            else:
                add_account(draft, subject, home_of(origin))
            return Change(stamp, "account.mirrored", subject, origin)
        case Currency():
            draft.currencies[subject.code] = subject
            return Change(stamp, "currency.mirrored", subject, origin)
        case Chart():
            draft.charts[subject.version] = subject
            return Change(stamp, "chart.mirrored", subject, origin)
        case Periods():
            draft.periods = subject
            return Change(stamp, "period.mirrored", subject, origin)
        case Policy():
            draft.policy = subject.covers
            return Change(stamp, "policy.mirrored", subject, origin)
        case _:
            assert isinstance(subject, MetadataKey)
            draft.metadata_keys[subject.name] = subject
            return Change(stamp, "metadata_key.mirrored", subject, origin)
