"""Matching, set-wise and in one transaction. The rules are in rules.sql, and their order is here.

A *pairing* sets ours against theirs: a source's postings against its lines, or providers' payouts
against a bank's lines. It takes what is new or still open, and what no rule matches is judged.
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
_EVER = 10**6  # In days.


class _Rule(NamedTuple):
    lots: str  # The SQL that proposes them.
    name: str  # As its matches show it.
    days: int
    one_sided: bool = False
    direction: int = 1
    by_batch: bool = False


@dataclass(frozen=True)
class _Pass:
    """One source's turn. Every statement takes what it needs of the same parameters."""

    connection: Connection
    source: Source
    parameters: dict[str, object]

    async def run(self, *pieces: str, **more: object) -> list[Row]:
        return await store.fetch(self.connection, "".join(pieces), **(self.parameters | more))


async def examine(books: Books) -> bool:
    """Whether there was anything to look at: new items, new instructions, or a new day."""
    today = await books.today()
    [state] = await books.common.fetch(store.SQL["state"])
    is_current = (state["examined"], state["examined_on"]) == (state["last_item"], today)
    if is_current and not await settings_records.stored_after(books, _ACTIONS, state["instructed"]):
        return False
    async with store.locked(books) as connection:
        [state] = await connection.fetch(store.SQL["state"])
        given = await settings_records.stored_after(books, _ACTIONS, state["instructed"])
        sources = await get_sources(books)  # Under the lock, or a new one's items could be passed.
        for it in given:
            await manual_decisions.carry_out(books, connection, sources, it)
        for step in ("close_orphans", "part_orphans") if given else ():
            await store.fetch(connection, FINDINGS[step], sources=list(by_id(sources)))
        # Providers first: their matches say which batch a payment is in.
        for source in sorted(sources.values(), key=lambda it: it.is_bank):
            turn = _Pass(connection, source, _parameters(sources, source, state["examined"], today))
            if given or state["examined_on"] is None:
                await _check_statements(turn, today)
            if source.is_bank:
                await _pair_with_payouts(turn)
            else:
                await _report(turn, "batches", FINDINGS["of_batches"])
            await _pair_with_postings(turn)
        instructed = given[-1].stamp.seq if given else state["instructed"]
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
        "banks": [it.id for it in sources.values() if it.is_bank],
        "providers": [it.id for it in providers_of(sources, source)],
        "kinds": list(filter(None, [settings.template, *settings.settlement_kinds])),
        "since": settings.since or date.min,
        "near": settings.due_days,
        "window": settings.window_days,
        "owner": settings.owner,
        "term": timedelta(hours=settings.case_hours),
        "examined": examined,
        "today": today,
    }


async def _check_statements(turn: _Pass, today: date) -> None:
    flaws = await continuity.find_flaws(turn.connection, turn.source, today)
    await turn.connection.execute(FINDINGS["prepare"])
    await turn.connection.executemany(FINDINGS["add"], flaws)
    await _keep_cases(turn, "statements")


async def _pair_with_payouts(turn: _Pass) -> None:
    await turn.connection.execute(CANDIDATES["prepare"])
    await turn.run(CANDIDATES["payouts"])
    await turn.run(CANDIDATES["lines_near_payouts"])
    variance = turn.source.settings.variance
    await _pair(turn, "payout", variance.up_to if variance else 0)


async def _pair_with_postings(turn: _Pass) -> None:
    postings, lines = (
        CANDIDATES["unseen_or_open"].format(items=table)
        for table in ("recon_postings", "recon_lines")
    )
    await turn.connection.execute(CANDIDATES["prepare"])
    if not turn.source.is_bank:
        await turn.run(postings, CANDIDATES["find_settlements"])
    await turn.run(postings, CANDIDATES["postings"])
    await turn.run(lines, CANDIDATES["lines"])
    if turn.parameters["providers"]:
        await turn.run(CANDIDATES["batch_settlements"])
    await _pair(turn, "ledger", 0)


async def _pair(turn: _Pass, pairing: Pairing, tolerance: int) -> None:
    await turn.connection.execute(CANDIDATES["analyse"])
    if turn.source.is_bank:
        await turn.run(CANDIDATES["key_by_batch"])
    await turn.run(CANDIDATES["plain_pairs"], pairing=pairing)
    await turn.connection.execute(CANDIDATES["analyse"])
    await turn.run(CANDIDATES["put_ours_to_work"])
    await turn.run(CANDIDATES["put_theirs_to_work"])

    async def match(rule: _Rule, tolerance: int) -> None:
        await turn.connection.execute(CANDIDATES["analyse_work"])
        options = rule._asdict() | {"tolerance": tolerance, "pairing": pairing}
        await turn.run(rule.lots, RULES["make"], **options)

    if pairing == "ledger":
        await match(_Rule(RULES["resolved"], "resolved", _EVER, one_sided=True), 0)
        for sql in (RULES["reversed"], RULES["rebooked"]):
            await match(_Rule(sql, "offset", _EVER, one_sided=True), 0)
    [[has_lines]] = await turn.run(CANDIDATES["has_lines"])
    for rule in _by_reference(turn.source) if has_lines else ():
        await match(rule, tolerance)
    await turn.run(CANDIDATES["mark_copies" if pairing == "ledger" else "drop_others"])
    by_amount = has_lines and turn.source.matches_on_amount
    for by_batch in (False, True) if by_amount else ():
        sql, days = RULES["clusters"] + RULES["amount_alone"], turn.source.settings.due_days
        await match(_Rule(sql, "amount", days, by_batch=by_batch), 0)
    await _judge_leftovers(turn, pairing, by_amount)


def _by_reference(source: Source) -> Iterator[_Rule]:
    """The nearest in time first, since one reference and amount may recur."""
    near, window = source.settings.due_days, source.settings.window_days
    yield _Rule(RULES["same_day"], "reference", 0)
    for days in (near, window):
        for direction in (1, -1):
            yield _Rule(RULES["in_turn"], "reference", days, direction=direction)
    for name in ("key_and_sign", "key", "several_keys"):
        yield _Rule(RULES[name], "reference", window)


async def _judge_leftovers(turn: _Pass, pairing: Pairing, by_amount: bool) -> None:
    await turn.connection.execute(f"{LEFTOVERS['prepare']}; {CANDIDATES['analyse_work']}")
    take = LEFTOVERS["take"]
    await turn.run(LEFTOVERS["same_key"], take)
    for by_batch in (False, True) if by_amount else ():
        near = {"by_batch": by_batch, "days": turn.source.settings.due_days}
        await turn.run(RULES["clusters"], LEFTOVERS["same_amount"], take, **near)
    await turn.run(LEFTOVERS["lone_ours"], take)
    if pairing == "ledger":  # Most of a bank's lines are no payout.
        await turn.run(LEFTOVERS["lone_lines"], take)
    await turn.connection.execute(LEFTOVERS["analyse"])
    await _report(turn, pairing, LEFTOVERS["findings"])
    await turn.run(LEFTOVERS["keep"], pairing=pairing)


async def _report(turn: _Pass, scope: str, finding: str) -> None:
    await turn.connection.execute(FINDINGS["prepare"])
    await turn.run(finding)
    await _keep_cases(turn, scope)


async def _keep_cases(turn: _Pass, scope: str) -> None:
    await turn.connection.execute(FINDINGS["analyse"])
    for step in ("close", "change", "open"):
        await turn.run(FINDINGS[step], scope=scope)
