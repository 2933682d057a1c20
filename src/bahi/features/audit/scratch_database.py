"""Provides a scratch DuckDB database, which sums on disk to keep memory flat. Every call blocks."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa

from bahi.features.audit.signing_keys import EvidenceError

_BATCHES_AT_ONCE = 32
_SETTINGS = {"memory_limit": "256MB", "threads": "1", "autoinstall_known_extensions": "false"}


@contextmanager
def database(scratch: Path | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open a temporary database in the folder `scratch`, and raise its errors as EvidenceError."""
    with tempfile.TemporaryDirectory(dir=scratch) as folder, database_in(Path(folder)) as opened:
        yield opened


@contextmanager
def database_in(folder: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    """Open or make the database in a folder, and raise its errors as EvidenceError."""
    try:
        with duckdb.connect(folder / "sums.duckdb", config={**_SETTINGS}) as opened:
            opened.execute("SET enable_progress_bar = false")
            yield opened
    except (duckdb.Error, pa.ArrowException) as error:
        cause = str(error).partition("\n")[0]
        raise EvidenceError(f"the balances cannot be summed ({cause})") from None


def load(
    database: duckdb.DuckDBPyConnection,
    sql: str,
    batches: Iterable[pa.RecordBatch],
    **parameters: int,
) -> None:
    """Run a statement on a few batches at a time, which it reads as the table `piece`."""
    unread = iter(batches)
    while some := list(islice(unread, _BATCHES_AT_ONCE)):
        database.register("piece", pa.Table.from_batches(some))
        database.execute(sql, parameters)
        database.unregister("piece")
