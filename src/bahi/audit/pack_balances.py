"""A period's balances, from sealed postings. DuckDB sums them on disk, so memory stays flat."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import IO

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import json as arrow_json

from bahi.audit import sealed_files
from bahi.audit.signing import EvidenceError
from bahi.domain.times import EPOCH, TICK
from bahi.storage import queries

SQL = queries.load("bahi.audit", "pack_balances")

_BATCHES_AT_ONCE = 32
_ROWS_A_GROUP = 100_000
_SETTINGS = {"memory_limit": "256MB", "threads": "1", "autoinstall_known_extensions": "false"}


class Balances:
    """`summed` is what the postings give, and `stated` what a pack says."""

    def __init__(self, database: duckdb.DuckDBPyConnection, start: datetime, end: datetime) -> None:
        self._database = database
        self._period = {"start": (start - EPOCH) // TICK, "end": (end - EPOCH) // TICK}
        database.execute(SQL["tables"])

    def add_postings(self, file: IO[bytes]) -> None:
        for rows in _pieces(sealed_files.batches("postings", file)):
            ticks = rows["effective_at"].cast(pa.int64())
            rows = rows.select(["account", "account_type", "currency", "amount"])
            self._load("add_postings", rows.append_column("ticks", ticks), self._period)

    def write(self, file: IO[bytes]) -> None:
        summed = self._database.sql(SQL["summed"]).to_arrow_reader(_ROWS_A_GROUP)
        with pq.ParquetWriter(file, summed.schema, compression="zstd") as writer:
            for batch in summed:
                writer.write_batch(batch)

    def add_stated(self, file: IO[bytes]) -> None:
        for rows in _pieces(pq.ParquetFile(file, pre_buffer=False).iter_batches(4096)):
            self._load("add_stated", rows, {})

    def faults(self, *, has_all_history: bool) -> list[tuple[str | None, str]]:
        """The first of them, each with its account."""
        return self._database.execute(SQL["faults"], {"whole": has_all_history}).fetchall()

    def against_close(self, file: IO[bytes], *, at_end: bool) -> tuple[int, str | None]:
        """How many accounts have another balance in a close's file, and the first of them."""
        self._database.execute(SQL["new_close"])
        if file.read(1):
            file.seek(0)
            for batch in arrow_json.open_json(file):
                self._load("add_closed", pa.table(batch), {})
        [(count, first)] = self._database.execute(SQL["unlike_close"], {"end": at_end}).fetchall()
        return count, first

    def _load(self, query: str, rows: pa.Table, parameters: dict[str, int]) -> None:
        self._database.register("piece", rows)
        self._database.execute(SQL[query], parameters)
        self._database.unregister("piece")


@contextmanager
def balances(start: datetime, end: datetime, scratch: Path | None = None) -> Iterator[Balances]:
    try:
        with (
            tempfile.TemporaryDirectory(dir=scratch) as folder,
            duckdb.connect(Path(folder) / "sums.duckdb", config={**_SETTINGS}) as database,
        ):
            yield Balances(database, start, end)
    except (duckdb.Error, pa.ArrowException) as error:
        cause = str(error).partition("\n")[0]
        raise EvidenceError(f"the balances cannot be summed ({cause})") from None


def _pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    unread = iter(batches)
    while some := list(islice(unread, _BATCHES_AT_ONCE)):
        yield pa.Table.from_batches(some)
