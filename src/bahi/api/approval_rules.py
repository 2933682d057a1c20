"""Asking the features about a command, when it is sent and again when it is approved.

A request was checked when it was proposed, which may be days ago. The writer judges an entry
afresh, but it cannot judge a settings record, so the feature that would act on one is asked.
"""

from collections.abc import Sequence

from bahi.api.feature import Feature
from bahi.domain.commands import Command, RecordSettings
from bahi.domain.errors import Code, Refusal
from bahi.domain.journal import SettingsRecord
from bahi.ledger import Books
from bahi.ledger.access.approvals import no_longer_fits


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
