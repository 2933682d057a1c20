"""The ledger on its database: the one write path, the reads, and the work behind them.

What nearly everyone needs is exported here:

- A `Ledger` is an open ledger. It gives each request its `Books`, with a `Shard` for each shard.
- `carry_out`, `submit_one` and `submit_each` write requests, and `try_one` and `try_each` tell what
  would come of them. `submit` and `dry_run` do the same for a batch that may be atomic.
- A `Pager` turns a request's `Paging` into a `Page`.
- `every`, `run_leased`, `for_each_shard` and `follow` run background jobs.

These modules are public too:

    read/        accounts, balances, entries, statements and reports
    feed/        the journal as a stream of events
    access/      API keys, sessions, approvals and the log of operators' actions
    templating/  booking events through the chart's templates
    archive/     reading what was pruned to the vault
    health/      readiness, the state of the clock, and money in transit between shards
    rows         the rows that features keep in the ledger's own schema
    clock        the ledger's time
    periods      closing and reopening periods
    closes       the journal's record of signed closes

The rest is private to this package, and to `server/` and `cli/local/`, which wire it:

    write/       each shard's writer, which loads, decides and saves a batch
    sharding/    routing, and entries that span shards
    setup/       finding, migrating and checking the databases
"""

from bahi.ledger.background import every, follow, for_each_shard, run_leased
from bahi.ledger.books import LAYOUT_SECONDS, Books, Ledger
from bahi.ledger.read.paging import MAX_PAGE_ROWS, Page, Pager, Paging, Position
from bahi.ledger.setup.sites import Sites
from bahi.ledger.shard import Shard
from bahi.ledger.write.prechecks import precheck
from bahi.ledger.write.submissions import (
    carry_out,
    check_room_for_bulk,
    dry_run,
    submit,
    submit_each,
    submit_one,
    try_each,
    try_one,
)

__all__ = [
    "LAYOUT_SECONDS",
    "MAX_PAGE_ROWS",
    "Books",
    "Ledger",
    "Page",
    "Pager",
    "Paging",
    "Position",
    "Shard",
    "Sites",
    "carry_out",
    "check_room_for_bulk",
    "dry_run",
    "every",
    "follow",
    "for_each_shard",
    "precheck",
    "run_leased",
    "submit",
    "submit_each",
    "submit_one",
    "try_each",
    "try_one",
]
