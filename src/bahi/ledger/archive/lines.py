"""A page of an account's lines, from those in the tables and those that were pruned."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.times import TICK
from bahi.ledger.archive.bounds import Bounds, Condition, SealedRange
from bahi.ledger.archive.reader import Pruned, among
from bahi.ledger.read.records import Fields
from bahi.ledger.shard import Shard

if TYPE_CHECKING:
    from bahi.ledger.archive.parquet import Reader

Order = Literal["oldest_first", "newest_first", "restating"]

_OF_POSTING = ("seq", "leg", "amount", "effective_at")
_OF_ENTRY = ("seq", "created_at", "origin", "type", "kind", "reference", "metadata")


class Wanted(Struct, frozen=True):
    """The lines that one page of a statement asks of the archive."""

    account: str
    bounds: Bounds
    counts: Callable[[Fields], bool]  # Whether a posting within those bounds belongs.
    order: Order
    limit: int


def place_of(order: Order) -> Callable[[Fields], tuple[object, ...]]:
    """Return the key that sorts postings in this order."""
    if order == "restating":
        return itemgetter("seq", "leg")
    return itemgetter("effective_at", "seq", "leg")


async def with_pruned(
    shard: Shard, pruned: Pruned, wanted: Wanted, hot: Sequence[Fields]
) -> Sequence[Fields]:
    """Return a page's lines, by merging pruned ones into the `hot` ones from the tables."""
    ranges = await shard.archive.ranges(pruned, _narrowed(wanted, hot), [wanted.account])
    if not ranges:
        return hot

    def scan(reader: "Reader") -> list[Fields]:
        best = _best(reader, ranges, wanted, list(hot))
        seqs = sorted({row["seq"] for row in best if row["seq"] <= wanted.bounds.through})
        entries = {
            entry["seq"]: entry
            for sealed in ranges
            if (some := among(seqs, sealed))
            for entry in reader.file(sealed, "entries").rows([("seq", "in", some)], _OF_ENTRY)
        }
        return [{"shard": shard.number, **row, **entries.get(row["seq"], {})} for row in best]

    return await shard.archive.scan(scan)


def _best(
    reader: "Reader", ranges: list[SealedRange], wanted: Wanted, best: list[Fields]
) -> list[Fields]:
    backwards = wanted.order == "newest_first"
    step = -1 if backwards else 1
    account: Condition = ("account", "==", wanted.account)
    for sealed in ranges[::step]:
        if sealed.meets(_narrowed(wanted, best)):
            for group in reader.file(sealed, "postings").groups[::step]:
                rows = group.rows([*_narrowed(wanted, best).conditions, account], _OF_POSTING)
                best += filter(wanted.counts, rows)
                best.sort(key=place_of(wanted.order), reverse=backwards)
                del best[wanted.limit :]
    return best


def _narrowed(wanted: Wanted, best: Sequence[Fields]) -> Bounds:
    """Narrow the bounds of a full page, to the lines that would come before its last."""
    bounds = wanted.bounds
    if len(best) < wanted.limit:
        return bounds
    match wanted.order:
        case "oldest_first":
            return replace(bounds, end=min(bounds.end, best[-1]["effective_at"] + TICK))
        case "newest_first":
            return replace(bounds, start=max(bounds.start, best[-1]["effective_at"]))
        case "restating":
            return replace(bounds, through=min(bounds.through, best[-1]["seq"]))
