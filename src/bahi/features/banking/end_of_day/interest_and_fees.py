"""Pays interest and charges fees at the end of a month or a quarter, an entry for each account.

Each is effective at the cut-off, and so in the next day: a run changes no balance that it counts.
"""

from bahi.domain.commands import Post
from bahi.domain.errors import Refusal
from bahi.features.banking import interest
from bahi.features.banking.end_of_day.state import SQL, Run, go_to, next_chunk, next_deposits
from bahi.ledger import Books
from bahi.ledger.rows import write
from bahi.storage.postgres.connections import Row
from bahi.workflow import bookings
from bahi.workflow.steps import Next


async def pay(books: Books, run: Run) -> Next:
    """Pay the next chunk of accounts. What one will not take stays owed until the next pay day."""
    chunk = await next_deposits(
        books,
        run,
        lambda product: product.interest and interest.ends(product.interest.paid_every, run.day),
    )
    if not chunk:
        return go_to("charge", "interest that was due is paid")
    due = [deposit for deposit in chunk.wanted if deposit["due"]]
    posts = {run.key("interest", deposit["account"]): _interest(run, deposit) for deposit in due}
    await _check_own_accounts(books, posts, due)
    totals, paid = run.totals(), []
    for deposit, result in zip(due, await bookings.post_all(books, posts), strict=True):
        total = totals[deposit["product"]]
        if isinstance(result, Refusal):
            total.accounts_unpaid += 1
            if deposit["closed"]:  # No later pay day will do better, so a person must act.
                account = deposit["account"]
                await bookings.announce(
                    books, "interest.unclaimed", account, f"{run.day}:{account}"
                )
        else:
            total.accounts_paid += 1
            total.interest_paid += deposit["due"]
            paid.append(deposit["account"])
    await write(books, SQL["paid"], day=run.day, accounts=paid)
    return next_chunk("it is paying interest", run, chunk, totals)


async def charge(books: Books, run: Run) -> Next:
    """Charge the next chunk of accounts their fees."""
    chunk = await next_deposits(
        books, run, lambda product: product.fee and interest.ends(product.fee.every, run.day)
    )
    if not chunk:
        return go_to("schedule", "fees that were due are charged")
    due = [deposit for deposit in chunk.wanted if not deposit["closed"]]
    posts = {run.key("fee", deposit["account"]): _fee(run, deposit) for deposit in due}
    await _check_own_accounts(books, posts, due)
    results = await bookings.post_all(books, posts)
    totals = run.totals()
    for deposit, post, result in zip(due, posts.values(), results, strict=True):
        if isinstance(result, Refusal):
            totals[deposit["product"]].fees_refused += 1
        else:
            totals[deposit["product"]].fees += post.legs[0].amount
    return next_chunk("it is charging fees", run, chunk, totals)


async def _check_own_accounts(books: Books, posts: dict[str, Post], deposits: list[Row]) -> None:
    """Wait if one of the bank's own accounts is frozen, or a whole product would miss its day."""
    customers = {deposit["account"] for deposit in deposits}
    own = [leg for post in posts.values() for leg in post.legs if leg.account not in customers]
    await bookings.check_statuses(
        books,
        debited={leg.account for leg in own if leg.amount > 0},
        credited={leg.account for leg in own if leg.amount < 0},
    )


def _interest(run: Run, deposit: Row) -> Post:
    product, amount = run.bank.products[deposit["product"]], deposit["due"]
    assert product.interest
    tax = interest.withheld(product.interest, amount)
    legs = bookings.legs(
        product.currency,
        (product.interest.payable, amount),
        (deposit["account"], tax - amount),
        (product.interest.tax or "", -tax),
    )
    return Post(legs, run.cut_off, "interest.paid", defer=True)


def _fee(run: Run, deposit: Row) -> Post:
    product = run.bank.products[deposit["product"]]
    assert product.fee
    charges = product.fee.charges
    legs = bookings.legs(
        product.currency,
        (deposit["account"], sum(charges.values())),
        *((account, -amount) for account, amount in charges.items()),
    )
    force = product.fee.if_short == "overdraw"
    return Post(legs, run.cut_off, "fee.charged", defer=True, force=force)
