"""Seeks a second person's approval for the payouts that rest on an operator's file.

Anyone can make up a report, so an operator who sends one is asking for the entries that follow from
it. The file is read and matched at once. When a payout is about to be booked, its postings are
proposed in the name of each operator who sent one of its files. So it does not matter which came
first: the file, its counterpart, the source's template or the policy.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from hashlib import sha256
from typing import NamedTuple

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.access.callers import LEDGER, Caller
from bahi.domain.commands import RecordSettings
from bahi.domain.entries.legs import Legs
from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.journal import Change
from bahi.domain.text import RESERVED_KEY_PREFIX
from bahi.ledger import Books
from bahi.ledger.access import approvals, proposals
from bahi.ledger.access.proposals import ProposalState
from bahi.storage.postgres.connections import Row
from bahi.workflow import settings_records

ACTION = "payout.booked"


class Booking(Struct, frozen=True):
    """What an approver is shown. It is journalled: add fields with defaults, and rename none."""

    source: str
    payout: str
    day: date
    entries: int
    legs: Legs  # What those entries come to on each account.
    files: tuple[str, ...] = ()  # Those that the proposer sent.
    reason: str = ""


class Obstacle(NamedTuple):
    """Why a payout is not booked. It has no problem if nothing is in the way."""

    problem: str | None = None
    awaited: Sequence[str] = ()  # The ids of pending proposals.


async def are_needed(books: Books) -> bool:
    """Return whether the approval policy covers entries."""
    return "entries" in (await proposals.get_policy(books)).covers


def proposer(principal: str) -> Caller:
    """Return the caller in whose name the entries from that operator's file are proposed."""
    return Caller(principal, "operator")


async def seek(books: Books, booking: Booking, digest: str, files: Sequence[Row]) -> Obstacle:
    """Propose a booking for each sender of these files, unless that is done, and say what waits.

    One proposal would not do: of two senders, the other could approve it, with a made-up file.
    An approval holds only for this `digest` of the postings.
    """
    problems, awaited = [], []
    for sender in dict.fromkeys(file["created_by"] for file in files):
        own = {f"file_{file['id']}": file["name"] for file in files if file["created_by"] == sender}
        named = ", ".join(f"{id} ({name})" for id, name in own.items())
        reason = f"{sender} sent {named}, on which this payout of {booking.source} rests"
        asked = replace(booking, files=tuple(own), reason=reason)
        key = sha256(" ".join([digest, *own]).encode()).hexdigest()[:32]
        state = await _proposed(books, sender, asked, f"{RESERVED_KEY_PREFIX}payout-approval:{key}")
        if state and state.status != "approved":
            problems.append(
                f"{state.proposal.id} must be approved, as {sender} sent {', '.join(own)}"
            )
            awaited.append(state.proposal.id)
    remedy = "if that cannot be, withdraw the file and have it sent again"
    return Obstacle("; ".join([*problems, remedy]) if problems else None, awaited)


async def pending(books: Books) -> dict[str, Booking]:
    """Return the bookings that wait for approval, by their proposals' ids."""
    commands = {state.proposal.id: state.command for state in await proposals.every_pending(books)}
    return {
        id: msgspec.json.decode(command.instruction.data, type=Booking)
        for id, command in commands.items()
        if isinstance(command, RecordSettings) and command.instruction.action == ACTION
    }


async def withdraw(books: Books, ids: Iterable[str]) -> None:
    """Reject, in the ledger's name, the proposals that are no longer needed."""
    for id in ids:
        with suppress(Refusal):  # It has just been decided.
            await approvals.reject(
                books, LEDGER, id, "its payout has changed, or is booked or gone"
            )


async def _proposed(
    books: Books, sender: str, booking: Booking, first_key: str
) -> ProposalState | None:
    """Return the proposal of a booking, or None if the policy has just ceased to need one."""
    key = first_key
    while (state := await proposals.under_key(books, key)) and _is_withdrawn(state):
        key = f"{first_key}/{state.proposal.id}"  # A proposal keeps its key for good.
    if state:
        return state
    record = settings_records.new("entries", ACTION, booking.payout, booking)
    try:
        await settings_records.store(books, proposer(sender), record, key)
    except Refusal as refusal:
        if state := await proposals.under_key(books, key):
            return state
        raise Fault(Code.UNAVAILABLE, f"a payout was not proposed: {refusal.detail}") from None
    return await proposals.under_key(books, key)


def _is_withdrawn(state: ProposalState) -> bool:
    """Return whether the ledger itself rejected a proposal. A person's rejection stands."""
    return isinstance(state.outcome, Change) and state.outcome.stamp.principal == LEDGER.principal
