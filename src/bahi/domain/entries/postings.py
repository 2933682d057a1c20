"""Posts a new entry, or makes a hold."""

from datetime import datetime, timedelta

from msgspec import UNSET

from bahi.domain.commands import Post, Request
from bahi.domain.draft import Draft
from bahi.domain.entries import ownership, periods, rules
from bahi.domain.entries.bookings import book
from bahi.domain.entries.derived_legs import all_legs
from bahi.domain.entries.follow_ups import target_state
from bahi.domain.entries.holds import check_deadline
from bahi.domain.entries.legs import merged
from bahi.domain.entries.returns import check_whole
from bahi.domain.journal import Entry, EntryState, EntryType, Hold, entry_id

DEFAULT_HOLD_LIFE = timedelta(days=7)


def post(draft: Draft, request: Request, command: Post) -> Entry:
    """Book a new entry or hold on the draft and return it, or refuse it."""
    effective_at = rules.effective_time(command.effective_at, draft.now)
    expires_at = _deadline(draft, command) if command.pending else None
    if command.corrects:
        corrected = target_state(draft, command.corrects)
        if command.template:
            check_whole(corrected)
    if command.draw or command.split or command.fx:
        legs = all_legs(draft, command)
    else:
        legs = command.legs
        rules.check_balanced(legs)
        rules.check_accounts(draft, legs)
    ownership.check_accounts(draft, request, command, legs)
    if command.expected_versions:
        rules.check_versions(draft, command.expected_versions)
    effective_at = periods.dated(draft, request, command, effective_at)
    booking = book(
        draft,
        effective_at,
        command.kind,
        post=() if command.pending else legs,
        reserve=legs if command.pending else (),
        force=command.force,
        conditions=command.conditions,
    )

    stamp = draft.stamp(request)
    entry = Entry(
        entry_id(draft.shard, stamp.seq, stamp.created_at),
        stamp,
        _type(command),
        effective_at,
        booking.postings,
        booking.reserved,
        kind=command.kind,
        reference=command.reference,
        source=command.source,
        metadata=command.metadata,
        target_id=command.corrects,
        reason=command.reason,
        reason_code=command.reason_code,
        expires_at=expires_at,
        fx=command.fx,
        forced=command.force,
        shortfalls=booking.shortfalls,
        template=command.template and periods.template_use(command, effective_at),
    )
    if command.pending:
        draft.targets[entry.id] = EntryState(entry, Hold("pending", expires_at, merged(legs)))
    return entry


def _type(command: Post) -> EntryType:
    if command.pending:
        return "hold"
    return "adjustment" if command.corrects else "entry"


def _deadline(draft: Draft, command: Post) -> datetime | None:
    if command.expires_at is UNSET:
        return draft.now + DEFAULT_HOLD_LIFE
    return check_deadline(draft, command.expires_at)
