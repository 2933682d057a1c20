"""Drives a closure through its steps: plan, pay the interest, move what is left, and close.

If the account changes under a round, the ledger refuses that round's next act, and another round
is planned. Each act has a derived key, so any step may be repeated.

A closure and an end-of-day run both pay interest, so only one works at a time. Each stores that it
is at work before it looks for the other, so at least one sees the other. The closure gives way.
"""

from collections.abc import Mapping
from datetime import timedelta

import msgspec

from bahi.domain.commands import ChangeAccount
from bahi.domain.decide import must_wait
from bahi.domain.errors import FINAL, Code, Refusal
from bahi.features.banking.closures import closure_plans
from bahi.features.banking.closures.closure_plans import SQL, Plan
from bahi.ledger import Books, submit_one
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings, requests
from bahi.workflow.steps import Next, Steps

MAX_ROUNDS = 10

_LOOK_AGAIN = timedelta(seconds=0.25)


async def _step(books: Books, row: Row) -> Next:
    if row["step"] in ("wait", "plan"):
        return await _plan_between_runs(books, row)
    if row["step"] == "finish":
        return await _finish(books, row)
    act = {"pay": _pay, "sweep": _sweep, "close": _close}[row["step"]]
    return await act(books, row, msgspec.json.decode(row["plan"], type=Plan))


SAGA = Steps("closures", "closure", _step)


async def _plan_between_runs(books: Books, row: Row) -> Next:
    for [day] in await fetch(books, SQL["run_at_work"]):
        return Next(f"it waits for the end of {day}", {"step": "wait"}, wait=_LOOK_AGAIN)
    if row["step"] == "wait":
        return Next("no day is being ended", {"step": "plan"})
    if row["round"] >= MAX_ROUNDS:
        return _stopped(
            books,
            Refusal(
                Code.ACCOUNT_NOT_EMPTY, f"{row['account']} keeps changing", account=row["account"]
            ),
        )
    try:
        plan = await closure_plans.make(books, row["id"], row["account"], row["payee"])
    except Refusal as refusal:
        if must_wait(refusal):
            raise
        return _stopped(books, refusal)
    encoded = msgspec.json.encode(plan).decode()
    return Next("it is planned", {"step": "pay", "round": row["round"] + 1, "plan": encoded})


async def _pay(books: Books, row: Row, plan: Plan) -> Next:
    if not plan.payment:
        return Next("no interest is due", {"step": "sweep"})
    [result] = await bookings.post_all(books, {_key(row, "interest"): plan.payment})
    if isinstance(result, Refusal):
        return _another_round(books, result)
    await write(
        books,
        SQL["note_payment"],
        account=row["account"],
        product=plan.product,
        shard=plan.shard,
        **msgspec.structs.asdict(plan.owed),
    )
    added = {
        "interest": plan.owed.amount,
        "withheld": plan.withheld,
        "moved": plan.owed.amount - plan.withheld if plan.was_closed else 0,
    }
    return _posted(row, "its interest is paid", result, added, then="sweep")


async def _sweep(books: Books, row: Row, plan: Plan) -> Next:
    if not plan.sweep:
        return Next("it holds nothing", {"step": "close"})
    [result] = await bookings.post_all(books, {_key(row, "sweep"): plan.sweep})
    if isinstance(result, Refusal):
        return _another_round(books, result)
    added = {"moved": plan.sweep.legs[0].amount}
    return _posted(row, f"its money is with {row['payee']}", result, added, then="close")


async def _close(books: Books, row: Row, plan: Plan) -> Next:
    if not plan.was_closed:
        request = bookings.request(_key(row, "close"), ChangeAccount(row["account"], "closed"))
        verdict = await submit_one(books, request)
        if isinstance(verdict.result, Refusal):
            if verdict.result.code not in FINAL:
                raise verdict.result
            return _another_round(books, verdict.result)
    return Next(f"{row['account']} is closed", {"step": "finish"})


async def _finish(books: Books, row: Row) -> Next:
    """End the schedules last, so that an account which stays open keeps them."""
    if not row["refusal"]:
        await write(books, SQL["end_schedules"], account=row["account"])
        for [id] in await fetch(books, SQL["cancelled_schedules"], account=row["account"]):
            await bookings.announce(books, "schedule.cancelled", None, id)
    event = "closure.stopped" if row["refusal"] else "closure.finished"
    await bookings.announce(books, event, row["account"], row["id"])
    note = "it has stopped" if row["refusal"] else "its schedules are ended"
    return Next(note, {"step": "done"}, wait=None)


def _key(row: Row, act: str) -> str:
    return f"{row['id']}:{act}:{row['round']}"


def _posted(row: Row, note: str, entry_id: str, added: Mapping[str, int], *, then: str) -> Next:
    totals = {column: row[column] + amount for column, amount in added.items()}
    return Next(note, {**totals, "entry_ids": [*row["entry_ids"], entry_id], "step": then})


def _another_round(books: Books, refusal: Refusal) -> Next:
    return Next(books.message_of(refusal), {"step": "plan"})


def _stopped(books: Books, refusal: Refusal) -> Next:
    reason = books.message_of(refusal)
    return Next(reason, {"step": "finish", "reason": reason, **requests.refusal_columns(refusal)})
