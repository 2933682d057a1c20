"""What a feature gives to a server. No feature imports another, so they meet only through this."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from bahi.api.routing import Route
from bahi.domain.commands import Command
from bahi.domain.journal import SettingsRecord
from bahi.ledger import Books


@dataclass(frozen=True)
class Feature:
    name: str
    routes: Sequence[Route]
    # Raises a refusal if a change to an account, or an approved command, breaks a rule of its own.
    check_command: Callable[[Books, Command], Awaitable[None]] | None = None
    # For each action that it records, raises a refusal if an approval would now do nothing.
    check_fits: Mapping[str, Callable[[Books, SettingsRecord], Awaitable[None]]] = field(
        default_factory=dict
    )
    # Does its work on a command that has just been approved, before the approver is answered.
    after_approval: Callable[[Books, Command], Awaitable[None]] | None = None
    # Describes its work up to a day that is not yet booked, for the checklist of a close.
    loose_ends: Callable[[Books, date], Awaitable[list[str]]] | None = None
