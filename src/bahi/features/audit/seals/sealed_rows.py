"""Reads a range's rows from PostgreSQL, and finds where they differ from its sealed files."""

import asyncio
import io
from collections.abc import AsyncGenerator

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from bahi.features.audit.seals.encoding import Rows, encode
from bahi.features.audit.seals.sealed_files import runs
from bahi.features.audit.signing_keys import EvidenceError
from bahi.features.audit.vault_access import in_thread
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Pool
from bahi.storage.vault.parquet_layout import SCHEMAS
from bahi.storage.vault.vault_layout import TABLES, Table

SQL = queries.load(__file__, "seals")

_BEFORE_ALL = -(2**63) + 1  # So that a row put ahead of the journal's first is seen.


async def table_runs(pool: Pool, first: int, last: int) -> AsyncGenerator[Rows]:
    """Yield the rows of each run of records, fetching the next while one is in use."""
    [now, *later] = runs(first, last)
    fetching = asyncio.create_task(_fetch(pool, *now))
    try:
        for run in later:
            rows = await fetching
            fetching = asyncio.create_task(_fetch(pool, *run))
            yield rows
        yield await fetching
    finally:
        fetching.cancel()
        await asyncio.gather(fetching, return_exceptions=True)


async def encoded_record(pool: Pool, seq: int) -> bytes | None:
    """Return one record in the canonical encoding, or None if the tables lack it."""
    return encode(await _fetch(pool, seq, seq)).get(seq)


def unpruned(rows: Rows, through: int) -> Rows:
    """Drop the rows that a pruning through this record takes away."""
    return {
        table: part if table == "changes" else part.filter(pc.greater(part["seq"], through))
        for table, part in rows.items()
    }


def up_to(rows: Rows, last: int) -> Rows:
    """Drop the rows after this record."""
    return {table: part.filter(pc.less_equal(part["seq"], last)) for table, part in rows.items()}


def differences(found: Rows, filed: Rows, most: int) -> list[tuple[int, str]]:
    """Return the first records that differ, each with words that can follow "record 7"."""
    if found == filed:
        return []
    ours, theirs = encode(found), encode(filed)
    differing = [seq for seq in sorted({*ours, *theirs}) if ours.get(seq) != theirs.get(seq)]
    return [
        (seq, _how(seq, found, filed) if seq in ours else "is missing") for seq in differing[:most]
    ]


def _how(seq: int, found: Rows, filed: Rows) -> str:
    ways = []
    for table in TABLES:
        ours, theirs = (
            rows[table].filter(pc.equal(rows[table]["seq"], seq)) for rows in (found, filed)
        )
        if len(ours) != len(theirs):
            ways.append(f"{table} ({len(ours)} rows, not {len(theirs)})")
        else:
            ways += [f"{table}.{name}" for name in ours.column_names if ours[name] != theirs[name]]
    return "differs in " + ", ".join(ways)


async def _fetch(pool: Pool, first: int, last: int) -> Rows:
    # Through COPY, so that no value becomes a Python object on the server's event loop.
    blocks: dict[Table, io.BytesIO] = {table: io.BytesIO() for table in TABLES}
    async with pool.session() as connection:
        for table, block in blocks.items():
            query = queries.bind(SQL[table], first=first if first > 1 else _BEFORE_ALL, last=last)
            await connection.copy_from_query(*query, output=block, format="csv")
    try:
        return await in_thread(lambda: {table: _parse(table, blocks[table]) for table in TABLES})
    except pa.ArrowInvalid as error:
        raise EvidenceError(
            f"one of records {first} to {last} has a value that the ledger never writes ({error})"
        ) from None


def _parse(table: Table, block: io.BytesIO) -> pa.Table:
    schema, size = SCHEMAS[table], block.tell()
    if not size:
        return schema.empty_table()
    rows = csv.read_csv(
        pa.BufferReader(block.getvalue()),
        csv.ReadOptions(column_names=schema.names, block_size=size + 1, use_threads=False),
        csv.ParseOptions(newlines_in_values=True),
        csv.ConvertOptions(
            column_types=schema,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
            true_values=["t"],
            false_values=["f"],
        ),
    )
    if "fingerprint" not in schema.names:
        return rows
    raw = [digits and bytes.fromhex(digits.decode()) for digits in rows["fingerprint"].to_pylist()]
    place = schema.get_field_index("fingerprint")
    return rows.set_column(place, "fingerprint", pa.array(raw, pa.binary()))
