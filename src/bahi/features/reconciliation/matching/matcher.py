"""Matches sets of items in one transaction. The rules are in rules.sql, and their order is here.

A *pairing* compares our items with theirs: a source's postings with its lines, or providers'
payouts with a bank's lines. It takes what is new or still open. What no rule matches is given a
state, and a case if it needs a person.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from bahi.features.reconciliation import store
from bahi.features.reconciliation.cases import manual_decisions
from bahi.features.reconciliation.matching import booking_approvals
from bahi.features.reconciliation.sources import (
    SET,
    Source,
    Sources,
    by_id,
    get_sources,
    providers_of,
)
from bahi.features.reconciliation.store import Pairing
from bahi.features.reconciliation.uploads import continuity
from bahi.ledger import Books
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection, Row
from bahi.workflow import settings_records

CANDIDATES = queries.load(__file__, "candidates")
RULES = queries.load(__file__, "rules")
LEFTOVERS = queries.load(__file__, "leftovers")
FINDINGS = queries.load(__file__, "findings")

_ACTIONS = [SET, booking_approvals.ACTION, *manual_decisions.ACTIONS]
_EVER = 10**6  # A number of days that sets no limit.


class _Rule(NamedTuple):
    query: str  # It proposes groups of items that may belong together.
    name: str  # As its matches show it.
    days: int
    one_sided: bool = False
    direction: int = 1
    by_batch: bool = False


@dataclass(frozen=True)
class _Step:
    """One source's part of a run. Each statement takes what it needs of the same parameters."""

    connection: Connection
    source: Source
    parameters: dict[str, object]

    async def run(self, *pieces: str, **more: object) -> list[Row]:
        return await store.fetch(self.connection, "".join(pieces), **(self.parameters | more))


async def examine(books: Books) -> bool:
    """Apply new manual decisions, match every source, and bring the cases up to date.

    Return False if there was nothing to do: no new item, no new settings record and no new day.
    """
    today = await books.today()
    [state] = await books.common.fetch(store.SQL["state"])
    is_current = (state["examined"], state["examined_on"]) == (state["last_item"], today)
    if is_current and not await settings_records.stored_after(books, _ACTIONS, state["instructed"]):
        return False
    async with store.locked(books) as connection:
        [state] = await connection.fetch(store.SQL["state"])
        records = await settings_records.stored_after(books, _ACTIONS, state["instructed"])
        sources = await get_sources(books)  # Under the lock, or a new one's items could be passed.
        for stored in records:
            await manual_decisions.carry_out(books, connection, sources, stored)
        for name in ("close_orphans", "part_orphans") if records else ():
            await store.fetch(connection, FINDINGS[name], sources=list(by_id(sources)))
        # Providers first: their matches say which batch a payment is in.
        for source in sorted(sources.values(), key=lambda source: source.is_bank):
            step = _Step(connection, source, _parameters(sources, source, state["examined"], today))
            if records or state["examined_on"] is None:
                await _check_statements(step, today)
            if source.is_bank:
                await _pair_with_payouts(step)
            else:
                await _report(step, "batches", FINDINGS["of_batches"])
            await _pair_with_postings(step)
        instructed = records[-1].stamp.seq if records else state["instructed"]
        await store.fetch(
            connection,
            store.SQL["examined"],
            instructed=instructed,
            last=state["last_item"],
            today=today,
        )
    return True


def _parameters(sources: Sources, source: Source, examined: int, today: date) -> dict[str, object]:
    settings = source.settings
    return {
        "source": source.id,
        "is_bank": source.is_bank,
        "banks": [bank.id for bank in sources.values() if bank.is_bank],
        "providers": [provider.id for provider in providers_of(sources, source)],
        "kinds": list(filter(None, [settings.template, *settings.settlement_kinds])),
        "since": settings.since or date.min,
        "near": settings.due_days,
        "window": settings.window_days,
        "owner": settings.owner,
        "term": timedelta(hours=settings.case_hours),
        "examined": examined,
        "today": today,
    }


async def _check_statements(step: _Step, today: date) -> None:
    flaws = await continuity.find_flaws(step.connection, step.source, today)
    await step.connection.execute(FINDINGS["prepare"])
    await step.connection.executemany(FINDINGS["add"], flaws)
    await _keep_cases(step, "statements")


