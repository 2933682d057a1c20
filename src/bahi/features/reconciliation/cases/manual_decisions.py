"""Records and carries out what operators decide without booking anything.

A manual decision is journalled first, and may wait there for approval. So it is checked when it is
asked for, when it is approved, and when matching carries it out. A proposal that no longer fits at
either of the later checks is declined.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from msgspec import Struct

from bahi.domain.access.callers import Caller
from bahi.domain.errors import Code, Refusal, invalid, with_amounts
from bahi.domain.journal import SettingsRecord
from bahi.features.reconciliation import store
from bahi.features.reconciliation.sources import Sources, by_id, check_operator, get_sources
from bahi.features.reconciliation.store import Pairing
from bahi.ledger import Books
from bahi.ledger.access import approvals
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Connection
from bahi.workflow import requests, settings_records
from bahi.workflow.settings_records import StoredRecord

SQL = queries.load(__file__)
LOAD = queries.load(__file__, "load")

MAX_ITEMS = 1000  # In a match by hand.

MATCH, UNMATCH, DISMISS, WITHDRAW = "match.made", "match.undone", "case.dismissed", "file.withdrawn"


class ManualDecision(Struct, frozen=True, omit_defaults=True):
    """The details of a decision. It is journalled, so add fields with defaults, and rename none."""

    reason: str
    reason_code: str | None = None
    items: tuple[str, ...] = ()
    difference: str | None = None  # A case's amount at the time when it was dismissed.


# The statements that would carry a decision out, and their parameters.
_Plan = tuple[list[str], dict[str, Any]]
_Planner = Callable[[Connection, Sources, str, ManualDecision], Awaitable[_Plan]]


async def journal(
    books: Books, caller: Caller, action: str, id: str, decision: ManualDecision, key: str | None
) -> bool:
    """Check a decision and journal it. Return True if this was a replay."""
    check_operator(caller, "deciding on a match, a case or a file")
    record = settings_records.new("rulings", action, id, decision)
    try:
        sources = (await get_sources(books)).values()
        if action != DISMISS and any(source.settings.books_money for source in sources):
            # What is matched, and which files count, decides what the ledger books by itself.
            await requests.check_four_eyes(books, caller, unless="rulings")
        await check_fits(books, record)
    except Refusal:
        if not await settings_records.is_stored(books, caller, record, key):
            raise
    return await settings_records.store(books, caller, record, key)


async def check_fits(books: Books, record: SettingsRecord) -> None:
    """Refuse a decision that could not be carried out now."""
    sources = await get_sources(books)
    async with books.bulk.session() as connection:
        outcome = await _plan_or_refusal(connection, sources, record)
    if isinstance(outcome, Refusal):
        raise outcome


async def carry_out(
    books: Books, connection: Connection, sources: Sources, stored: StoredRecord
) -> None:
    """Apply a journalled decision, or note that it no longer fits. Ignore other records."""
    if stored.record.action not in _PLANNERS:
        return
    plan = await _plan_or_refusal(connection, sources, stored.record)
    if isinstance(plan, Refusal):
        await approvals.note_passed_over(books, stored.stamp, plan)
        return
    statements, parameters = plan
    who = {"principal": stored.stamp.principal, "approver": stored.stamp.approver}
    for sql in statements:
        await store.fetch(connection, sql, **who, **parameters)


async def _plan_or_refusal(
    connection: Connection, sources: Sources, record: SettingsRecord
) -> _Plan | Refusal:
    decision = msgspec.json.decode(record.data, type=ManualDecision)
    planner = _PLANNERS[record.action]
    try:
        statements, parameters = await planner(connection, sources, record.id, decision)
    except Refusal as refusal:
        return refusal
    return statements, {"reason": decision.reason, **parameters}


async def _match(
    connection: Connection, sources: Sources, _: str, decision: ManualDecision
) -> _Plan:
    ids = sorted({store.number_in(id, "item") for id in decision.items})
    if not 2 <= len(ids) <= MAX_ITEMS:
        raise invalid(f"a match has 2 to {MAX_ITEMS:,} items")
    known = by_id(sources)
    rows = await store.fetch(connection, SQL["items"], ids=ids)
    items = [row for row in rows if row["source"] in known]
    if lost := set(ids) - {item["id"] for item in items}:
        raise store.no_such("item", f"item_{min(lost)}")
    types = {item["type"] for item in items}
    pairing: Pairing = "payout" if "payout" in types else "ledger"
    for item in items:
        if not item["is_open" if pairing == "ledger" else "is_unpaid"]:
            detail = f"item_{item['id']} is matched already, or is no part of matching"
            raise Refusal(Code.ALREADY_DECIDED, detail)

    # A payout belongs with the lines of its provider's bank.
    homes = {
        known[item["source"]].settings.bank
        if item["type"] == "payout"
        else known[item["source"]].name
        for item in items
    }
    if len(homes) > 1 or (pairing == "payout" and types != {"payout", "line"}):
        raise invalid("match a source's postings with its lines, or payouts with their bank's")
    left = sum(item["amount"] if item["type"] == "line" else -item["amount"] for item in items)
    if left and pairing == "ledger":
        currency = known[items[0]["source"]].settings.currency
        raise with_amounts(
            Code.UNBALANCED,
            "the lines come to {amount} more than the postings",
            currency,
            amount=left,
        )
    return [SQL["match"]], {"ids": ids, "pairing": pairing}


def parse_match(id: str) -> tuple[str, int]:
    """Return the pairing and the number in a match's id."""
    pairing = "payout" if id.startswith("payout") else "ledger"
    try:
        return pairing, store.number_in(id, pairing)
    except Refusal:
        raise store.no_such("match", id) from None


