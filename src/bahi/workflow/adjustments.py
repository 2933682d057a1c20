"""Operators' adjustments of managed entries, as notes for their owners' histories."""

import asyncio
from collections.abc import Iterable, Sequence
from itertools import chain

from bahi.domain.access.callers import Caller, reaches
from bahi.domain.journal import EntryState, address_of
from bahi.ledger import Books, Shard
from bahi.ledger.read import records
from bahi.storage.postgres import queries
from bahi.workflow.steps import Note

SQL = queries.load(__file__)

_MOST_SHOWN = 100  # From each shard.


async def added_to(
    history: Sequence[Note],
    books: Books,
    caller: Caller,
    entry_ids: Iterable[str | None],
    references: Iterable[str] = (),
) -> list[Note]:
    """Return a history, with a note for each adjustment that the caller may see.

    The owner's entries are those with these ids, and the ledger's own with these references.
    Only the homes of those ids are asked, so that no other shard's outage hides the owner.
    """
    ids = list(filter(None, entry_ids))
    asked = {"ids": ids, "references": list(references)}
    homes = {books.shards[address_of(id).shard] for id in ids}

    async def on(shard: Shard) -> list[EntryState]:
        rows = await shard.history.query(SQL["of"], shard=shard.number, limit=_MOST_SHOWN, **asked)
        seqs = [row["seq"] for row in rows]
        return await shard.read(shard.history, records.states_at, seqs) if seqs else []

    found = chain.from_iterable(await asyncio.gather(*map(on, homes)))
    notes = [
        Note(
            entry.stamp.created_at,
            f"{entry.stamp.principal} adjusted {entry.target_id} with {entry.id}: {entry.reason}",
        )
        for entry in (state.entry for state in found)
        if entry.type == "adjustment" and all(reaches(caller, name) for name in entry.accounts)
    ]
    return sorted([*history, *notes], key=lambda note: note.at) if notes else list(history)
