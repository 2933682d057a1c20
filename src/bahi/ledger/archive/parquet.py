"""A shard's files, a row group at a time. Importing it loads Arrow, and every call blocks."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from bahi.ledger.archive.bounds import Condition, SealedRange
from bahi.storage.vault.vault import Folder, Vault, sha256_of
from bahi.storage.vault.vault_layout import Table, file_name

Fields = dict[str, Any]

_SUM = pa.decimal256(76, 0)  # A sum of amounts can pass their 38 digits.
_MOST_REMEMBERED = 20_000

_found_whole: set[object] = set()


class File:
    """One open Parquet file."""

    def __init__(self, parquet: pq.ParquetFile, given_up: threading.Event) -> None:
        self._parquet = parquet
        self._given_up = given_up
        self._extremes: dict[str, list[tuple[Any, Any] | None]] = {}
        self.groups = [Group(self, number) for number in range(parquet.num_row_groups)]

    def rows(self, where: list[Condition], columns: Sequence[str] | None = None) -> list[Fields]:
        """Return the rows that meet the conditions, from every row group."""
        return [row for group in self.groups for row in group.rows(where, columns)]

    def extremes(self, column: str) -> list[tuple[Any, Any] | None]:
        """Return each row group's least and greatest value, where the file states them."""
        if column not in self._extremes:
            footer, index = self._parquet.metadata, self._parquet.schema_arrow.names.index(column)
            found = (
                footer.row_group(group.number).column(index).statistics for group in self.groups
            )
            self._extremes[column] = [
                (stats.min, stats.max) if stats is not None and stats.has_min_max else None
                for stats in found
            ]
        return self._extremes[column]

    def read(self, group: int, columns: Sequence[str] | None) -> pa.Table:
        """Read a row group, unless the caller has given up waiting."""
        if self._given_up.is_set():
            raise TimeoutError
        return self._parquet.read_row_group(group, columns, use_threads=False)


@dataclass(frozen=True)
class Group:
    """One row group of a file."""

    file: File
    number: int

    @property
    def on_seq(self) -> list[Condition]:
        """The conditions that pick the same records from another of the seal's files."""
        first, last = self.file.extremes("seq")[self.number] or (1, 0)
        return [("seq", ">=", first), ("seq", "<=", last)]

    def rows(self, where: list[Condition], columns: Sequence[str] | None = None) -> list[Fields]:
        """Return the rows that meet the conditions, with amounts as integers."""
        table = self._matching(where, columns)
        rows: list[Fields] = table.to_pylist() if table else []
        for column in ("amount", "balance_after"):
            for row in rows if rows and column in rows[0] else ():
                row[column] = None if row[column] is None else int(row[column])
        return rows

    def sums(self, where: list[Condition]) -> Iterator[tuple[int, bool, int]]:
        """Sum matching postings. Yield an account's id, whether they are debits, and the sum."""
        if table := self._matching(where, ["account_id", "amount"]):
            amounts = table["amount"].cast(_SUM)
            sides = {"id": table["account_id"], "is_debit": pc.greater(pc.sign(amounts), 0)}
            grouped = pa.table({**sides, "amount": amounts}).group_by([*sides], use_threads=False)
            for row in grouped.aggregate([("amount", "sum")]).to_pylist():
                yield row["id"], row["is_debit"], abs(int(row["amount_sum"]))

    def may_match(self, where: list[Condition]) -> bool:
        """Return False if the group's statistics rule out every row."""
        return all(
            _may_hold(self.file.extremes(column)[self.number], operator, value)
            for column, operator, value in where
        )

    def _matching(self, where: list[Condition], columns: Sequence[str] | None) -> pa.Table | None:
        if not self.may_match(where):
            return None
        needed = columns and list({*columns, *(column for column, _, _ in where)})
        return self.file.read(self.number, needed).filter(pq.filters_to_expression(where))


class Reader:
    """The archive as one piece of work reads it, with one seal's files open at a time."""

    def __init__(self, vault: Vault, shard: int, given_up: threading.Event) -> None:
        self._vault = vault
        self._shard = shard
        self._given_up = given_up
        self._stack = ExitStack()
        self._open: dict[tuple[SealedRange, Table], File] = {}

    def file(self, sealed: SealedRange, table: Table) -> File:
        """Open one of a seal's files, and check that it has not changed since it was sealed."""
        if self._given_up.is_set():
            raise TimeoutError
        if any(other != sealed for other, _ in self._open):
            self.close()
        if (sealed, table) not in self._open:
            name = file_name(self._shard, table, sealed.first_seq, sealed.after_loss)
            try:
                content = self._stack.enter_context(self._vault.open(name))
            except FileNotFoundError:
                raise OSError(f"{name} is missing") from None
            if not _is_whole(self._vault, content, getattr(sealed, f"{table}_sha256")):
                raise OSError(f"{name} has changed since it was sealed")
            self._open[sealed, table] = File(pq.ParquetFile(content), self._given_up)
        return self._open[sealed, table]

    def close(self) -> None:
        """Close the files that are open."""
        self._open.clear()
        self._stack.close()


def _is_whole(vault: Vault, content: IO[bytes], sha256: str) -> bool:
    """Check a file's hash: once for a locked object, and after each change for a local file."""
    state = os.fstat(content.fileno()) if isinstance(vault, Folder) else None
    version = (sha256, state and (state.st_ino, state.st_size, state.st_ctime_ns))
    if version not in _found_whole:
        if sha256_of(content) != sha256:
            return False
        if len(_found_whole) >= _MOST_REMEMBERED:
            _found_whole.clear()
        _found_whole.add(version)
    return True


def _may_hold(extremes: tuple[Any, Any] | None, operator: str, value: Any) -> bool:
    if extremes is None or operator == "not in":
        return True
    least, greatest = extremes
    match operator:
        case "<":
            return bool(least < value)
        case "<=":
            return bool(least <= value)
        case ">":
            return bool(greatest > value)
        case ">=":
            return bool(greatest >= value)
    return any(least <= each <= greatest for each in (value if operator == "in" else [value]))
