"""Marking each product's interest `payable` as managed, so that nobody posts to it by hand."""

import msgspec

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import ChangeAccount, Request, Submission
from bahi.domain.entries.ownership import INTEREST
from bahi.domain.errors import Refusal
from bahi.features.banking import settings
from bahi.features.banking.settings import Bank
from bahi.ledger import Books, submit
from bahi.ledger.read import chart
from bahi.workflow import settings_records
from bahi.workflow.bookings import verdicts


async def mark(books: Books) -> None:
    """Mark the payables of today's settings, and free those that only earlier settings had.

    It is also a job, since settings may be approved long after they were asked for.
    """
    given = await settings_records.stored_after(books, [settings.ACTION], 0)
    history = [_payables(msgspec.json.decode(each.record.data, type=Bank)) for each in given]
    for name in sorted(set().union(*history)):
        manager = INTEREST if name in history[-1] else None
        buckets = await chart.find_buckets(books, name)
        if buckets and buckets[0].account.terms.managed_by != manager:
            request = Request(ChangeAccount(name, managed_by=manager), LEDGER)
            [verdict] = verdicts(await submit(books, Submission((request,))))
            if isinstance(verdict.result, Refusal):
                raise verdict.result


def _payables(bank: Bank) -> set[str]:
    return {product.interest.payable for product in bank.products.values() if product.interest}
