"""Keeps a clearing account's open items by reference, once their postings are pruned.

A pruning adds what it takes to the items, in its own transaction. An account can still be behind:
it was made a clearing account after a pruning, or format version 1 pruned it. Its postings are then
read back from the archive, a seal at a time.
"""

import threading
from collections import Counter
from contextlib import closing
from datetime import datetime
from typing import NamedTuple

from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.findings import Finding
from bahi.features.audit.vault_access import in_thread
from bahi.ledger.archive.bounds import Bounds, SealedRange
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection
from bahi.storage.vault.vault import Vault

SQL = queries.load(__file__)


class _Line(NamedTuple):
    reference: str
    effective_at: datetime
    seq: int
    amount: int


async def add_pruned(owner: Connection, after: int, through: int) -> None:
    """Add the postings that a pruning is about to take to their accounts' items."""
    rows = await owner.fetch(*queries.bind(SQL["accounts"] + SQL["advance_all"], through=through))
    if ids := [id for [id] in rows]:
        sql = SQL["lines_in_tables"] + SQL["add_lines"]
        await owner.execute(*queries.bind(sql, ids=ids, after=after, through=through))


async def is_behind(journal: Journal, name: str) -> bool:
    """Return whether an account has pruned postings that its items do not count yet."""
    sql = SQL["accounts"] + SQL["behind"] + SQL["named"]
    return bool(await journal.rows.query(sql, name=name))


async def catch_up(auditor: Auditor, journal: Journal, name: str | None = None) -> None:
    """Read back the items of each account that is behind, or of one. It may be cut short."""
    sql = SQL["accounts"] + SQL["behind"] + (SQL["named"] if name else "")
    while behind := await journal.rows.query(sql, name=name):
        for id, after, last_pruned in behind:
            await _catch_up_account(auditor.vault, journal, id, after, last_pruned)


async def _catch_up_account(
    vault: Vault, journal: Journal, id: int, after: int, last_pruned: int
) -> None:
    ranges = await _ranges(journal, after, last_pruned)
    if not ranges:
        raise OSError(f"the archive lists no file for record {last_pruned}")
    for sealed in ranges:
        bounds = Bounds(above=after, through=min(sealed.last_seq, last_pruned))
        lines = await in_thread(_read_lines, vault, journal.number, sealed, bounds, id)
        advance = queries.bind(SQL["advance_one"], id=id, after=after, through=bounds.through)
        async with journal.rows.session() as connection, connection.transaction():
            if not await connection.fetch(*advance):
                return
            await connection.execute(
                *queries.bind(
                    SQL["lines_given"] + SQL["add_lines"],
                    id=id,
                    references=[line.reference for line in lines],
                    times=[line.effective_at for line in lines],
                    seqs=[line.seq for line in lines],
                    amounts=[line.amount for line in lines],
                )
            )
        after = bounds.through


async def check_items(auditor: Auditor, journal: Journal) -> list[Finding]:
    """Compare each account's kept items with its postings in the archive."""
    findings = []
    for id, name in await journal.rows.fetch(SQL["kept"]):
        async with (
            journal.rows.session() as connection,
            connection.transaction(isolation="repeatable_read", readonly=True),
        ):
            through = await connection.fetchval(*queries.bind(SQL["through"], id=id))
            rows = await connection.fetch(*queries.bind(SQL["items"], id=id))
        unexplained = Counter({reference: int(amount) for reference, amount in rows})
        bounds = Bounds(through=through or 0)
        for sealed in await _ranges(journal, 0, bounds.through):
            lines = await in_thread(_read_lines, auditor.vault, journal.number, sealed, bounds, id)
            for line in lines:
                unexplained[line.reference] -= line.amount
                if not unexplained[line.reference]:
                    del unexplained[line.reference]
        if unexplained:
            detail = f"the open items kept for {name} differ from its postings in the archive"
            findings.append(Finding("archive", detail, journal.name, account=name))
    return findings


async def _ranges(journal: Journal, after: int, through: int) -> list[SealedRange]:
    rows = await journal.rows.query(SQL["files"], after=after, through=through)
    return [SealedRange(*row) for row in rows]


def _read_lines(
    vault: Vault, shard: int, sealed: SealedRange, bounds: Bounds, account_id: int
) -> list[_Line]:
    """Return an account's postings in one seal's files, which must have their sealed hashes."""
    from bahi.ledger.archive.parquet import Reader

    with closing(Reader(vault, shard, threading.Event())) as reader:
        postings = reader.file(sealed, "postings").rows(
            [*bounds.on_seq, ("account_id", "==", account_id)], ["seq", "effective_at", "amount"]
        )
        if not postings:
            return []
        seqs = {posting["seq"] for posting in postings}
        references = {
            entry["seq"]: entry["reference"] or ""
            for group in reader.file(sealed, "entries").groups
            for entry in group.rows(bounds.on_seq, ["seq", "reference"])
            if entry["seq"] in seqs
        }
    return [
        _Line(references[row["seq"]], row["effective_at"], row["seq"], row["amount"])
        for row in postings
    ]
