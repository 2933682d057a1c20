"""Captures, amends, voids and expires holds. Each step is an entry, and just one ends the hold."""

from datetime import datetime

from msgspec import UNSET
from msgspec.structs import replace

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Amend, Capture, Expire, FollowUp, Request, Void
from bahi.domain.draft import Draft
from bahi.domain.entries import conversions, periods, rules
from bahi.domain.entries.bookings import Booking, book
from bahi.domain.entries.follow_ups import follow_up_entry, target_state
from bahi.domain.entries.legs import Leg, Legs, excess, merged, sign_of, size_on
from bahi.domain.errors import Code, Refusal, invalid, invalid_field, with_amounts
from bahi.domain.journal import Counted, Ending, Entry, EntryType, Hold, legs_of


def check_deadline(draft: Draft, expires_at: datetime | None) -> datetime | None:
    """Return a hold's deadline, or refuse one that has passed."""
    if expires_at is not None and expires_at <= draft.now:
        raise invalid_field(
            "expires_at", f"has passed: the ledger's clock reads {draft.now.isoformat()}"
        )
    return expires_at


def capture(draft: Draft, request: Request, command: Capture) -> Entry:
    """Post some or all of a hold. Force allows one capture that is late or too large."""
    effective_at = rules.effective_time(command.effective_at, draft.now)
    hold = _hold(draft, command)
    is_late = hold.status == "expired" or _is_due(draft, hold)
    if not (is_late and command.force):
        _check_open(draft, command, hold)
    if hold.forced:
        raise Refusal(Code.HOLD_ENDED, f"{command.entry_id} has had its one forced capture")
    legs = _asked_legs(draft, command) or hold.uncaptured
    over = excess(legs, hold.uncaptured)
    if over and not command.force:
        raise _exceeds(command, over[0], legs, "left to capture", hold.uncaptured)
    effective_at = periods.dated(draft, request, command, effective_at)
    command = replace(command, force=is_late or bool(over))

    if _is_due(draft, hold):
        # The sweeper has not come yet. The hold's one ending is its expiry all the same.
        draft.append(expire(draft, Expire(command.entry_id)))
        hold = _hold(draft, command)
    ends = not is_late and (command.final or bool(over) or not excess(hold.pending, legs))
    release = hold.pending if ends or is_late else merged(legs)
    booking = _book(draft, command, effective_at, post=legs, release=release)

    entry = follow_up_entry(draft, request, command, "capture", effective_at, booking)
    hold = replace(hold, captured=merged(hold.captured + legs), forced=command.force)
    return _step(draft, entry, hold, "posted" if ends else None)


def amend(draft: Draft, request: Request, command: Amend) -> Entry:
    """Raise, lower or extend a hold."""
    hold = _hold(draft, command)
    _check_open(draft, command, hold)
    if command.expires_at is not UNSET:
        hold = replace(hold, expires_at=check_deadline(draft, command.expires_at))
    total = merged(_asked_legs(draft, command)) or hold.authorised
    if uncovered := excess(hold.captured, total):
        raise _exceeds(command, uncovered[0], total, "already captured", hold.captured)
    raised, lowered = excess(total, hold.authorised), excess(hold.authorised, total)
    booking = _book(draft, command, draft.now, reserve=raised, release=lowered)

    entry = follow_up_entry(draft, request, command, "amendment", draft.now, booking)
    hold = replace(hold, authorised=total)
    entry = replace(entry, expires_at=hold.expires_at)
    return _step(draft, entry, hold, None if hold.pending else "posted")


def void(draft: Draft, request: Request, command: Void) -> Entry:
    """End a hold at the caller's request, and free what it still reserves."""
    _check_open(draft, command, _hold(draft, command))
    return _give_up(draft, request, command, "void", "voided")


def expire(draft: Draft, command: Expire) -> Entry:
    """End a hold whose deadline has passed, in the ledger's own name."""
    if not _is_due(draft, _hold(draft, command)):
        raise Refusal(Code.HOLD_ENDED, f"{command.entry_id} has ended or been extended")
    return _give_up(draft, Request(command, LEDGER), command, "expiry", "expired")


def _give_up(
    draft: Draft, request: Request, command: FollowUp, type: EntryType, ending: Ending
) -> Entry:
    hold = _hold(draft, command)
    booking = _book(draft, command, draft.now, release=hold.pending)
    entry = follow_up_entry(draft, request, command, type, draft.now, booking)
    return _step(draft, entry, hold, ending)


def _hold(draft: Draft, command: FollowUp) -> Hold:
    state = target_state(draft, command.entry_id)
    if state.hold is None:
        raise Refusal(Code.NOT_A_HOLD, f"{command.entry_id} is of type {state.entry.type}")
    return state.hold


def _is_due(draft: Draft, hold: Hold) -> bool:
    return hold.status == "pending" and hold.expires_at is not None and hold.expires_at <= draft.now


def _check_open(draft: Draft, command: FollowUp, hold: Hold) -> None:
    status = "expired" if _is_due(draft, hold) else hold.status
    if status != "pending":
        raise Refusal(Code.HOLD_ENDED, f"{command.entry_id} has ended: it is {status}")


def _asked_legs(draft: Draft, command: Capture | Amend) -> Legs:
    """Return the legs that the caller gave or meant by an amount, on the hold's own sides."""
    first = draft.targets[command.entry_id].entry
    own = merged(legs_of(first.reserved))
    if command.amount is not None:
        if len(own) != 2:
            raise invalid(f"{command.entry_id} has {len(own)} legs: give postings, not an amount")
        return tuple(Leg(leg.account, sign_of(leg) * command.amount, leg.currency) for leg in own)
    rules.check_balanced(command.legs)
    rules.check_accounts(draft, command.legs)
    for leg in command.legs:
        if not size_on(own, leg.account, sign_of(leg)):
            raise _exceeds(command, leg, command.legs, "reserved", own)
    if fx := conversions.conversion_in(draft, first):
        # An amendment gives the whole hold anew, and a capture adds to the earlier ones.
        earlier = _hold(draft, command).captured if isinstance(command, Capture) else ()
        conversions.check_rate(fx, own, earlier, command.legs)
    return command.legs


def _exceeds(command: FollowUp, leg: Leg, asked: Legs, what: str, legs: Legs) -> Refusal:
    return with_amounts(
        Code.EXCEEDS_HOLD,
        "{hold} has {limit} {what} as a {side} to {account}",
        leg.currency,
        account=leg.account,
        amount=size_on(asked, leg.account, sign_of(leg)),
        limit=size_on(legs, leg.account, sign_of(leg)),
        hold=command.entry_id,
        what=what,
        side="debit" if leg.amount > 0 else "credit",
    )


def _book(
    draft: Draft,
    command: FollowUp,
    effective_at: datetime,
    *,
    post: Legs = (),
    reserve: Legs = (),
    release: Legs = (),
) -> Booking:
    hold, first = _hold(draft, command), draft.targets[command.entry_id].entry
    return book(
        draft,
        effective_at,
        first.kind,
        post=post,
        reserve=reserve,
        release=release,
        force=command.force,
        counted=Counted(draft.made_at(first), hold.captured + hold.pending),
    )


def _step(draft: Draft, entry: Entry, hold: Hold, ending: Ending | None) -> Entry:
    if ending:
        entry = replace(entry, ending=ending)
        hold = replace(hold, status=ending, ended_by=entry.id)
    hold_id = entry.target_id or ""
    draft.targets[hold_id] = replace(draft.targets[hold_id], hold=hold)
    return entry
