"""Defines what a feature gives to a server, and asks the features about a command.

No feature imports another, so they meet only through this. A proposed command is checked again when
it is approved, which may be days later. The writer judges an entry afresh, but it cannot judge a
settings record, so the feature that would act on one is asked.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from bahi.api.routing import Route
from bahi.domain.commands import Command, RecordSettings
from bahi.domain.errors import Code, Refusal
from bahi.domain.journal import SettingsRecord
from bahi.ledger import Books
from bahi.ledger.access.approvals import no_longer_fits


@dataclass(frozen=True)
class Feature:
    """A feature's routes, and the hooks through which the ledger's own routes consult it."""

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


async def check_rules(features: Sequence[Feature], books: Books, command: Command) -> None:
    """Refuse a command that breaks a feature's rule."""
    for feature in features:
        if feature.check_command:
            await feature.check_command(books, command)


async def check_proposal(features: Sequence[Feature], books: Books, command: Command) -> None:
    """Refuse a proposed command that breaks a feature's rule, or that would now do nothing."""
    await check_rules(features, books, command)
    if isinstance(command, RecordSettings):
        for feature in features:
            await _check_fits(feature, books, command.instruction)


async def after_approval(features: Sequence[Feature], books: Books, command: Command) -> None:
    """Let the features act on an approved command, so that what the approver is told is so."""
    for feature in features:
        if feature.after_approval:
            await feature.after_approval(books, command)


async def _check_fits(feature: Feature, books: Books, record: SettingsRecord) -> None:
    try:
        if check := feature.check_fits.get(record.action):
            await check(books, record)
    except Refusal as misfit:
        if misfit.code in (Code.UNAVAILABLE, Code.OVERLOADED):
            raise
        raise no_longer_fits(misfit) from None
