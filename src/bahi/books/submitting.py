"""Handing commands to the writer, or trying them without it."""

from msgspec import Struct

from bahi.books import loading
from bahi.books.balances import Balance, present_balance
from bahi.books.ledger import Books
from bahi.domain.commands import Submission
from bahi.domain.decide import Decision, decide
from bahi.domain.journal import Entry


class DryRun(Struct, frozen=True):
    decision: Decision
    balances: list[Balance]  # Of the accounts that it would touch, afterwards.


async def submit(books: Books, submission: Submission) -> Decision:
    return await books.inbox.put(submission)


async def dry_run(books: Books, submission: Submission) -> DryRun:
    """The writer's own decision, on one snapshot, with nothing stored and no key used."""
    async with (
        books.history.session() as connection,
        connection.transaction(isolation="repeatable_read", readonly=True),
    ):
        loaded = await loading.load(connection, books.shard, books.zone, [submission])
    draft = loaded.draft
    decision = decide(draft, submission)
    entries = [record for record in draft.new_records if isinstance(record, Entry)]
    touched = dict.fromkeys(name for entry in entries for name in entry.accounts)
    return DryRun(
        decision,
        [present_balance(draft.accounts[name].terms, draft.counters[name]) for name in touched],
    )
