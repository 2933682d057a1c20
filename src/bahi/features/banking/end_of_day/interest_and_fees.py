"""Interest paid and fees charged at the end of a month or a quarter, an entry for each account.

Each is effective at the cut-off, and so in the next day: a night changes no balance that it counts.
"""

from bahi.domain.commands import Post
from bahi.domain.errors import Refusal
from bahi.features.banking import interest
from bahi.features.banking.end_of_day.state import SQL, Night, next_deposits, then, went_on
from bahi.ledger import Books
from bahi.ledger.rows import write
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings
from bahi.workflow.steps import Next


async def pay(books: Books, night: Night) -> Next:
    """What an account will not take stays owed to it, until the next pay day."""
    chunk = await next_deposits(
        books, night, lambda it: it.interest and interest.ends(it.interest.paid_every, night.day)
    )
    if not chunk:
        return then("charge", "interest that was due is paid")
    due = [it for it in chunk if it["due"]]
    posts = {night.key("interest", it["account"]): _interest(night, it) for it in due}
    await _check_own_accounts(books, posts, due)
    totals, paid = night.totals(), []
    for deposit, result in zip(due, await bookings.post_all(books, posts), strict=True):
        total = totals[deposit["product"]]
        if isinstance(result, Refusal):
            total.accounts_unpaid += 1
            if deposit["closed"]:  # No later pay day will do better, so a person must act.
                account = deposit["account"]
                await bookings.announce(
                    books, "interest.unclaimed", account, f"{night.day}:{account}"
                )
        else:
            total.accounts_paid += 1
            total.interest_paid += deposit["due"]
            paid.append(deposit["account"])
    await write(books, SQL["paid"], day=night.day, accounts=paid)
    return went_on("it is paying interest", chunk[-1]["account"], totals)


async def charge(books: Books, night: Night) -> Next:
    chunk = await next_deposits(
        books, night, lambda it: it.fee and interest.ends(it.fee.every, night.day)
    )
    if not chunk:
        return then("schedule", "fees that were due are charged")
    due = [it for it in chunk if not it["closed"]]
    posts = {night.key("fee", it["account"]): _fee(night, it) for it in due}
    await _check_own_accounts(books, posts, due)
    results = await bookings.post_all(books, posts)
    totals = night.totals()
    for deposit, post, result in zip(due, posts.values(), results, strict=True):
        if isinstance(result, Refusal):
            totals[deposit["product"]].fees_refused += 1
        else:
            totals[deposit["product"]].fees += post.legs[0].amount
    return went_on("it is charging fees", chunk[-1]["account"], totals)


async def _check_own_accounts(books: Books, posts: dict[str, Post], deposits: list[Row]) -> None:
    """If one is frozen the night waits, or a whole product would miss its pay day."""
    customers = {it["account"] for it in deposits}
    own = [leg for post in posts.values() for leg in post.legs if leg.account not in customers]
    await bookings.check_statuses(
        books,
        debited={leg.account for leg in own if leg.amount > 0},
        credited={leg.account for leg in own if leg.amount < 0},
    )


def _interest(night: Night, deposit: Row) -> Post:
    product, amount = night.bank.products[deposit["product"]], deposit["due"]
    assert product.interest
    tax = interest.withheld(product.interest, amount)
    legs = bookings.legs(
        product.currency,
        (product.interest.payable, amount),
        (deposit["account"], tax - amount),
        (product.interest.tax or "", -tax),
    )
    return Post(legs, night.cut_off, "interest.paid", defer=True)


def _fee(night: Night, deposit: Row) -> Post:
    product = night.bank.products[deposit["product"]]
    assert product.fee
    charges = product.fee.charges
    legs = bookings.legs(
        product.currency,
        (deposit["account"], sum(charges.values())),
        *((account, -amount) for account, amount in charges.items()),
    )
    force = product.fee.if_short == "overdraw"
    return Post(legs, night.cut_off, "fee.charged", defer=True, force=force)
