"""Reads each group's sums in a snapshot, on both clocks.

A cell that lies wholly inside both bounds is taken whole, and one that a bound cuts is divided.
The lowest cells that are cut, and the records that are not folded yet, are read line by line.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from bahi.domain.accounts import AccountType
from bahi.ledger.archive.bounds import Bounds
from bahi.ledger.archive.reader import Pruned
from bahi.ledger.archive.sums import archived_sums
from bahi.ledger.read.snapshots import Extent
from bahi.ledger.totals.groups import Groups
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Pool, Row

SQL = queries.load(__file__)


class Group(NamedTuple):
    """The accounts of one group that have one type and currency."""

    name: str
    type: AccountType
    currency: str


@dataclass(slots=True)
class Sums:
    """What some accounts add up to. A shared account counts as one only on its own shard."""

    accounts: int = 0
    debits: int = 0
    credits: int = 0
    pending_debits: int = 0
    pending_credits: int = 0

    def add(self, row: Row) -> None:
        """Add a row that has the same columns."""
        self.accounts += row["accounts"]
        self.debits += row["debits"]
        self.credits += row["credits"]
        self.pending_debits += row["pending_debits"]
        self.pending_credits += row["pending_credits"]


class Totals(NamedTuple):
    """A shard's groups, and their sums before each of some effective times."""

    groups: Groups
    before: dict[datetime, dict[Group, Sums]]


async def read_totals(
    pool: Pool,
    extent: Extent,
    pruned: Pruned,
    instants: Sequence[datetime],
    will_do: Callable[[Groups], bool],
    *,
    with_pending: bool = False,
) -> Totals | None:
    """Return the sums of every group, or None if the caller must add up accounts instead.

    That is so if the groups will not do, if the totals are still being built, or if they were begun
    after the moment in question had been pruned. It is also so if they would need the archive for a
    moment after all that is pruned. Pending amounts are right only if asked for.
    """
    async with (
        pool.session() as connection,
        connection.transaction(isolation="repeatable_read", readonly=True),
    ):
        edition = await connection.fetchrow(
            *queries.bind(SQL["edition"], through=extent.through, earliest=min(instants))
        )
        if edition is None or not will_do(groups := Groups(edition["prefixes"])):
            return None
        folded = _last_to_take(edition, extent.through)
        if with_pending and folded < pruned.through:
            return None
        grid = {"id": edition["id"], "top": len(edition["blocks"]), "folded": folded}
        cells = {
            before: await connection.fetch(*queries.bind(SQL["cells"], before=before, **grid))
            for before in instants
        }

    totals = Totals(groups, {})
    for before, rows in cells.items():
        sums = totals.before[before] = defaultdict(Sums)
        cut = []
        for row in rows:
            if row["is_whole"]:
                sums[Group(row["name"], row["type"], row["currency"])].add(row)
            else:
                above, through = row["first_seq"] - 1, row["last_seq"]
                cut.append(Bounds(above=above, through=through, start=row["first_at"], end=before))
        is_recent = pruned.last_effective_at is not None and before > pruned.last_effective_at
        if is_recent and any(span.above < pruned.through for span in cut):
            return None
        unfolded = [Bounds(above=folded, through=extent.through, end=before)]
        unfolded += [Bounds(above=seq - 1, through=seq, end=before) for seq in extent.late_arrivals]
        if cut or folded < extent.horizon or with_pending:
            for row in await _lines(
                pool, extent, pruned, groups, folded, cut + unfolded, with_pending
            ):
                sums[Group(groups.names[row["place"] - 1], row["type"], row["currency"])].add(row)
    return totals


def _last_to_take(edition: Row, through: int) -> int:
    """Return the last record to take from cells. It cuts no cell of the lowest level."""
    if through >= edition["folded"]:
        return int(edition["folded"])
    return int(max(through - through % edition["blocks"][0], edition["base"]))


async def _lines(
    pool: Pool,
    extent: Extent,
    pruned: Pruned,
    groups: Groups,
    folded: int,
    spans: list[Bounds],
    with_pending: bool,
) -> list[Row]:
    """Sum the postings within these bounds, and whatever else has happened since `folded`."""
    archived = await archived_sums(extent.shard.archive, pruned, spans)
    hot = [replace(span, above=max(span.above, pruned.through)) for span in spans]
    return await pool.query(
        SQL["lines"],
        shard=extent.shard.number,
        starts=groups.starts,
        folded=folded,
        with_pending=with_pending,
        aboves=[span.above for span in hot],
        throughs=[span.through for span in hot],
        froms=[span.start for span in hot],
        ends=[span.end for span in hot],
        archived_ids=list(archived),
        archived_debits=[debits for debits, _ in archived.values()],
        archived_credits=[credits for _, credits in archived.values()],
        **extent.parameters,
    )
