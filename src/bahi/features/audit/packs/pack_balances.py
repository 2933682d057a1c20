"""Sums a period's balances from sealed postings."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO

import duckdb
import pyarrow.parquet as pq
from pyarrow import json as arrow_json

from bahi.domain.times import EPOCH, TICK
from bahi.features.audit import scratch_database
from bahi.features.audit.seals import sealed_files
from bahi.storage.postgres import queries

SQL = queries.load(__file__)

_ROWS_A_GROUP = 100_000


class Balances:
    """Two tables of balances: `summed` from the postings, and `stated` by a pack."""

    def __init__(self, database: duckdb.DuckDBPyConnection, start: datetime, end: datetime) -> None:
        self._database = database
        self._period = {"start": (start - EPOCH) // TICK, "end": (end - EPOCH) // TICK}
        database.execute(SQL["tables"])

    def add_postings(self, file: IO[bytes]) -> None:
        """Add a seal's file of postings to the sums."""
        batches = sealed_files.batches("postings", file)
        scratch_database.load(self._database, SQL["add_postings"], batches, **self._period)

    def write(self, file: IO[bytes]) -> None:
        """Write the summed balances as Parquet."""
        summed = self._database.sql(SQL["summed"]).to_arrow_reader(_ROWS_A_GROUP)
        with pq.ParquetWriter(file, summed.schema, compression="zstd") as writer:
            for batch in summed:
                writer.write_batch(batch)

    def add_stated(self, file: IO[bytes]) -> None:
        """Load the balances that a pack states."""
        batches = pq.ParquetFile(file, pre_buffer=False).iter_batches(4096)
        scratch_database.load(self._database, SQL["add_stated"], batches)

    def faults(self, *, has_all_history: bool) -> list[tuple[str | None, str]]:
        """Return the first ways in which the stated balances are wrong, each with its account."""
        return self._database.execute(SQL["faults"], {"whole": has_all_history}).fetchall()

    def against_close(self, file: IO[bytes], *, at_end: bool) -> tuple[int, str | None]:
        """Return how many accounts have another balance in a close's file, and the first one."""
        self._database.execute(SQL["new_close"])
        if file.read(1):
            file.seek(0)
            scratch_database.load(self._database, SQL["add_closed"], arrow_json.open_json(file))
        [(count, first)] = self._database.execute(SQL["unlike_close"], {"end": at_end}).fetchall()
        return count, first


@contextmanager
def balances(start: datetime, end: datetime, scratch: Path | None = None) -> Iterator[Balances]:
    """Open empty tables of balances for a period, in a scratch database."""
    with scratch_database.database(scratch) as database:
        yield Balances(database, start, end)
