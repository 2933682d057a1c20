"""Accrues a day's interest on each closing balance, and on all changes to earlier balances.

After each run, what an account has ever accrued is just what it would be if worked out afresh
from that run's view. So an entry or a rate may be back-dated, by any number of days.
"""

from collections import Counter
from datetime import date

import msgspec
from msgspec.structs import replace

from bahi.domain.accounts import Counters
from bahi.domain.entries.legs import Leg, netted
from bahi.domain.times import TICK
from bahi.features.banking import interest
from bahi.features.banking.end_of_day.state import (
    ACCOUNTS_AT_ONCE,
    MOST_FINDINGS,
    SQL,
    Chunk,
    Run,
    View,
    go_to,
    next_chunk,
)
from bahi.features.banking.interest import InterestTerms
from bahi.ledger import Books
from bahi.ledger.periods import DAY, end_of
from bahi.ledger.read import balances
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings
from bahi.workflow.steps import Next


async def accrue(books: Books, run: Run) -> Next:
    """Accrue the day's interest for the next chunk of accounts."""
    shard = run.row["shard"]
    if shard == len(run.view.snapshot):
        return go_to("summarise", "interest is accrued")
    if not (chunk := await _next_accounts(books, run, shard)):
        return Next("it is accruing", {"shard": shard + 1, "passed": ""})

    accounts = [row for row in chunk.wanted if not row["shared"]]
    names = [row["name"] for row in accounts]
    extent = run.view.on(books, shard)
    closings = await balances.totals_at(extent, names, run.cut_off) if names else {}
    known = {row["account"]: row for row in await fetch(books, SQL["known"], accounts=names)}
    back_dated = {
        row["name"]
        for row in accounts
        if _has_new_past(row, closings[row["name"]], known.get(row["name"]))
    }
    true_ups = await _true_ups(books, run, accounts, back_dated)
    rates = {name: _rate(run.view, name, run.day) for name in run.bank.products}
    totals, rows = run.totals(), []
    for account in accounts:
        name, product = account["name"], account["product"]
        if closings[name] == Counters():
            continue  # It has had no posting yet.
        row = known.get(name)
        if row and row["day"] >= run.day:  # This chunk was cut short, and is being repeated.
            earned = row["earned"]
        else:
            grains = interest.earned(_balance(closings[name]), rates[product]) + true_ups[name]
            rows.append(_deposit(run, account, row, closings[name], grains))
            earned = rows[-1]["earned"]
        totals[product].accounts += 1
        totals[product].interest_accrued += earned
    encoded = msgspec.json.encode(rows).decode()
    await write(books, SQL["accrue"], rows=encoded, day=run.day, shard=shard)
    findings = [*run.row["findings"], *await _stopped(books, chunk.wanted)][:MOST_FINDINGS]
    return next_chunk("it is accruing", run, chunk, totals, {"findings": findings})


async def summarise(books: Books, run: Run) -> Next:
    """Book the accruals as one entry in the day's last instant, as they are that day's expense."""
    legs = []
    for name, totals in run.totals().items():
        if terms := run.bank.products[name].interest:
            amount, currency = totals.interest_accrued, totals.currency
            legs += [Leg(terms.expense, amount, currency), Leg(terms.payable, -amount, currency)]
    if not netted(legs):
        return go_to("pay", "there is no interest to book")
    post = bookings.entry("interest.accrued", str(run.day), netted(legs))
    post = replace(post, effective_at=run.cut_off - TICK, defer=True)
    entry_id = await bookings.insist(books, run.key("accrual"), post)
    return go_to("pay", "the accrual is booked", {"entry_id": entry_id})


async def _stopped(books: Books, accounts: list[Row]) -> list[str]:
    """Report those of the accounts whose interest has stopped because they are shared."""
    shared = [row["name"] for row in accounts if row["shared"] and row["status"] != "closed"]
    return [
        f"{deposit['account']} is shared, so it gets no interest until it is closed: "
        f"use `bahi accounts close` to pay it and move it to a new account"
        for deposit in (await fetch(books, SQL["known"], accounts=shared) if shared else [])
    ]


