"""Searching pruned entries, in recorded order."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller, reaches
from bahi.domain.sharding.clearing import is_clearing
from bahi.ledger.archive.bounds import Bounds, Condition, SealedRange
from bahi.ledger.archive.reader import Archive, Pruned
from bahi.ledger.read.records import Fields

if TYPE_CHECKING:
    from bahi.ledger.archive.parquet import Reader

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_text: Callable[[str], str | None] = msgspec.json.Decoder(str | None).decode


class Wanted(Struct, frozen=True, kw_only=True):
    """The entries that a search asks of the archive."""

    bounds: Bounds
    where: list[Condition]
    columns: Sequence[str] = ()  # That `passes` needs.
    passes: Callable[[Fields], bool]
    account_id: int | None = None  # That it has a line on.
    caller: Caller | None = None  # Who must reach the accounts of all its lines.
    newest_first: bool
    limit: int


async def find(archive: Archive, pruned: Pruned, wanted: Wanted) -> list[Fields]:
    """Return the `seq`, `created_at` and `origin` of each pruned entry that is wanted."""
    ranges = await archive.ranges(pruned, wanted.bounds)
    return await archive.scan(partial(_first, ranges, wanted)) if ranges else []


def text_at(document: str | None, name: str) -> str | None:
    """Return what PostgreSQL's `document ->> name` would."""
    value = _members(document).get(name) if document else None
    text = "null" if value is None else bytes(value).decode()
    return _text(text) if text.startswith(('"', "null")) else text


def _first(ranges: list[SealedRange], wanted: Wanted, reader: "Reader") -> list[Fields]:
    return list(islice(_matches(reader, ranges, wanted), wanted.limit))


def _matches(reader: "Reader", ranges: list[SealedRange], wanted: Wanted) -> Iterator[Fields]:
    step = -1 if wanted.newest_first else 1
    columns = ["seq", "created_at", "origin", *wanted.columns]
    for sealed in ranges[::step]:
        for group in reader.file(sealed, "entries").groups[::step]:
            where = wanted.bounds.conditions + wanted.where
            if wanted.account_id is not None and group.may_match(where):
                lines = _lines(
                    reader, sealed, [*group.on_seq, ("account_id", "==", wanted.account_id)]
                )
                where.append(("seq", "in", [line["seq"] for line in lines]))
            rows = list(filter(wanted.passes, group.rows(where, columns)))
            if rows and wanted.caller and wanted.caller.prefixes:
                hidden = {
                    line["seq"]
                    for line in _lines(reader, sealed, group.on_seq)
                    if not is_clearing(line["account"])
                    and not reaches(wanted.caller, line["account"])
                }
                rows = [row for row in rows if row["seq"] not in hidden]
            yield from rows[::step]


def _lines(reader: "Reader", sealed: SealedRange, where: list[Condition]) -> list[Fields]:
    files = reader.file(sealed, "postings"), reader.file(sealed, "reservations")
    return [line for file in files for line in file.rows(where, ["seq", "account"])]
