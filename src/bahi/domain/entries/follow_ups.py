"""Holds what the commands that act on an earlier entry have in common."""

from datetime import datetime

from bahi.domain.commands import FollowUp, Request
from bahi.domain.draft import Draft
from bahi.domain.entries.bookings import Booking
from bahi.domain.entries.periods import template_use
from bahi.domain.errors import Code, Refusal, quoted
from bahi.domain.journal import Entry, EntryState, EntryType, entry_id


def target_state(draft: Draft, id: str) -> EntryState:
    """Return the entry that a command acts on, or refuse an unknown id."""
    state = draft.targets.get(id)
    if state is None:
        raise Refusal(Code.NOT_FOUND, f"there is no entry {quoted(id)}")
    return state


def follow_up_entry(
    draft: Draft,
    request: Request,
    command: FollowUp,
    type: EntryType,
    effective_at: datetime,
    booking: Booking,
) -> Entry:
    """Return the entry of a follow-up command, linked to its original."""
    original = draft.targets[command.entry_id].entry
    stamp = draft.stamp(request)
    return Entry(
        id=entry_id(draft.shard, stamp.seq, stamp.created_at),
        stamp=stamp,
        type=type,
        effective_at=effective_at,
        postings=booking.postings,
        reserved=booking.reserved,
        released=booking.released,
        # Whoever finds the original by its kind or reference finds what became of it too.
        kind=original.kind,
        reference=original.reference,
        metadata=command.metadata,
        target_id=original.id,
        reason=command.reason,
        reason_code=command.reason_code,
        fx=original.fx if type in ("capture", "reversal") else None,
        forced=command.force,
        shortfalls=booking.shortfalls,
        template=template_use(command, effective_at),
    )
