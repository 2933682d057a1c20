"""Drives an end-of-day run through its steps, and ends it with checks. Any step may be repeated."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from functools import partial

import msgspec

from bahi.domain.access.callers import LEDGER
from bahi.domain.errors import Fault
from bahi.domain.money import format_money
from bahi.features.banking import interest, settings
from bahi.features.banking.closures import closure_plans
from bahi.features.banking.end_of_day import accruals, interest_and_fees, issued_statements
from bahi.features.banking.end_of_day.state import MOST_FINDINGS, SQL, Run, go_to, load_run
from bahi.features.banking.schedules import due_schedules
from bahi.features.banking.transfers import gateway
from bahi.ledger import Books, periods
from bahi.ledger.read import balances
from bahi.ledger.read.balances import Moment
from bahi.ledger.rows import fetch
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings, shared_deposits
from bahi.workflow.steps import Next, Steps

# It is given a function that takes its progress, and returns the faults that it finds.
LedgerChecks = Callable[[Books, Callable[..., None]], Awaitable[list[str]]]

_DEPOSITS_SUMMED_AT_ONCE = 100_000
_SHOW_SECONDS = 1
_LOOK_AGAIN = timedelta(seconds=0.25)


def saga(ledger_checks: LedgerChecks) -> Steps:
    """Return the saga that drives end-of-day runs, a chunk of accounts at a time."""
    after_the_snapshot: dict[str, Callable[[Books, Run], Awaitable[Next]]] = {
        "accrue": accruals.accrue,
        "summarise": accruals.summarise,
        "pay": interest_and_fees.pay,
        "charge": interest_and_fees.charge,
        "schedule": due_schedules.carry_out,
        "issue": issued_statements.issue,
        "check": partial(_check, ledger_checks),
        "announce": _announce,
    }

    async def step(books: Books, row: Row) -> Next:
        if account := await _closure_in_the_way(books, row["step"]):
            return Next(f"it waits for the closure of {account}", wait=_LOOK_AGAIN)
        if row["step"] == "cut":
            return await _take_snapshot(books)
        return await after_the_snapshot[row["step"]](books, await load_run(books, row))

    return Steps("nights", "end_of_day", step)


async def _closure_in_the_way(books: Books, step: str) -> str | None:
    """Return an account whose closure must go first, since both would pay its interest.

    No closure begins once the snapshot is stored. One that waited for the last run goes before the
    snapshot, or a bank that is catching up could close no account.
    """
    query = {"cut": "waited_for_the_last_run", "accrue": "at_work"}.get(step)
    closures = await fetch(books, closure_plans.SQL[query]) if query else []
    return closures[0]["account"] if closures else None


async def _take_snapshot(books: Books) -> Next:
    """Store the settings and the journals' ends. What is recorded later is left to the next run."""
    bank = await settings.get(books)
    # Check the settings again, since they may have been approved long after their request.
    await settings.check_against_past_runs(books, bank)
    now = await books.now()
    await periods.drain(books)
    changes = {
        "settings": msgspec.json.encode(bank).decode(),
        "cut": [end.seq for end in await periods.journal_ends(books)],
        "cut_at": now,
    }
    return go_to("accrue", "the snapshot is taken", changes)


async def _check(ledger_checks: LedgerChecks, books: Books, run: Run) -> Next:
    findings = await _suspense(books, run)
    if findings is None:
        return Next("it waits for transfers that are at work", wait=_LOOK_AGAIN)
    findings += await settings.stranded_rails(books, await settings.get(books))
    findings += shared_deposits.faults_in_chart(books.chart, run.bank.products)
    findings += run.row["findings"]  # From the accrual.
    async with _showing_progress(books, run) as report:
        findings += await _payable(books, run, report)
        findings += await ledger_checks(books, report)
    note = f"the checks found {len(findings)} faults" if findings else "the checks found no fault"
    return go_to("announce", note, {"findings": findings[:MOST_FINDINGS]})


@asynccontextmanager
async def _showing_progress(books: Books, run: Run) -> AsyncIterator[Callable[..., None]]:
    """Yield a function that takes the progress of a long step, and store that each second."""
    shown = {"id": run.row["id"], "turn": run.row["turn"], "done": 0}

    def report(count: int, part: float | None = None) -> None:
        shown["done"] = count

    async def store() -> None:
        while True:
            await asyncio.sleep(_SHOW_SECONDS)
            with suppress(Fault):
                await fetch(books, SQL["show_progress"], **shown)

    storing = asyncio.create_task(store())
    try:
        yield report
    finally:
        storing.cancel()


async def _announce(books: Books, run: Run) -> Next:
    """Announce the run's end. A fault stops no later run, since interest must not wait for it."""
    event = "end_of_day.unsound" if run.row["findings"] else "end_of_day.finished"
    await bookings.announce(books, event, None, str(run.day))
    now = await books.now()
    return Next("the day is ended", {"step": "done", "finished_at": now}, wait=None)


async def _suspense(books: Books, run: Run) -> list[str] | None:
    """Compare each suspense with what was in flight at the snapshot. Return None if too soon."""
    at, findings = run.row["cut_at"], []
    for rail in run.bank.rails.values():
        [in_flight] = await books.bulk.query(
            gateway.SQL["in_flight"], suspense=rail.suspense, at=at
        )
        held = await balances.get_balance(books, LEDGER, rail.suspense, Moment(known_before=at))
        if _as_credit(held) != in_flight["amount"]:
            if in_flight["is_at_work"]:
                return None
            findings.append(_differs(books, held, in_flight["amount"], "in flight"))
    return findings


async def _payable(books: Books, run: Run, report: Callable[[int], None]) -> list[str]:
    unpaid: Counter[str] = Counter()
    after, read = "", 0
    while sums := await books.bulk.query(
        SQL["unpaid"], grains=interest.GRAINS, after=after, limit=_DEPOSITS_SUMMED_AT_ONCE
    ):
        unpaid.update({row["product"]: row["unpaid"] for row in sums})
        after, read = max(row["last"] for row in sums), read + sum(row["count"] for row in sums)
        report(read)
    owed: Counter[str] = Counter()
    for name, product in run.bank.products.items():
        if product.interest:
            owed[product.interest.payable] += unpaid[name]
    held = [await balances.get_balance(books, LEDGER, name, balances.NOW) for name in owed]
    return [
        _differs(books, balance, owed[balance.account], "accrued and unpaid")
        for balance in held
        if _as_credit(balance) != owed[balance.account]
    ]


def _as_credit(balance: balances.Balance) -> int:
    return balance.posted if balance.normal == "credit" else -balance.posted


def _differs(books: Books, balance: balances.Balance, expected: int, what: str) -> str:
    held = format_money(_as_credit(balance), balance.currency, books.currencies)
    due = format_money(expected, balance.currency, books.currencies)
    return f"{balance.account} holds {held}, and {due} is {what}"
