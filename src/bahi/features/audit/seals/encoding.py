"""Encodes records in the canonical form, version 1, that docs/reference/seal-formats.md defines.

It is a stored format: seals that were made with it must verify for as long as they are kept.
"""

import pyarrow as pa
import pyarrow.compute as pc

from bahi.storage.vault.vault_layout import TABLES, Table

Rows = dict[Table, pa.Table]  # Each table's rows for a run of records.


def encode(rows: Rows) -> dict[int, bytes]:
    """Return each record's bytes, in the journal's order.

    It works a column at a time, for speed.
    """
    parts = [
        pa.table({"seq": rows[table]["seq"], "text": _encode_rows(table, rows[table])})
        for table in TABLES
        if rows[table].num_rows
    ]
    if not parts:
        return {}
    ordered = pa.concat_tables(parts).sort_by("seq")  # A stable sort.
    runs = pc.run_end_encode(ordered["seq"].combine_chunks())
    starts = pa.concat_arrays([pa.array([0], pa.int32()), runs.run_ends])
    records = pc.binary_join(pa.ListArray.from_arrays(starts, ordered["text"].combine_chunks()), "")
    return dict(zip(runs.values.to_pylist(), records.cast(pa.binary()).to_pylist(), strict=True))


def _encode_rows(table: Table, rows: pa.Table) -> pa.ChunkedArray:
    fields = []
    for name, column in zip(rows.column_names, rows.columns, strict=True):
        if column.null_count < len(column):
            text = _as_text(column)
            length = pc.binary_length(text).cast(pa.string())
            fields.append(_joined(f"{name} ", length, ":", text, "\n").fill_null(""))
    return _joined(f"[{table}]\n", *fields)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_timestamp(column.type):
        in_utc = column.cast(pa.timestamp("us")).cast(pa.string())
        return _joined(pc.replace_substring(in_utc, " ", "T"), "Z")
    if pa.types.is_binary(column.type):
        digits = [None if value is None else value.hex() for value in column.to_pylist()]
        return pa.chunked_array([digits], pa.string())
    return column.cast(pa.string())


def _joined(*parts: str | pa.ChunkedArray) -> pa.ChunkedArray:
    """Concatenate the parts row by row. A row is null if any of its parts is."""
    return pc.binary_join_element_wise(*parts, "")
