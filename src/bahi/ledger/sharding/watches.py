"""Keeping holds still while an entry depends on an account's version or balance.

A reserve keeps new entries off such an account. But a hold that is already on it can be captured or
ended at its own home with no reserve, so that it can end while other shards are down. So each of
those homes gets a *watch*: a reserve of no money, behind which the steps of those holds wait. A
watch stands for as long as the reserve that it serves.
"""

from collections.abc import Sequence
from contextlib import suppress

from msgspec import Struct

from bahi.domain.errors import Fault, LedgerError
from bahi.domain.journal import Stamp
from bahi.domain.sharding.messages import Reserve, watch_for
from bahi.ledger.books import Books
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import messenger, relay
from bahi.storage.postgres import queries

SQL = queries.load(__file__, "peers")


class Watch(Struct, frozen=True):
    """A watch that has been placed on one shard."""

    id: str
    shard: Shard  # The home of some holds.
    guarded: Shard  # Where the accounts are, with the reserve.


async def keep_still(
    books: Books, shard: Shard, reserve: Reserve, made: Stamp, placed: list[Watch]
) -> bool:
    """Watch the holds on a reserve's accounts, and add each watch to `placed`.

    Return whether the accounts are still as the reserve found them. If so, they will stay so.
    """
    asked = {"names": reserve.demand.depends_on, "after": made.seq}
    [found] = await shard.lookups.query(SQL["holds_on"], **asked)
    homes = [books.shards[number] for number in found["homes"] if number != shard.number]
    if found["has_moved"] or not homes:
        return not found["has_moved"]

    watch = watch_for(reserve, shard.number)
    placed += [Watch(watch.saga, home, shard) for home in homes]
    for answer in await messenger.run_everywhere([(home, watch) for home in homes]):
        if isinstance(answer, Fault):
            raise answer
        if isinstance(answer, LedgerError):
            return False
    for home in homes:  # A step that was decided before its watch may be on its way.
        await relay.catch_up(home, shard)
    [found] = await shard.lookups.query(SQL["holds_on"], **asked)
    return not found["has_moved"]


async def lift(placed: Sequence[Watch]) -> None:
    """Release those whose reserves have ended. The relay releases any that this cannot."""
    for watch in placed:
        with suppress(Fault):
            await relay.release_watches(watch.shard, watch.guarded, [watch.id])