async def _unmatch(connection: Connection, sources: Sources, id: str, _: ManualDecision) -> _Plan:
    pairing, match = parse_match(id)
    rows = await store.fetch(connection, SQL["members"], pairing=pairing, match=match)
    if not rows or rows[0]["source"] not in by_id(sources):
        raise store.no_such("match", id)
    return [SQL["unmatch"]], {"pairing": pairing, "match": match}


async def _dismiss(connection: Connection, _: Sources, id: str, decision: ManualDecision) -> _Plan:
    number = store.number_in(id, "case")
    [case] = await store.fetch(connection, SQL["case"], id=number)
    if case["closed_at"] or str(case["reported"] - case["expected"]) != decision.difference:
        raise Refusal(Code.ALREADY_DECIDED, f"{id} has been closed, or has changed")
    if case["is_awaited"]:
        raise Refusal(Code.ALREADY_DECIDED, f"{id} has an adjusting entry under way")
    return [SQL["dismiss"]], {"id": number, "reason_code": decision.reason_code}


async def _withdraw(connection: Connection, _: Sources, id: str, __: ManualDecision) -> _Plan:
    number = store.number_in(id, "file")
    if not (rows := await store.fetch(connection, SQL["file"], id=number)):
        raise store.no_such("file", id)
    [(status, overlapping)] = rows
    if status not in ("matching", "done"):
        raise Refusal(Code.ALREADY_DECIDED, f"{id} has nothing to withdraw: it is {status}")
    if overlapping:
        raise invalid(
            f"file_{overlapping} came later and shares lines with it: withdraw that first"
        )
    steps = [LOAD["prepare_batches"], SQL["unbatch"], SQL["withdraw"], SQL["promote_repeats"]]
    return [*steps, LOAD["total_payouts"], SQL["forget_payouts"]], {"id": number}


_PLANNERS: dict[str, _Planner] = {
    MATCH: _match,
    UNMATCH: _unmatch,
    DISMISS: _dismiss,
    WITHDRAW: _withdraw,
}
ACTIONS = list(_PLANNERS)