def _deposit(
    run: Run, account: Row, before: Row | None, closing: Counters, grains: int
) -> dict[str, object]:
    accrued, paid, ahead = (before[name] if before else 0 for name in ("accrued", "paid", "ahead"))
    earned = interest.whole(accrued + grains) - interest.whole(accrued)
    booked_by_closure = min(max(earned, 0), ahead)
    terms = run.bank.products[account["product"]].interest
    is_pay_day = terms and interest.ends(terms.paid_every, run.day)
    # If a true-up leaves it overpaid, that nets against later interest.
    unpaid = max(interest.whole(accrued + grains) - paid, 0)
    return {
        "account": account["name"],
        "product": account["product"],
        "closing": _balance(closing),
        "moved": closing.debits + closing.credits,
        "closed": account["status"] == "closed",
        "accrued": accrued + grains,
        "earned": earned - booked_by_closure,
        "ahead": ahead - booked_by_closure,
        "due": unpaid if is_pay_day else 0,
    }


def _has_new_past(account: Row, closing: Counters, before: Row | None) -> bool:
    """Return True if anything was back-dated since the last run. Debits and credits only grow."""
    earlier: int = closing.debits + closing.credits - account["moved_in_the_day"]
    return earlier > (before["moved"] if before else 0)


async def _true_ups(
    books: Books, run: Run, accounts: list[Row], back_dated: set[str]
) -> Counter[str]:
    """Return the grains owed for earlier days, going back day by day while the views differ."""
    owed: Counter[str] = Counter()
    if not (last := run.last):
        return owed
    now_extent, last_extent = (view.on(books, run.row["shard"]) for view in (run.view, last))
    repriced = {name: _first_repriced(run, last, name) for name in run.bank.products}
    products = {
        row["name"]: row["product"]
        for row in accounts
        if run.bank.products[row["product"]].interest
        if row["name"] in back_dated or repriced[row["product"]] < run.day
    }
    day = run.day - DAY
    while products and day >= run.bank.since:
        end = end_of(day, books.zone)
        now = await balances.totals_at(now_extent, list(products), end)
        was = await balances.totals_at(last_extent, list(products), end)
        rates = {
            product: (_rate(run.view, product, day), _rate(last, product, day))
            for product in repriced
        }
        for name, product in products.items():
            rate, last_rate = rates[product]
            owed[name] += interest.earned(_balance(now[name]), rate)
            owed[name] -= interest.earned(_balance(was[name]), last_rate)
        # Debits and credits only grow: where both agree, nothing was back-dated further.
        products = {
            name: product
            for name, product in products.items()
            if now[name] != was[name] or repriced[product] < day
        }
        day -= DAY
    return owed


def _first_repriced(run: Run, last: View, product: str) -> date:
    day = run.bank.since
    if _terms(run.view, product) == _terms(last, product):
        return run.day
    while day < run.day and _rate(run.view, product, day) == _rate(last, product, day):
        day += DAY
    return day


def _rate(view: View, product: str, day: date) -> int:
    return interest.daily_rate(_terms(view, product), day)


def _terms(view: View, product: str) -> InterestTerms | None:
    return view.bank.products[product].interest if product in view.bank.products else None


def _balance(totals: Counters) -> int:
    return totals.credits - totals.debits


async def _next_accounts(books: Books, run: Run, shard: int) -> Chunk | None:
    products = run.bank.products
    rows = await books.shards[shard].history.query(
        SQL["accounts"],
        products=list(products),
        prefixes=[product.prefix for product in products.values()],
        currencies=[product.currency for product in products.values()],
        shard=shard,
        through=run.view.snapshot[shard],
        start=end_of(run.day - DAY, books.zone),
        end=run.cut_off,
        after=run.row["passed"],
        limit=ACCOUNTS_AT_ONCE,
    )
    covered = [row for row in rows if row["product"]]
    return Chunk(covered, len(rows), rows[-1]["name"]) if rows else None
