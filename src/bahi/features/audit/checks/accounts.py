"""Checks a range of accounts against their lines and the records of their terms."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from bahi.domain.times import EARLIEST, end_of_period, start_of_day
from bahi.features.audit.checks.reader import Placed, Reader, View
from bahi.features.audit.findings import Finding
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)
COUNTERS = queries.load(__file__, "counters")

_LINES_PER_RECORD = 3
_LINES_PER_ANCHOR = 128


@dataclass(frozen=True)
class Count:
    """How far some accounts have been recounted.

    Only a lone account is counted in several steps.
    """

    low: int
    high: int
    after: int = 0
    carried: str | None = None
    last_wrong_line: int = 0

    async def finish(self, view: View, through: int, *ends: str) -> list[Row]:
        """Count on through a record, and pass the result to the pieces `ends` of counters.sql."""
        is_carried = self.carried is not None and self.after >= view.pruned
        opening = "from_carried" if is_carried else "from_checkpoints"
        pieces = (opening, "every_line", "lines_of_chosen", "recount", *ends)
        return await view.fetch(
            "".join(COUNTERS[piece] for piece in pieces),
            low=self.low,
            high=self.high,
            after=self.after if is_carried else view.pruned,
            through=through,
            carried=self.carried,
            every=self.last_wrong_line > 0,
        )


async def end_of_slice(reader: Reader, low: int) -> int:
    """Return the last account of a step that begins at `low`."""
    [[high]] = await reader.journal.rows.query(
        SQL["slice"], low=low, lines=reader.step * _LINES_PER_RECORD
    )
    return int(high)


async def check_accounts(reader: Reader, low: int, high: int) -> list[Placed]:
    """Check the counters, terms, open holds, limits and anchors of a range of accounts."""
    count = await count_ahead(reader, low, high)
    async with reader.view() as view:
        rows = await count.finish(view, view.head, "compared", "differences")
        found = await _drift(view, rows, count.last_wrong_line)
        chosen = {"low": low, "high": high}
        for check, sql in (("terms", "true_terms"), ("listings", "stray_listings")):
            found += view.placed(check, await view.fetch(SQL[sql] + SQL[check], **chosen))
        periods = await running_periods(view, reader.auditor.zone)
        rows = await view.fetch(SQL["true_tallies"] + SQL["tallies"], **chosen, **periods)
        found += view.placed("tallies", rows)
    return found + await _check_anchors(reader, low, high)


async def count_ahead(reader: Reader, low: int, high: int, goal: int | None = None) -> Count:
    """Count a busy account in steps, until what is left before the head or a goal is short."""
    count = Count(low, high)
    if low < high:
        return count
    [[lines]] = await reader.journal.rows.query(SQL["lines"], id=low)
    steps = int(lines) // (reader.step * _LINES_PER_RECORD)
    if steps <= 0:
        return count
    head, pruned, *_ = await reader.bounds()
    stride = max((head - pruned) // (steps + 1), reader.step)
    while True:
        async with reader.view() as view:
            through = max(count.after, view.pruned) + stride
            if through >= (view.head if goal is None else goal):
                return count
            for carried, wrong in await count.finish(view, through, "carry"):
                count = Count(low, high, through, carried, wrong or count.last_wrong_line)
            if count.after != through:  # The account is gone.
                return count


async def running_periods(view: View, zone: ZoneInfo) -> dict[str, datetime]:
    """Return the start and end of the current day and month, over which limits count."""
    [[now]] = await view.fetch(SQL["clock"])
    today = now.astimezone(zone).date()
    return {
        "day": start_of_day(today, zone),
        "month": start_of_day(today.replace(day=1), zone),
        "day_end": end_of_period(now, "day", zone),
        "month_end": end_of_period(now, "month", zone),
    }


async def _drift(view: View, rows: Sequence[Row], wrong_earlier: int) -> list[Placed]:
    if not rows:  # Looking for rebuilds reads every notice, which each step must not do.
        return []
    names = [row["name"] for row in rows]
    rebuilt = {name: seq for name, seq in await view.fetch(SQL["rebuilt"], names=names)}  # noqa: C416
    found, shard = [], view.journal.name
    for id, name, wrong_line, differences in rows:
        if differences:
            detail = f"the counters of {name} differ from its lines: {differences}"
            found.append(Placed(id, Finding("counters", detail, shard, account=name)))
        if seq := wrong_line or wrong_earlier:
            detail = f"record {seq} is the last to give {name} a wrong running balance or version"
            # Lines written while the counters were wrong can never be changed.
            if seq <= rebuilt.get(name, 0):
                detail += "; the account has been rebuilt since"
                found.append(Placed(id, Finding("running", detail, shard, seq, name, "note")))
            else:
                found.append(Placed(id, Finding("running", detail, shard, seq, name)))
    return found


async def _check_anchors(reader: Reader, low: int, high: int) -> list[Placed]:
    limit = max(reader.step * _LINES_PER_RECORD // _LINES_PER_ANCHOR, 1)
    after = {"account_id": low, "level": -1, "until_at": EARLIEST, "until_seq": 0}
    found: dict[int, Placed] = {}
    while True:
        async with reader.view() as view:
            rows = await view.fetch(SQL["anchors"], high=high, limit=limit, **after)
        if not rows:
            return list(found.values())
        for id, level, _, seq, is_wrong, name in rows:
            if is_wrong:
                detail = (
                    f"the anchor of {name} at level {level} that ends at record {seq} "
                    f"differs from the postings that it spans"
                )
                finding = Finding("anchors", detail, reader.journal.name, seq, name)
                found.setdefault(id, Placed(id, finding))
        after = {column: rows[-1][column] for column in after}
