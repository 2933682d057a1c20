"""Adding a shard. Writes stop while every head says that the ledger has 0."""

import asyncio
from itertools import permutations

import structlog

from bahi.books import chart
from bahi.books.ledger import LAYOUT_SECONDS, Books, Ledger
from bahi.books.preparing import Identity, Roles, check_databases, prepare_shard
from bahi.books.shard import Shard
from bahi.books.sharding import relay
from bahi.books.sites import Sites, check_name
from bahi.domain.placement import MAX_SHARDS
from bahi.storage import commits, queries
from bahi.storage.connections import StartupError, connect

SQL = queries.load("bahi.books", "layout")

_ACCOUNTS_AT_ONCE = 100_000

log = structlog.get_logger()


async def add_shard(ledger: Ledger, first: Roles, sites: Sites, name: str, reserved: bool) -> None:
    """Call it inside `locked_layout`. If it is cut short, `open_heads` finishes or undoes it."""
    books = ledger.last_known
    number = len(books.shards)
    check_name(name)
    if any(shard.name == name for shard in books.shards):
        raise StartupError(f"this ledger already has a shard {name}")
    if sites.file and all(site.name != name for site in sites.listed()):
        raise StartupError(f"{sites.file} lists no shard {name}: add it there first")
    if number == MAX_SHARDS:
        raise StartupError(f"a ledger has at most {MAX_SHARDS} shards")
    identity, currencies = Identity(books.id, books.zone), await chart.all_currencies(books)
    await check_databases(sites, [name], identity)
    await prepare_shard(
        sites, name, number, identity, is_made=False, currencies=currencies.values()
    )
    if books.options.require_standby:  # Writes stay stopped until the new shard can take one.
        await _check_standby(sites, name)
    # Most of the directory is written while posting goes on.
    entered = await _enter_accounts(books, after=0)

    log.info("writes_stopped", cause="a shard is being added")
    try:
        for shard in books.shards:
            await _set_count(books, shard, 0)
        await _enter_accounts(books, after=entered)
        reserved = reserved or sites.of(name).reserved
        statement = queries.bind(SQL["add"], number=number, name=name, reserved=reserved)
        await commits.commit(first.owner, *statement, require_standby=books.options.require_standby)
    finally:
        await ledger.refresh()
        await open_heads(ledger.last_known)


async def open_heads(books: Books) -> None:
    """Let the shards of a new or newly grown ledger take writes. Call it inside `locked_layout`."""
    count = len(books.shards)
    heads = [(await shard.lookups.fetch(SQL["head"]))[0] for shard in books.shards]
    if all(head["shards"] == count for head in heads):
        return
    if not books.shards[-1].is_founder:
        for source in books.shards[:-1]:  # The first has the currencies that the others need.
            await relay.catch_up(source, books.shards[-1])
        await asyncio.sleep(LAYOUT_SECONDS + 0.25)  # Until no server believes in fewer shards.
    for shard in books.shards:
        await _set_count(books, shard, count)


async def check_journals(books: Books) -> None:
    for source, destination in permutations(books.shards, 2):
        await relay.check_agreement(source, destination)


async def _check_standby(sites: Sites, name: str) -> None:
    site = sites.of(name)
    connection = await connect(site.database or "", sites.label(site, "database"))
    try:
        await commits.check_standby(connection)
    finally:
        await connection.close()


async def _set_count(books: Books, shard: Shard, count: int) -> None:
    statement = queries.bind(SQL["set_count"], shards=count)
    await commits.write(shard.background, *statement, require_standby=books.options.require_standby)


async def _enter_accounts(books: Books, after: int) -> int:
    if len(books.shards) > 1:
        return 0
    [shard] = books.shards
    last: int = (await shard.lookups.fetch(SQL["head"]))[0]["last_account_id"]
    for start in range(after, last, _ACCOUNTS_AT_ONCE):
        through = min(start + _ACCOUNTS_AT_ONCE, last)
        await shard.background.fetch(
            *queries.bind(SQL["enter_accounts"], after=start, through=through)
        )
        log.info("entering_accounts_in_the_directory", done=through, of=last)
    return last
