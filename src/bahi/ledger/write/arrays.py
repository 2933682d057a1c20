"""Sending rows to PostgreSQL as one array for each column, in the notation of save.sql.

Each array goes as its literal. That is several times as quick as asyncpg's own encoding, and is
done while the batch before is being written.
"""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import msgspec

_COLUMN = re.compile(r"@(?P<rare>\??)(?P<name>\w+)::(?P<type>\w+)")


class Query(NamedTuple):
    """One query of a WITH list, and its arguments by name."""

    sql: str
    arguments: dict[str, str]


class _Column(NamedTuple):
    parameter: str
    is_rare: bool
    literal: Callable[[Sequence[Any]], str]


def query_for(name: str, sql: str, rows: Sequence[tuple[object, ...]]) -> Query:
    """Return the query that saves these rows, which have a value for each column that it marks."""
    arguments, uses_rare = {}, False
    for column, values in zip(_columns_of(name, sql), zip(*rows, strict=True), strict=True):
        if values.count(None) == len(values):
            arguments[column.parameter] = "{}"  # `unnest` fills in the nulls.
        else:
            arguments[column.parameter] = column.literal(values)
            uses_rare |= column.is_rare
    return Query(_expanded(name, sql, uses_rare), arguments)


def of_text(values: Sequence[str | None]) -> str:
    """Return the literal of an array of any text. Within quotes, only these two are special."""
    elements = [
        "NULL" if text is None else '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        for text in values
    ]
    return "{" + ",".join(elements) + "}"


def _of_bytes(values: Sequence[bytes | None]) -> str:
    elements = ["NULL" if value is None else "\\\\x" + value.hex() for value in values]
    return "{" + ",".join(elements) + "}"


def _of_plain_values(values: Sequence[object]) -> str:
    """Return the literal of numbers, times or names of types, which JSON spells the same way."""
    return "{" + msgspec.json.encode(values)[1:-1].decode() + "}"


_LITERALS: dict[str, Callable[[Sequence[Any]], str]] = {
    "text": of_text,
    "json": of_text,
    "bytea": _of_bytes,
}


@cache
def _columns_of(name: str, sql: str) -> list[_Column]:
    return [
        _Column(
            f"{name}_{mark['name']}",
            bool(mark["rare"]),
            _LITERALS.get(mark["type"], _of_plain_values),
        )
        for mark in _COLUMN.finditer(sql)
    ]


@cache
def _expanded(name: str, sql: str, uses_rare: bool) -> str:
    def expression(mark: re.Match[str]) -> str:
        if mark["rare"] and not uses_rare:
            return f"NULL::{mark['type']} AS {mark['name']}"
        return f"unnest(${name}_{mark['name']}::text::{mark['type']}[]) AS {mark['name']}"

    return f"save_{name} AS (\n{_COLUMN.sub(expression, sql)})"
