"""One shard's part of a trial balance.

A row that is made of whole groups comes from their totals, and so does each currency's total. A row
that is finer than its group, as for one seller, comes from its own accounts, a page at a time.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from bahi.domain.times import LATEST
from bahi.ledger.archive.reader import Pruned
from bahi.ledger.archive.sums import archived_part
from bahi.ledger.read.selection import Selection
from bahi.ledger.read.snapshots import Extent
from bahi.ledger.read.statements import Period
from bahi.ledger.totals.groups import OTHERS, Groups, range_of
from bahi.ledger.totals.sums import Sums, read_totals
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Pool, Row

SQL = queries.load(__file__, "reports")

Part = Row | Mapping[str, Any]  # With the columns of the query `trial_balance`.
Key = tuple[str, str, str]  # Currency, prefix and type. A currency's total has only the first.

START: Key = ("", "", "")


@dataclass(frozen=True)
class Trial:
    """A trial balance, as it is asked of one shard."""

    period: Period
    depth: int
    selection: Selection
    extent: Extent


class _FromTotals(NamedTuple):
    parts: list[Part]
    groups: Groups
    too_coarse: dict[str, set[str]]  # By currency, the groups that span several rows.


def key_of(part: Part) -> Key:
    """Return what a part is sorted and summed by."""
    return part["currency"], part["prefix"] or "", part["type"] or ""


async def page_of(trial: Trial, after: Key, limit: int, pruned: Pruned) -> list[Part]:
    """Return each currency's total, and the first rows after a key."""
    found = await _from_totals(trial.extent.shard.reports, trial, pruned)
    if found is None:
        statement = await from_accounts(trial, pruned, after, limit)
        return [*await trial.extent.shard.reports.fetch(*statement)]

    rows = [part for part in found.parts if part["prefix"] and key_of(part) > after]
    for currency, coarse in sorted(found.too_coarse.items()):
        if currency < after[0] or sum(row["currency"] < currency for row in rows) >= limit:
            continue
        lowest = after[1] if currency == after[0] else ""
        names = await _next_branches(trial, found.groups, coarse, currency, lowest, limit)
        statement = await from_accounts(trial, pruned, after, limit, (currency, names))
        rows += [row for row in await trial.extent.shard.reports.fetch(*statement) if row["prefix"]]
    return [part for part in found.parts if not part["prefix"]] + sorted(rows, key=key_of)[:limit]


async def all_from_totals(trial: Trial, pruned: Pruned) -> list[Part] | None:
    """Return every row and each currency's total, or None if some rows need their accounts."""
    found = await _from_totals(trial.extent.shard.exports, trial, pruned)
    return found.parts if found and not found.too_coarse else None


async def from_accounts(
    trial: Trial,
    pruned: Pruned,
    after: Key,
    limit: int | None,
    only: tuple[str, list[str]] | None = None,
) -> tuple[Any, ...]:
    """Return the statement that adds up every account, or `only` some branches in one currency."""
    archived = partial(archived_part, trial.extent, pruned, prefix=trial.selection.prefix)
    currency, branches = only or (None, [])
    return queries.bind(
        SQL["trial_accounts"] + (SQL["only_branches"] if only else "") + SQL["trial_balance"],
        start=trial.period.start,
        end=trial.period.end,
        archived_start=trial.period.start and await archived(trial.period.start),
        archived_end=await archived(trial.period.end),
        depth=trial.depth,
        after_currency=after[0],
        after_prefix=after[1],
        after_type=after[2],
        limit=limit,
        currency=currency,
        starts=branches,
        untils=[range_of(branch).until for branch in branches],
        **trial.selection.parameters,
        **trial.extent.parameters,
    )


async def _from_totals(pool: Pool, trial: Trial, pruned: Pruned) -> _FromTotals | None:
    start, end = trial.period.start, trial.period.end or LATEST
    instants = [start, end] if start else [end]
    totals = await read_totals(pool, trial.extent, pruned, instants, trial.selection.is_made_of)
    if totals is None:
        return None

    amounts: dict[Key, Counter[str]] = defaultdict(Counter)
    too_coarse = defaultdict(set)
    for group, closing in totals.before[end].items():
        if not trial.selection.holds(group.name):
            continue
        keys = [(group.currency, "", "")]
        if group.name == OTHERS or (
            group.name.endswith(":") and group.name.count(":") < trial.depth
        ):
            too_coarse[group.currency].add(group.name)
        else:
            keys.append((group.currency, _stem(group.name, trial.depth), group.type))
        opening = totals.before[start][group] if start else Sums()
        for key in keys:
            amounts[key]["opening"] += opening.debits - opening.credits
            amounts[key]["debits"] += closing.debits - opening.debits
            amounts[key]["credits"] += closing.credits - opening.credits
    parts: list[Part] = [
        {"currency": currency, "prefix": prefix or None, "type": type or None, **sums}
        for (currency, prefix, type), sums in amounts.items()
    ]
    return _FromTotals(parts, totals.groups, too_coarse)


async def _next_branches(
    trial: Trial, groups: Groups, coarse: set[str], currency: str, lowest: str, limit: int
) -> list[str]:
    """Return the accounts, and the branches such as `a:b:`, of these groups' next rows."""
    ranges = groups.ranges_of(coarse)
    position = lowest
    stems: set[str] = set()
    while len(stems - {lowest}) < limit:
        rows = await trial.extent.shard.reports.query(
            SQL["next_names"],
            starts=[max(names.start, position) for names in ranges if names.until > position],
            untils=[names.until for names in ranges if names.until > position],
            currency=currency,
            horizon=trial.extent.horizon,
            limit=limit + 1,
        )
        stems |= {stem for [name] in rows if (stem := _stem(name, trial.depth)) >= lowest}
        if len(rows) <= limit:
            break
        last_name = rows[-1]["name"]
        last_stem = _stem(last_name, trial.depth)
        position = range_of(last_name if last_name == last_stem else f"{last_stem}:").until
    else:
        # The row `a` comes before the row `a1`, but its account `a:b` comes after that one's.
        stems |= {last_stem[:end] for end in range(last_stem.rfind(":") + 2, len(last_stem))}

    branches = [f"{stem}:" for stem in stems if stem.count(":") + 1 == trial.depth]
    return [name for name in [*stems, *branches] if groups.group_of(name) in coarse]


def _stem(name: str, depth: int) -> str:
    return ":".join(name.split(":")[:depth])
