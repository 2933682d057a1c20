"""Works out the interest that an account would be paid if it closed now.

It counts every day through yesterday, whether or not that day has been ended, and all that has
been back-dated or repriced since the last end-of-day run. So the later runs will agree with it.
"""

from collections.abc import Awaitable, Callable
from datetime import date
from functools import partial

import msgspec
from msgspec import Struct

from bahi.domain.accounts import Counters, combined
from bahi.features.banking import interest
from bahi.features.banking.end_of_day import deposits, state
from bahi.features.banking.interest import InterestTerms
from bahi.features.banking.settings import Bank
from bahi.ledger import Books, periods
from bahi.ledger.periods import DAY, end_of
from bahi.ledger.read import balances
from bahi.ledger.read.chart import Bucket
from bahi.ledger.read.snapshots import Extent
from bahi.ledger.rows import fetch
from bahi.storage.postgres.connections import Row

_TotalsOn = Callable[[date], Awaitable[Counters]]  # It gives an account's totals as a day ends.


class Owed(Struct, frozen=True):
    """The interest that a closure pays. It is stored in the closure's plan."""

    amount: int = 0  # Before tax.
    ahead: int = 0  # What is not in the product's `payable` yet, since no run has accrued it.
    paid_before: int = 0


async def work_out(books: Books, bank: Bank, product: str, buckets: list[Bucket]) -> Owed:
    """Return what the account with these buckets is owed. An overpaid account is owed nothing."""
    if not (terms := bank.products[product].interest):
        return Owed()
    name, ends = buckets[0].account.terms.name, await periods.journal_ends(books)
    extents = [Extent(bucket.shard, ends[bucket.shard.number].seq, []) for bucket in buckets]
    totals_on = partial(_totals_on, books, extents, name)

    first, grains, booked, paid = bank.since, 0, 0, 0
    for deposit in await fetch(books, state.SQL["deposit"], account=name):
        booked, paid = deposits.booked(deposit), deposit["paid"]
        if await _is_still_true(books, deposit, terms, totals_on):
            first, grains = deposit["day"] + DAY, deposit["accrued"]
    yesterday = await books.today() - DAY
    if first <= yesterday:
        grains += await _earned(terms, totals_on, first, yesterday)
    earned = interest.whole(grains)
    return Owed(earned - paid, max(earned - booked, 0), paid) if earned > paid else Owed()


async def _totals_on(books: Books, extents: list[Extent], name: str, day: date) -> Counters:
    end = end_of(day, books.zone)
    return combined([(await balances.totals_at(extent, [name], end))[name] for extent in extents])


async def _is_still_true(
    books: Books, deposit: Row, terms: InterestTerms, totals_on: _TotalsOn
) -> bool:
    """Return True if nothing has been back-dated or repriced since a run last accrued for it."""
    for run in await fetch(books, state.SQL["run"], id=str(deposit["day"])):
        product = msgspec.json.decode(run["settings"], type=Bank).products[deposit["product"]]
        totals = await totals_on(deposit["day"])
        return product.interest == terms and totals.debits + totals.credits == deposit["moved"]
    return False


async def _earned(terms: InterestTerms, totals_on: _TotalsOn, first: date, last: date) -> int:
    """Return the grains that these days earn. A quiet stretch takes two reads, however long."""
    totals = await totals_on(first)
    # Debits and credits only grow, so if both ends agree, nothing moved between them.
    if first == last or totals == await totals_on(last):
        days = (first + count * DAY for count in range((last - first).days + 1))
        rate = sum(interest.daily_rate(terms, day) for day in days)
        return interest.earned(totals.credits - totals.debits, rate)
    middle = first + (last - first).days // 2 * DAY
    earlier = await _earned(terms, totals_on, first, middle)
    return earlier + await _earned(terms, totals_on, middle + DAY, last)
