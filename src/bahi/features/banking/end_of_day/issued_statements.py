"""Issuing statements. Each opens as the last one closed, and ends at its own night's cut."""

import msgspec

from bahi.domain.times import start_of_day
from bahi.features.banking import interest
from bahi.features.banking.end_of_day.state import SQL, Night, next_deposits, then, went_on
from bahi.features.banking.settings import Product
from bahi.ledger import Books
from bahi.ledger.periods import DAY
from bahi.ledger.read import balances
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres.connections import Row
from bahi.workflow.steps import Next


async def issue(books: Books, night: Night) -> Next:
    def is_due(product: Product) -> bool:
        cycle = product.statement_every
        return cycle != "never" and interest.ends(cycle, night.day)

    chunk = await next_deposits(books, night, is_due)
    if not chunk:
        return then("check", "statements that were due are issued")
    names = [it["account"] for it in chunk]
    earlier = await fetch(books, SQL["last_statements"], accounts=names, day=night.day)
    starts = {
        it["account"]: (it["through"] + DAY, it["closing"], it["through_seq"]) for it in earlier
    }
    finals = {statement["account"]: statement["final_moved"] for statement in earlier}
    # A closed account that has not moved since its final statement gets no more.
    chunk = [it for it in chunk if not (it["closed"] and finals.get(it["account"]) == it["moved"])]
    starts |= await _first_starts(books, night, [it for it in chunk if it["account"] not in starts])

    totals, rows = night.totals(), []
    for deposit in chunk:
        first_day, opening, after_seq = starts[deposit["account"]]
        is_final = deposit["closed"] and not deposit["closing"]
        rows.append(
            {
                "account": deposit["account"],
                "first_day": first_day,
                "opening": opening,
                "closing": deposit["closing"],
                "after_seq": after_seq,
                "through_seq": night.view.cut[deposit["shard"]],
                "final_moved": deposit["moved"] if is_final else None,
            }
        )
        totals[deposit["product"]].statements += 1
    await write(books, SQL["issue"], rows=msgspec.json.encode(rows).decode(), day=night.day)
    return went_on("it is issuing statements", names[-1], totals)


async def _first_starts(
    books: Books, night: Night, deposits: list[Row]
) -> dict[str, tuple[object, int, int]]:
    """An account's first statement opens with all that is dated before its month or quarter."""
    starts: dict[str, tuple[object, int, int]] = {}
    for shard, product in {(it["shard"], it["product"]) for it in deposits}:
        cycle = night.bank.products[product].statement_every
        assert cycle != "never"
        first_day, extent = interest.first_day_of(cycle, night.day), night.view.on(books, shard)
        names = [
            it["account"] for it in deposits if (it["shard"], it["product"]) == (shard, product)
        ]
        openings = await balances.totals_at(extent, names, start_of_day(first_day, books.zone))
        for name, opening in openings.items():
            starts[name] = (first_day, opening.credits - opening.debits, extent.through)
    return starts
