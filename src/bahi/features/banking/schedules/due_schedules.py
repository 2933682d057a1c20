"""Carries out the schedules that fall due on the day that begins, as a step of the end of day."""

from datetime import timedelta

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.commands import Post
from bahi.domain.errors import Refusal
from bahi.features.banking.end_of_day.state import Run, go_to
from bahi.features.banking.schedules import recurrence
from bahi.features.banking.schedules.schedules import SQL, Plan, plan_of
from bahi.features.banking.transfers import orders
from bahi.ledger import Books
from bahi.ledger.periods import DAY
from bahi.ledger.rows import derived_id, fetch, write
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings
from bahi.workflow.steps import Next

_AT_ONCE = 500
_LOOK_AGAIN = timedelta(seconds=0.25)


class _Outcome(Struct, frozen=True):
    entry_id: str | None = None
    transfer_id: str | None = None
    reason: str | None = None  # Why it was refused.


async def carry_out(books: Books, run: Run) -> Next:
    """Make the attempts that are stored, or else store the next batch of them."""
    attempts = await fetch(books, SQL["planned"])
    if not attempts:
        if await write(books, SQL["plan"], **run.row, today=run.day + DAY, limit=_AT_ONCE):
            return Next("it is carrying out schedules")
        return go_to("issue", "schedules that were due are carried out")

    plans = {attempt: plan_of(attempt) for attempt in attempts if attempt["night"] == run.day}
    entries = {attempt: plan for attempt, plan in plans.items() if not plan.transfer}
    transfers = {attempt: plan for attempt, plan in plans.items() if plan.transfer}
    outcomes = await _post(books, run, entries) | await _transfer(books, run, transfers)
    records = [_record(attempt, plans[attempt], outcome) for attempt, outcome in outcomes.items()]
    await write(books, SQL["record"], rows=msgspec.json.encode(records).decode())
    wait = _LOOK_AGAIN if len(outcomes) < len(attempts) else timedelta()
    return Next("it is carrying out schedules", {"done": run.row["done"] + len(records)}, wait)


async def _post(books: Books, run: Run, plans: dict[Row, Plan]) -> dict[Row, _Outcome]:
    def post(attempt: Row, plan: Plan) -> Post:
        reference = plan.reference or attempt["schedule_id"]
        metadata = {"schedule_id": attempt["schedule_id"], "due_on": str(attempt["due_on"])}
        entry = bookings.entry(plan.kind, reference, plan.legs, **metadata)
        force = plan.if_short == "overdraw"
        return replace(entry, effective_at=run.cut_off, defer=True, force=force)

    posts = {
        f"{row['schedule_id']}:{row['number']}": post(row, plan) for row, plan in plans.items()
    }
    return {
        attempt: _Outcome(reason=books.message_of(result))
        if isinstance(result, Refusal)
        else _Outcome(result)
        for attempt, result in zip(plans, await bookings.post_all(books, posts), strict=True)
    }


async def _transfer(books: Books, run: Run, plans: dict[Row, Plan]) -> dict[Row, _Outcome]:
    """Make each attempt's transfer. Return the outcomes of those whose sagas have got that far."""
    outcomes, attempts, rows = {}, {}, []
    for attempt, plan in plans.items():
        assert plan.transfer
        schedule_id, due_on = attempt["schedule_id"], attempt["due_on"]
        id = attempt["transfer_id"] or derived_id(books, "tr", "turn", schedule_id, str(due_on))
        try:
            orders.check_rail(run.bank, plan.transfer)
        except Refusal as refusal:
            outcomes[attempt] = _Outcome(reason=books.message_of(refusal))
            continue
        row = orders.row_of(run.bank, plan.transfer, id, attempt["created_by"])
        retries = (attempt["tried_on"] - due_on).days
        rows.append(
            replace(row, schedule_id=schedule_id, effective_at=run.cut_off, retries=retries)
        )
        attempts[id] = attempt
    if rows:
        await orders.add(books, rows)
        encoded = msgspec.json.encode(rows).decode()
        if any(row.retries for row in rows):
            await write(books, SQL["retry_transfers"], rows=encoded)
        for decided in await fetch(books, SQL["decided_transfers"], rows=encoded):
            reason = decided["reason"] if decided["state"] == "failed" else None
            outcomes[attempts[decided["id"]]] = _Outcome(decided["entry_id"], decided["id"], reason)
    return outcomes


def _record(attempt: Row, plan: Plan, outcome: _Outcome) -> dict[str, object]:
    """Return an attempt's result. A refused occurrence is retried daily, at most until the next."""
    due_on = try_on = recurrence.next_after(plan.recurrence, attempt["due_on"])
    state = "made" if outcome.entry_id else "missed"
    tomorrow = attempt["tried_on"] + DAY
    is_in_time = (tomorrow - attempt["due_on"]).days <= plan.retry_days
    if state == "missed" and is_in_time and (due_on is None or tomorrow < due_on):
        state, due_on, try_on = "retrying", attempt["due_on"], tomorrow
    return {
        "schedule_id": attempt["schedule_id"],
        "number": attempt["number"],
        "state": state,
        "next_due_on": due_on,
        "next_try_on": try_on,
        **msgspec.structs.asdict(outcome),
    }
