"""The Parquet files of a sealed range: their names, columns and order. Importing it loads Arrow.

Each seal has one file for each table, even if that is empty. A file is named by its range's first
record, and runs up to the next one's. Rows are sorted by `seq`, then `leg`. A row group has the
rows of at most RECORDS_A_GROUP records, and a record never straddles two.
"""

from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from bahi.storage.vault.vault_layout import Table

RECORDS_A_GROUP = 4096

TIME = pa.timestamp("us", "UTC")
AMOUNT = pa.decimal128(38, 0)

_ACCOUNT = [("account", pa.string()), ("account_type", pa.string()), ("currency", pa.string())]

# The tables' own columns, in their order, with JSON as the text that PostgreSQL holds.
SCHEMAS: dict[Table, pa.Schema] = {
    "entries": pa.schema(
        [
            ("seq", pa.int64()),
            ("created_at", TIME),
            ("effective_at", TIME),
            ("type", pa.string()),
            ("forced", pa.bool_()),
            ("by_operator", pa.bool_()),
            ("principal", pa.string()),
            ("approver", pa.string()),
            ("key", pa.string()),
            ("fingerprint", pa.binary()),
            ("kind", pa.string()),
            ("reference", pa.string()),
            ("source", pa.string()),
            ("metadata", pa.string()),
            ("target_id", pa.string()),
            ("reason", pa.string()),
            ("reason_code", pa.string()),
            ("expires_at", TIME),
            ("ending", pa.string()),
            ("fx", pa.string()),
            ("shortfalls", pa.string()),
            ("redrives", pa.string()),
            ("redrive_reason", pa.string()),
            ("template", pa.string()),
            ("span", pa.string()),
            ("origin", pa.string()),
        ]
    ),
    "postings": pa.schema(
        [
            ("seq", pa.int64()),
            ("effective_at", TIME),
            ("version", pa.int64()),
            ("account_id", pa.int32()),
            ("leg", pa.int16()),
            ("amount", AMOUNT),
            ("balance_after", AMOUNT),
            *_ACCOUNT,
        ]
    ),
    "reservations": pa.schema(
        [
            ("seq", pa.int64()),
            ("version", pa.int64()),
            ("account_id", pa.int32()),
            ("leg", pa.int16()),
            ("released", pa.bool_()),
            ("amount", AMOUNT),
            ("balance_after", AMOUNT),
            *_ACCOUNT,
        ]
    ),
    "changes": pa.schema(
        [
            ("seq", pa.int64()),
            ("created_at", TIME),
            ("account_id", pa.int32()),
            ("type", pa.string()),
            ("by_operator", pa.bool_()),
            ("principal", pa.string()),
            ("approver", pa.string()),
            ("key", pa.string()),
            ("fingerprint", pa.binary()),
            ("subject", pa.string()),
            ("origin", pa.string()),
        ]
    ),
}

_RISING = ("seq", "created_at", "effective_at")
_REPEATED = ("type", "principal", "kind", "account_type", "currency")
_INDEXED = (*_RISING, "account_id", "account", "kind", "reference", "target_id")


def writer(table: Table, file: IO[bytes], metadata: dict[str, str]) -> pq.ParquetWriter:
    """Return a writer of one table's Parquet file, with the encodings that keep it small."""
    schema = SCHEMAS[table]
    return pq.ParquetWriter(
        file,
        schema.with_metadata(metadata),
        compression="zstd",
        use_dictionary=[name for name in schema.names if name in _REPEATED],
        column_encoding={name: "DELTA_BINARY_PACKED" for name in schema.names if name in _RISING},
        write_statistics=[name for name in schema.names if name in _INDEXED],
    )
