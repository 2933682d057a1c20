"""Works out what closing a customer's account would post now, or why it cannot be closed."""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.accounts import Condition, Counters, Terms, combined, posted_balance
from bahi.domain.commands import Post
from bahi.domain.errors import (
    Code,
    Quarantined,
    Refusal,
    invalid,
    invalid_field,
    with_amounts,
)
from bahi.domain.sharding.messages import Reserve
from bahi.domain.sharding.reserves import in_transit, without_reserves
from bahi.features.banking import interest, settings
from bahi.features.banking.closures import interest_owed
from bahi.features.banking.closures.interest_owed import Owed
from bahi.features.banking.settings import Bank, Product
from bahi.ledger import Books
from bahi.ledger.read import chart, records
from bahi.ledger.read.chart import Bucket
from bahi.ledger.rows import fetch
from bahi.storage.postgres import queries
from bahi.workflow import bookings

SQL = queries.load(__file__, "closures")


class Plan(Struct, frozen=True):
    """One round of a closure. It is a stored format."""

    product: str
    shard: int
    owed: Owed
    withheld: int
    payment: Post | None  # It pays the interest.
    sweep: Post | None  # It moves all that the account then holds.
    was_closed: bool  # Then it takes no posting, and its interest goes straight to the payee.


async def make(books: Books, id: str, account: str, payee: str) -> Plan:
    """Plan the entries of the closure `id`, or raise the refusal that stands in its way."""
    bank = await settings.get(books)
    if not (buckets := await chart.find_buckets(books, account)):
        raise chart.no_such_account(account)
    terms, counters = buckets[0].account.terms, combined([bucket.counters for bucket in buckets])
    if not (name := bank.product_of(terms)):
        raise invalid(
            f"{account} is not a customer's account: close it by changing its status",
            account=account,
        )
    await _check_payee(books, bank, terms, payee)
    await _check_at_rest(books, terms, buckets)

    product, was_closed = bank.products[name], terms.status == "closed"
    owed = await interest_owed.work_out(books, bank, name, buckets)
    withheld = interest.withheld(product.interest, owed.amount) if product.interest else 0
    balance = posted_balance(terms, counters)
    left = 0 if was_closed else balance + owed.amount - withheld
    if left < 0:
        raise with_amounts(
            Code.ACCOUNT_NOT_EMPTY,
            "{account} is overdrawn by {amount} after its interest",
            terms.currency,
            account=account,
            amount=-left,
        )

    payment = None
    if owed.amount:
        payment = _payment(id, product, owed, withheld, payee if was_closed else account)
        # The account's own ceiling and limits must not keep back what leaves it at once.
        payment = replace(payment, force=not was_closed and bool(terms.ceiling or terms.limits))
        await _try_out(books, id, payment)
    if balance > 0:
        await _try_out(books, id, _sweep(id, terms, payee, balance))
    sweep = _sweep(id, terms, payee, left) if left else None
    if sweep and not terms.shared:
        sweep = replace(sweep, conditions=(Condition(account, "posted", min=0, max=0),))
    return Plan(name, buckets[0].shard.number, owed, withheld, payment, sweep, was_closed)


async def _check_payee(books: Books, bank: Bank, terms: Terms, payee: str) -> None:
    if payee == terms.name:
        raise invalid_field("to", "must be another account")
    if payee in bank.payables or any(payee == rail.suspense for rail in bank.rails.values()):
        raise invalid(
            f"{payee} is a rail's suspense or interest payable, and for nothing else", account=payee
        )
    await bookings.terms_of(books, payee, terms.currency)
    await bookings.check_statuses(books, credited=[payee])


async def _check_at_rest(books: Books, terms: Terms, buckets: list[Bucket]) -> None:
    if terms.status not in ("open", "closed"):
        raise Refusal(Code.ACCOUNT_FROZEN, f"{terms.name} is frozen", account=terms.name)
    if terms.quarantined:
        raise Quarantined(
            Code.UNAVAILABLE,
            f"{terms.name} is in quarantine until it is rebuilt",
            account=terms.name,
        )
    unsettled = [bucket for bucket in buckets if _has_pending(bucket.counters)]
    if any([await _has_open_hold(bucket) for bucket in unsettled]):
        raise Refusal(Code.ACCOUNT_NOT_EMPTY, f"{terms.name} has an open hold", account=terms.name)
    if terms.status == "open":
        for id, state in await fetch(books, SQL["undecided_transfer"], account=terms.name):
            detail = (
                f"the transfer {id} of {terms.name} is {state}: cancel it, or await its outcome"
            )
            raise Refusal(Code.ACCOUNT_NOT_EMPTY, detail, account=terms.name)
    if unsettled:
        raise in_transit(terms.name)


def _has_pending(counters: Counters) -> bool:
    return bool(counters.pending_debits or counters.pending_credits)


async def _has_open_hold(bucket: Bucket) -> bool:
    """Return whether more is pending than is set aside for other shards' entries."""
    name = bucket.account.terms.name
    [row] = await bucket.shard.lookups.query(SQL["with_reserves"], account=name)
    reserves = [msgspec.json.decode(text, type=Reserve) for text in row["reserves"]]
    return _has_pending(without_reserves(name, records.counters_of(row), reserves))


async def _try_out(books: Books, id: str, post: Post) -> None:
    """Raise the refusal that an entry would meet, before any of the round's money has moved."""
    if isinstance(refusal := (await bookings.trial(books, f"{id}:trial", post)).result, Refusal):
        raise refusal


def _payment(id: str, product: Product, owed: Owed, withheld: int, to: str) -> Post:
    assert product.interest
    legs = bookings.legs(
        product.currency,
        (product.interest.payable, owed.amount - owed.ahead),
        (product.interest.expense, owed.ahead),
        (to, withheld - owed.amount),
        (product.interest.tax or "", -withheld),
    )
    return bookings.entry("interest.paid", id, legs)


def _sweep(id: str, terms: Terms, payee: str, amount: int) -> Post:
    legs = bookings.legs(terms.currency, (terms.name, amount), (payee, -amount))
    return bookings.entry("closure", id, legs)
