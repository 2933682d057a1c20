"""Issues statements. Each opens as the last one closed, and ends at its own run's snapshot."""

import msgspec

from bahi.domain.times import start_of_day
from bahi.features.banking import interest
from bahi.features.banking.end_of_day.state import SQL, Run, go_to, next_chunk, next_deposits
from bahi.features.banking.settings import Product
from bahi.ledger import Books
from bahi.ledger.periods import DAY
from bahi.ledger.read import balances
from bahi.ledger.rows import fetch, write
from bahi.storage.postgres.connections import Row
from bahi.workflow.steps import Next


async def issue(books: Books, run: Run) -> Next:
    """Issue the statements that are due for the next chunk of accounts."""

    def is_due(product: Product) -> bool:
        cycle = product.statement_every
        return cycle != "never" and interest.ends(cycle, run.day)

    chunk = await next_deposits(books, run, is_due)
    if not chunk:
        return go_to("check", "statements that were due are issued")
    names = [row["account"] for row in chunk.wanted]
    earlier = await fetch(books, SQL["last_statements"], accounts=names, day=run.day)
    starts = {
        row["account"]: (row["through"] + DAY, row["closing"], row["through_seq"])
        for row in earlier
    }
    finals = {statement["account"]: statement["final_moved"] for statement in earlier}
    # A closed account that has not moved since its final statement gets no more.
    due = [
        row
        for row in chunk.wanted
        if not (row["closed"] and finals.get(row["account"]) == row["moved"])
    ]
    starts |= await _first_starts(books, run, [row for row in due if row["account"] not in starts])

    totals, rows = run.totals(), []
    for deposit in due:
        first_day, opening, after_seq = starts[deposit["account"]]
        is_final = deposit["closed"] and not deposit["closing"]
        rows.append(
            {
                "account": deposit["account"],
                "first_day": first_day,
                "opening": opening,
                "closing": deposit["closing"],
                "after_seq": after_seq,
                "through_seq": run.view.snapshot[deposit["shard"]],
                "final_moved": deposit["moved"] if is_final else None,
            }
        )
        totals[deposit["product"]].statements += 1
    await write(books, SQL["issue"], rows=msgspec.json.encode(rows).decode(), day=run.day)
    return next_chunk("it is issuing statements", run, chunk, totals)


async def _first_starts(
    books: Books, run: Run, deposits: list[Row]
) -> dict[str, tuple[object, int, int]]:
    """Return how first statements open: with all that is dated before their month or quarter."""
    starts: dict[str, tuple[object, int, int]] = {}
    for shard, product in {(row["shard"], row["product"]) for row in deposits}:
        cycle = run.bank.products[product].statement_every
        assert cycle != "never"
        first_day, extent = interest.first_day_of(cycle, run.day), run.view.on(books, shard)
        names = [
            row["account"] for row in deposits if (row["shard"], row["product"]) == (shard, product)
        ]
        openings = await balances.totals_at(extent, names, start_of_day(first_day, books.zone))
        for name, opening in openings.items():
            starts[name] = (first_day, opening.credits - opening.debits, extent.through)
    return starts