async def _pair_with_payouts(step: _Step) -> None:
    await step.connection.execute(CANDIDATES["prepare"])
    await step.run(CANDIDATES["payouts"])
    await step.run(CANDIDATES["lines_near_payouts"])
    variance = step.source.settings.variance
    await _pair(step, "payout", variance.up_to if variance else 0)


async def _pair_with_postings(step: _Step) -> None:
    postings, lines = (
        CANDIDATES["unseen_or_open"].format(items=table)
        for table in ("recon_postings", "recon_lines")
    )
    await step.connection.execute(CANDIDATES["prepare"])
    if not step.source.is_bank:
        await step.run(postings, CANDIDATES["find_settlements"])
    await step.run(postings, CANDIDATES["postings"])
    await step.run(lines, CANDIDATES["lines"])
    if step.parameters["providers"]:
        await step.run(CANDIDATES["batch_settlements"])
    await _pair(step, "ledger", 0)


async def _pair(step: _Step, pairing: Pairing, tolerance: int) -> None:
    await step.connection.execute(CANDIDATES["analyse"])
    if step.source.is_bank:
        await step.run(CANDIDATES["key_by_batch"])
    await step.run(CANDIDATES["plain_pairs"], pairing=pairing)
    await step.connection.execute(CANDIDATES["analyse"])
    await step.run(CANDIDATES["put_ours_to_work"])
    await step.run(CANDIDATES["put_theirs_to_work"])

    async def match(rule: _Rule, tolerance: int) -> None:
        await step.connection.execute(CANDIDATES["analyse_work"])
        options = rule._asdict() | {"tolerance": tolerance, "pairing": pairing}
        await step.run(rule.query, RULES["make"], **options)

    if pairing == "ledger":
        await match(_Rule(RULES["resolved"], "resolved", _EVER, one_sided=True), 0)
        for sql in (RULES["reversed"], RULES["rebooked"]):
            await match(_Rule(sql, "offset", _EVER, one_sided=True), 0)
    [[has_lines]] = await step.run(CANDIDATES["has_lines"])
    for rule in _by_reference(step.source) if has_lines else ():
        await match(rule, tolerance)
    await step.run(CANDIDATES["mark_copies" if pairing == "ledger" else "drop_others"])
    by_amount = has_lines and step.source.matches_on_amount
    for by_batch in (False, True) if by_amount else ():
        sql, days = RULES["clusters"] + RULES["amount_alone"], step.source.settings.due_days
        await match(_Rule(sql, "amount", days, by_batch=by_batch), 0)
    await _judge_leftovers(step, pairing, by_amount)


def _by_reference(source: Source) -> Iterator[_Rule]:
    """Yield the rules that go by reference, nearest in time first, since a payment may recur."""
    near, window = source.settings.due_days, source.settings.window_days
    yield _Rule(RULES["same_day"], "reference", 0)
    for days in (near, window):
        for direction in (1, -1):
            yield _Rule(RULES["in_date_order"], "reference", days, direction=direction)
    for name in ("key_and_sign", "key", "several_keys"):
        yield _Rule(RULES[name], "reference", window)


async def _judge_leftovers(step: _Step, pairing: Pairing, by_amount: bool) -> None:
    await step.connection.execute(f"{LEFTOVERS['prepare']}; {CANDIDATES['analyse_work']}")
    take = LEFTOVERS["take"]
    await step.run(LEFTOVERS["same_key"], take)
    for by_batch in (False, True) if by_amount else ():
        near = {"by_batch": by_batch, "days": step.source.settings.due_days}
        await step.run(RULES["clusters"], LEFTOVERS["same_amount"], take, **near)
    await step.run(LEFTOVERS["lone_ours"], take)
    if pairing == "ledger":  # Most of a bank's lines are no payout.
        await step.run(LEFTOVERS["lone_lines"], take)
    await step.connection.execute(LEFTOVERS["analyse"])
    await _report(step, pairing, LEFTOVERS["findings"])
    await step.run(LEFTOVERS["keep"], pairing=pairing)


async def _report(step: _Step, scope: str, finding: str) -> None:
    await step.connection.execute(FINDINGS["prepare"])
    await step.run(finding)
    await _keep_cases(step, scope)


async def _keep_cases(step: _Step, scope: str) -> None:
    await step.connection.execute(FINDINGS["analyse"])
    for name in ("close", "change", "open"):
        await step.run(FINDINGS[name], scope=scope)
