"""What pruned postings add to a past balance.

That is the sum of those inside its bounds, and also the account's checkpoint less those outside.
The way with fewer files is taken, so a balance in the hot window reads none.
"""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from bahi.domain.errors import invalid
from bahi.domain.times import LATEST
from bahi.ledger.archive.bounds import Bounds, Condition, SealedRange
from bahi.ledger.archive.reader import Archive, Pruned
from bahi.ledger.read.snapshots import Extent

if TYPE_CHECKING:
    from bahi.ledger.archive.parquet import Reader

MAX_ACCOUNTS = 500_000

_Piece = tuple[Bounds, list[Condition]]
_Reads = list[tuple[SealedRange, list[Condition]]]


async def archived_part(
    extent: Extent,
    pruned: Pruned,
    before: datetime | None,
    *,
    names: Sequence[str] | None = None,
    prefix: str | None = None,
) -> str | None:
    """Return the argument `archived` of the SQL function `totals`, for some accounts or all."""
    if not pruned.through:
        return None
    accounts: list[Condition] = [("account", "in", names)] if names else []
    if prefix:  # A few more accounts than those under it would do no harm.
        accounts += [("account", ">=", prefix), ("account", "<", f"{prefix};")]

    async def reads_for(pieces: list[_Piece]) -> _Reads:
        return [
            (sealed, bounds.conditions + more + accounts)
            for bounds, more in pieces
            for sealed in await extent.shard.archive.ranges(pruned, bounds, names)
        ]

    inside, outside = _pieces(extent, pruned, before or LATEST)
    reads, sign = await reads_for(outside), -1
    if reads and len(fewer := await reads_for(inside)) < len(reads):
        reads, sign = fewer, 1
    sums = await extent.shard.archive.scan(partial(_sums, reads, sign)) if reads else {}
    part = {"through": pruned.through, "from_checkpoints": sign < 0, "add": sums}
    return msgspec.json.encode(part).decode()


async def archived_sums(
    archive: Archive, pruned: Pruned, spans: Sequence[Bounds]
) -> dict[int, list[int]]:
    """Return each account's debits and credits, over the pruned postings within these bounds."""
    spans = [replace(span, through=min(span.through, pruned.through)) for span in spans]
    spans = [span for span in spans if span.above < span.through]
    if not spans:
        return {}
    around = Bounds(
        above=min(span.above for span in spans), through=max(span.through for span in spans)
    )
    reads = [
        (sealed, span.conditions)
        for sealed in await archive.ranges(pruned, around)
        for span in spans
        if sealed.meets(span)
    ]
    return await archive.scan(partial(_sums, reads, 1)) if reads else {}


def _pieces(extent: Extent, pruned: Pruned, end: datetime) -> tuple[list[_Piece], list[_Piece]]:
    """Split the pruned postings into those that count and those that do not."""
    through = min(extent.through, pruned.through)
    late = [seq for seq in extent.late_arrivals if seq <= pruned.through]
    inside: list[_Piece] = [
        (Bounds(through=through, end=end), []),
        (Bounds(above=through, through=max(late, default=0), end=end), [("seq", "in", late)]),
    ]
    not_late: list[Condition] = [("seq", "not in", late)] if late else []
    outside: list[_Piece] = [
        (Bounds(through=pruned.through, start=end), []),
        (Bounds(above=through, through=pruned.through, end=end), not_late),
    ]
    return inside, outside


def _sums(reads: _Reads, sign: int, reader: "Reader") -> dict[int, list[int]]:
    sums: dict[int, list[int]] = {}
    for sealed, where in reads:
        for group in reader.file(sealed, "postings").groups:
            for account_id, is_debit, amount in group.sums(where):
                sums.setdefault(account_id, [0, 0])[0 if is_debit else 1] += sign * amount
            if len(sums) > MAX_ACCOUNTS:
                raise invalid(
                    f"this needs the archived postings of more than {MAX_ACCOUNTS:,} accounts on "
                    f"one shard: ask for a prefix at a time, or query the Parquet files"
                )
    return sums
