"""A night's interest: on each closing balance, and on all that has changed about earlier ones.

After each night, what an account has ever accrued is just what it would be if worked out afresh
from that night's view. So an entry or a rate may be back-dated, by any number of days.
"""

from collections import Counter
from datetime import date

import msgspec
from msgspec.structs import replace

from bahi.domain.accounts import Counters
from bahi.domain.entries.legs import Leg, netted
from bahi.domain.times import TICK
from bahi.features.banking import interest
from bahi.features.banking.end_of_day.state import ACCOUNTS_AT_ONCE, SQL, Night, View, then, went_on
from bahi.features.banking.interest import InterestTerms
from bahi.ledger import Books
from bahi.ledger.periods import DAY, end_of
from bahi.ledger.read import balances
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings
from bahi.workflow.steps import Next


async def accrue(books: Books, night: Night) -> Next:
    shard = night.row["shard"]
    if shard == len(night.view.cut):
        return then("summarise", "interest is accrued")
    accounts = await _next_accounts(books, night, shard)
    if not accounts:
        return Next("it is accruing", {"shard": shard + 1, "passed": ""})

    names = [it["name"] for it in accounts]
    closings = await balances.totals_at(night.view.on(books, shard), names, night.cut_off)
    known = {it["account"]: it for it in await fetch(books, SQL["known"], accounts=names)}
    back_dated = {
        it["name"]
        for it in accounts
        if _has_new_past(it, closings[it["name"]], known.get(it["name"]))
    }
    true_ups = await _true_ups(books, night, accounts, back_dated)
    rates = {name: _rate(night.view, name, night.day) for name in night.bank.products}
    totals, rows = night.totals(), []
    for account in accounts:
        name, product = account["name"], account["product"]
        if closings[name] == Counters():
            continue  # It has had no posting yet.
        row = known.get(name)
        if row and row["day"] >= night.day:  # This chunk was cut short, and is being repeated.
            earned = row["earned"]
        else:
            grains = interest.earned(_balance(closings[name]), rates[product]) + true_ups[name]
            rows.append(_deposit(night, account, row, closings[name], grains))
            earned = rows[-1]["earned"]
        totals[product].accounts += 1
        totals[product].interest_accrued += earned
    encoded = msgspec.json.encode(rows).decode()
    await write(books, SQL["accrue"], rows=encoded, day=night.day, shard=shard)
    return went_on("it is accruing", names[-1], totals)


async def summarise(books: Books, night: Night) -> Next:
    """One entry, in the day's last instant, since the expense is that day's."""
    legs = []
    for name, totals in night.totals().items():
        if terms := night.bank.products[name].interest:
            amount, currency = totals.interest_accrued, totals.currency
            legs += [Leg(terms.expense, amount, currency), Leg(terms.payable, -amount, currency)]
    if not netted(legs):
        return then("pay", "there is no interest to book")
    post = bookings.entry("interest.accrued", str(night.day), netted(legs))
    post = replace(post, effective_at=night.cut_off - TICK, defer=True)
    entry_id = await bookings.insist(books, night.key("accrual"), post)
    return then("pay", "the accrual is booked", {"entry_id": entry_id})


def _deposit(
    night: Night, account: Row, before: Row | None, closing: Counters, grains: int
) -> dict[str, object]:
    accrued, paid, ahead = (before[name] if before else 0 for name in ("accrued", "paid", "ahead"))
    earned = interest.whole(accrued + grains) - interest.whole(accrued)
    booked_by_closure = min(max(earned, 0), ahead)
    terms = night.bank.products[account["product"]].interest
    is_pay_day = terms and interest.ends(terms.paid_every, night.day)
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
    """Debits and credits only grow, so all but the day's own must be what the last night saw."""
    earlier: int = closing.debits + closing.credits - account["moved_in_the_day"]
    return earlier > (before["moved"] if before else 0)


async def _true_ups(
    books: Books, night: Night, accounts: list[Row], back_dated: set[str]
) -> Counter[str]:
    """In grains. Each account is followed back, a day at a time, while the two views differ."""
    owed: Counter[str] = Counter()
    if not (last := night.last):
        return owed
    now_cut, last_cut = (view.on(books, night.row["shard"]) for view in (night.view, last))
    repriced = {name: _first_repriced(night, last, name) for name in night.bank.products}
    products = {
        it["name"]: it["product"]
        for it in accounts
        if night.bank.products[it["product"]].interest
        if it["name"] in back_dated or repriced[it["product"]] < night.day
    }
    day = night.day - DAY
    while products and day >= night.bank.since:
        end = end_of(day, books.zone)
        now = await balances.totals_at(now_cut, list(products), end)
        was = await balances.totals_at(last_cut, list(products), end)
        rates = {it: (_rate(night.view, it, day), _rate(last, it, day)) for it in repriced}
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


def _first_repriced(night: Night, last: View, product: str) -> date:
    day = night.bank.since
    if _terms(night.view, product) == _terms(last, product):
        return night.day
    while day < night.day and _rate(night.view, product, day) == _rate(last, product, day):
        day += DAY
    return day


def _rate(view: View, product: str, day: date) -> int:
    return interest.daily_rate(_terms(view, product), day)


def _terms(view: View, product: str) -> InterestTerms | None:
    return view.bank.products[product].interest if product in view.bank.products else None


def _balance(totals: Counters) -> int:
    return totals.credits - totals.debits


async def _next_accounts(books: Books, night: Night, shard: int) -> list[Row]:
    products = night.bank.products
    statement = queries.bind(
        SQL["accounts"],
        products=list(products),
        prefixes=[it.prefix for it in products.values()],
        currencies=[it.currency for it in products.values()],
        shard=shard,
        through=night.view.cut[shard],
        start=end_of(night.day - DAY, books.zone),
        end=night.cut_off,
        after=night.row["passed"],
        limit=ACCOUNTS_AT_ONCE,
    )
    return await books.shards[shard].history.fetch(*statement)
