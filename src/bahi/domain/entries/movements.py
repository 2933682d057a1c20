"""Carries out any command that moves or reserves money, and redrives one that was refused."""

from msgspec.structs import replace

from bahi.domain.commands import (
    Amend,
    Capture,
    FollowUp,
    Movement,
    Post,
    Redrive,
    Refund,
    Request,
    Reverse,
    Void,
)
from bahi.domain.draft import Draft
from bahi.domain.entries import holds, ownership, postings, returns
from bahi.domain.errors import Code, Refusal, quoted
from bahi.domain.journal import Entry


def move(draft: Draft, request: Request, movement: Movement) -> Entry:
    """Carry out a movement, unless it acts on an entry that a feature manages."""
    if isinstance(movement, FollowUp):
        objection = ownership.objection_to(draft, request, movement)
        if objection:
            # A step that nobody could take is refused for that, such as on a hold that has ended.
            _move(draft.fork(), request, movement)
            raise objection
    return _move(draft, request, movement)


def _move(draft: Draft, request: Request, movement: Movement) -> Entry:
    match movement:
        case Post():
            return postings.post(draft, request, movement)
        case Capture():
            return holds.capture(draft, request, movement)
        case Amend():
            return holds.amend(draft, request, movement)
        case Void():
            return holds.void(draft, request, movement)
        case Reverse():
            return returns.reverse(draft, request, movement)
        case Refund():
            return returns.refund(draft, request, movement)


def redrive(draft: Draft, request: Request, command: Redrive) -> Entry:
    """Try a refused movement again. Its entry claims the refused key, so only one attempt posts."""
    posted = draft.claims.get(command.refused_key)
    if isinstance(posted, Entry):
        raise Refusal(
            Code.ALREADY_REDRIVEN, f"{quoted(command.refused_key)} was redriven as {posted.id}"
        )
    if posted:
        raise Refusal(Code.ALREADY_REDRIVEN, f"{quoted(command.refused_key)} is already used")
    # The first caller's right to force is not the operator's.
    attempt = move(draft, request, replace(command.movement, force=command.force))
    entry = replace(attempt, redrives=command.refused_key, redrive_reason=command.reason)
    draft.claims[command.refused_key] = entry
    return entry
