"""Reads a file of any kind into staging."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Protocol

from bahi.client.imports import KnownAccount
from bahi.features.imports.sources.cells import METADATA_PREFIX, account_name, is_total
from bahi.features.imports.sources.staging import Fields, Line, Problems, Staging
from bahi.files.errors import RowError
from bahi.files.options import Columns
from bahi.files.table import Row, Table

Accounts = Mapping[str, KnownAccount]
LookUp = Callable[[list[str]], Accounts]

_ROWS_AT_ONCE = 2000


class Source(Protocol):
    """How one kind of file is read. The rows that share an identity make one item."""

    columns: Columns
    account_columns: tuple[str, ...]

    def identity(self, row: Row) -> str:
        """Return what names the item to which a row belongs."""

    def fields(self, row: Row, accounts: Accounts) -> Fields:
        """Return what a row says of its item."""

    def item(self, lines: list[Line]) -> Fields:
        """Return the item that these rows make, as the API takes it."""


def stage(
    table: Table, source: Source, look_up: LookUp, staging: Staging, problems: Problems
) -> Iterator[Row]:
    """Put a table's rows into staging and their errors into `problems`, and yield after each."""
    rows = table.rows()
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        accounts = look_up(sorted({name for row in some for name in _names(row, source)}))
        for row in some:
            identity = None
            try:
                if not _is_total(row, source, accounts):
                    identity = source.identity(row)
                    staging.add(identity, row.number, source.fields(row, accounts))
            except RowError as error:
                problems.add(error.row, error.cause)
                if identity:
                    staging.add(identity, row.number, None)
            yield row


def unread(names: set[str], columns: Columns) -> list[str]:
    """Return those of a file's columns that mean nothing to this kind of import."""
    known = set(columns.names)
    takes_metadata = "metadata" in known
    return sorted(
        name for name in names - known if not (takes_metadata and name.startswith(METADATA_PREFIX))
    )


def _names(row: Row, source: Source) -> Iterator[str]:
    with suppress(RowError):  # It is met again when the row is read.
        for part in row.parts("postings") if "postings" in row else [row]:
            yield from (
                account_name(part, column) for column in source.account_columns if column in part
            )


def _is_total(row: Row, source: Source, accounts: Accounts) -> bool:
    return (
        bool(source.account_columns)
        and is_total(row, *source.account_columns)
        and "postings" not in row
        and not any(name in accounts for name in _names(row, source))
    )
