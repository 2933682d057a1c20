"""Compares what is owed to customers with the cash that is held for them."""

from contextlib import aclosing
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from bahi.domain.access.callers import Caller, require_accounts
from bahi.domain.accounts import is_under
from bahi.domain.errors import Code, Refusal
from bahi.domain.money import Amount
from bahi.ledger import Books, periods
from bahi.ledger.read.balances import Moment


class Cover(Struct):
    """What is owed to customers in one currency, and the cash that covers it."""

    currency: str
    owed: Annotated[Amount, Meta(description="The sum of the balances that are above 0")]
    accounts_owed: int
    overdrawn: Annotated[Amount, Meta(description="The sum of the others. It is not netted")]
    accounts_overdrawn: int
    cash: Amount
    surplus: Annotated[Amount, Meta(description="Cash less owed. Below 0, a shortfall")]


async def get_cover(
    books: Books, caller: Caller, liabilities: list[str], cash: list[str], moment: Moment
) -> list[Cover]:
    """Sum both sides in one snapshot. A shared account counts whole, and not bucket by bucket."""
    require_accounts(caller, liabilities + cash)
    asked = [("liability", prefix) for prefix in liabilities] + [
        ("asset", prefix) for prefix in cash
    ]
    unmatched, covers = set(asked), dict[str, Cover]()
    reader = replace(caller, prefixes=(*liabilities, *cash))
    async with aclosing(periods.every_balance(books, reader, moment)) as chunks:
        async for rows in chunks:
            for row in rows:
                name = row.prefix or ""
                matches = [
                    (type, prefix)
                    for type, prefix in asked
                    if type == row.type and is_under(name, prefix)
                ]
                if not matches:
                    continue
                unmatched.difference_update(matches)
                cover = covers.setdefault(row.currency, Cover(row.currency, 0, 0, 0, 0, 0, 0))
                if row.type == "asset":
                    cover.cash += row.closing
                elif row.closing > 0:
                    cover.owed += row.closing
                    cover.accounts_owed += 1
                elif row.closing < 0:
                    cover.overdrawn -= row.closing
                    cover.accounts_overdrawn += 1
    if unmatched:  # A mistyped prefix must not show as a surplus.
        type, prefix = min(unmatched)
        raise Refusal(Code.NOT_FOUND, f"there is no {type} account under {prefix}")
    return [replace(cover, surplus=cover.cash - cover.owed) for cover in covers.values()]
