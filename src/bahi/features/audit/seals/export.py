"""Copies a window of a journal to the vault, once the table, the files and the replica agree.

The file of entries goes first, and claims the window: it says where that ends, and its salt.
Whoever finds it there finishes the same window, so neither a crash nor a second sealer leaves a
file that no seal will cover.
"""

import asyncio
import os
import pickle
import secrets
import tempfile
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass, replace
from typing import IO

import pyarrow as pa

from bahi.domain.errors import Code, Fault
from bahi.features.audit.auditor import Auditor, Journal
from bahi.features.audit.findings import Progress
from bahi.features.audit.seals.encoding import Rows
from bahi.features.audit.seals.manifests import Contents, File
from bahi.features.audit.seals.sealed_files import (
    Files,
    Tally,
    labels,
    open_files,
    read_labels,
    read_runs,
    runs,
)
from bahi.features.audit.seals.sealed_rows import SQL, differences, table_runs
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.storage.postgres.connections import Pool
from bahi.storage.vault import parquet_layout
from bahi.storage.vault.vault import Vault, sha256_of
from bahi.storage.vault.vault_layout import TABLES, Table, file_name

RECORDS_A_SEAL = 1_000_000  # A proof reads a whole seal.
_REPLICA_SECONDS = 10
_UNFINISHED = "against the files that an unfinished seal left in the vault"


@dataclass(frozen=True)
class Window:
    """The range of records that one seal will cover."""

    shard: int
    first: int
    last: int
    salt: bytes
    after_loss: int

    @property
    def names(self) -> dict[Table, str]:
        """Return the name in the vault of each table's file."""
        return {
            table: file_name(self.shard, table, self.first, self.after_loss) for table in TABLES
        }


@dataclass(frozen=True)
class Exported:
    """A window whose files are in the vault, with what its manifest must say of them."""

    window: Window
    contents: Contents
    files: dict[Table, File]


async def export(
    auditor: Auditor, journal: Journal, first: int, after_loss: int, goal: int, progress: Progress
) -> Exported:
    """Export the window that starts at `first`.

    If another sealer began it, it may end before or after `goal`.
    """
    last = min(goal, first + RECORDS_A_SEAL - 1)
    fresh = Window(journal.number, first, last, secrets.token_bytes(32), after_loss)
    try:
        while True:
            window = await in_thread(_claimed, auditor.vault, fresh) or fresh
            if exported := await _export(auditor, journal, window, progress):
                return exported
    finally:
        pa.default_memory_pool().release_unused()


async def _export(
    auditor: Auditor, journal: Journal, window: Window, progress: Progress
) -> Exported | None:
    """Write, compare and store a window's files. Return None if another sealer claimed it first."""
    vault = auditor.vault
    if journal.replica:
        await _wait_for(journal.replica, window.last)
    with ExitStack() as stack:
        drafts = {
            table: stack.enter_context(tempfile.TemporaryFile(dir=auditor.data)) for table in TABLES
        }
        spool = stack.enter_context(tempfile.TemporaryFile(dir=auditor.data))
        contents = await _write(journal.rows, window, drafts, spool, progress)
        for currency, total in contents.totals.items():
            if total.debits != total.credits:
                place = f"records {window.first} to {window.last}"
                raise EvidenceError(f"{place} do not sum to zero in {currency}")
        await _compare(_spooled(spool), window, drafts, "against the exported files")
        if journal.replica:
            on_replica = table_runs(journal.replica, window.first, window.last)
            await _compare(on_replica, window, drafts, "on the replica")

        await _compare_unfinished(vault, window, spool, drafts)
        for table, name in window.names.items():
            await in_thread(vault.put, name, drafts[table])
            if table == "entries" and await in_thread(_claimed, vault, window) != window:
                return None
        stored = stack.enter_context(await in_thread(open_files, vault, window.names))
        files = await in_thread(_describe, stored)
        # Another version of Arrow may have put the same rows in other bytes.
        if files != await in_thread(_describe, drafts):
            await _compare(_spooled(spool), window, stored, _UNFINISHED)
    return Exported(window, contents, files)


async def _compare_unfinished(
    vault: Vault, window: Window, spool: IO[bytes], drafts: Files
) -> None:
    """Check what an unfinished seal left, so that no file of a restored journal joins it."""
    with ExitStack() as stack:
        left: dict[Table, IO[bytes]] = {}
        for table, name in window.names.items():
            with suppress(FileNotFoundError):
                left[table] = stack.enter_context(await in_thread(vault.open, name))
        # Another's window is left to the claim that follows.
        if not left or await in_thread(_claimed, vault, window) != window:
            return
        try:
            await _compare(_spooled(spool), window, {**drafts, **left}, _UNFINISHED)
        except EvidenceError as error:
            remedy = "If the database was restored, run `bahi audit record-loss`"
            raise EvidenceError(f"{error}. {remedy}") from None


def _claimed(vault: Vault, window: Window) -> Window | None:
    with suppress(FileNotFoundError), vault.open(window.names["entries"]) as file:
        salt, last = read_labels(file)
        return replace(window, last=last, salt=salt)
    return None


async def _write(
    pool: Pool, window: Window, drafts: Files, spool: IO[bytes], progress: Progress
) -> Contents:
    """Write the draft files.

    The rows are spooled too, since comparing costs less than rehashing.
    """
    tally, marks = Tally(window.salt), labels(window.salt, window.last)
    bounds = iter(runs(window.first, window.last))

    def add(rows: Rows, first: int, last: int) -> None:
        _check_whole(rows, first, last)
        tally.add(rows)
        pickle.dump(rows, spool)
        for table, part in rows.items():
            if part.num_rows:
                writers[table].write_table(part, row_group_size=part.num_rows)

    with ExitStack() as stack:
        writers = {
            table: stack.enter_context(parquet_layout.writer(table, draft, marks))
            for table, draft in drafts.items()
        }
        async with aclosing(table_runs(pool, window.first, window.last)) as fetched:
            async for rows in fetched:
                first, last = next(bounds)
                await in_thread(add, rows, first, last)
                progress(last)
    return tally.contents()


def _check_whole(rows: Rows, first: int, last: int) -> None:
    found = Counter(rows["entries"]["seq"].to_pylist() + rows["changes"]["seq"].to_pylist())
    expected = Counter(range(first, last + 1))
    if found != expected:
        seq = min((found - expected) + (expected - found))
        raise EvidenceError(f"record {seq} is {'one too many' if found[seq] else 'missing'}")


async def _spooled(spool: IO[bytes]) -> AsyncGenerator[Rows]:
    size = spool.seek(0, os.SEEK_END)
    spool.seek(0)
    while spool.tell() < size:
        yield await in_thread(pickle.load, spool)


async def _wait_for(replica: Pool, seq: int) -> None:
    try:
        async with asyncio.timeout(_REPLICA_SECONDS):
            while (await replica.fetch(SQL["head"]))[0]["seq"] < seq:  # noqa: ASYNC110
                await asyncio.sleep(0.1)
    except TimeoutError:
        raise Fault(Code.UNAVAILABLE, f"the replica does not have record {seq} yet") from None


async def _compare(source: AsyncGenerator[Rows], window: Window, files: Files, where: str) -> None:
    filed = read_runs(files, window.first, window.last)
    async with aclosing(source):
        async for rows in source:
            for seq, how in await in_thread(differences, rows, await in_thread(next, filed), 1):
                raise EvidenceError(f"{where}, record {seq} {how}")


def _describe(files: Files) -> dict[Table, File]:
    return {
        table: File(sha256_of(file), file.seek(0, os.SEEK_END)) for table, file in files.items()
    }
