"""Adding a shard. Meanwhile each head's count of shards is 0, which pauses its writes."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import compress, permutations

import structlog

from bahi.domain.errors import Fault
from bahi.domain.sharding.placement import MAX_SHARDS
from bahi.ledger.background import every
from bahi.ledger.books import LAYOUT_SECONDS, Books, Ledger
from bahi.ledger.read import chart
from bahi.ledger.setup.databases import Identity, check_databases, prepare_shard
from bahi.ledger.setup.sites import Roles, Sites, check_name
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import relay
from bahi.storage.postgres import commits, queries, schema
from bahi.storage.postgres.connections import Connection, StartupError, connect

SQL = queries.load(__file__, "layout")

_ACCOUNTS_AT_ONCE = 100_000

log = structlog.get_logger()


async def add_shard(ledger: Ledger, first: Roles, sites: Sites, name: str, reserved: bool) -> None:
    """Add a shard, inside `locked_layout`. If this is cut short, a server finishes or undoes it."""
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
    await first.owner.execute(SQL["lapse_when_idle"])
    try:
        for shard in books.shards:
            await _under(first.owner, partial(_change_head, books, shard, SQL["pause"]))
        await _under(first.owner, partial(_enter_accounts, books, after=entered))
        await _enlist(books, first.owner, name, reserved or sites.of(name).reserved)
    finally:
        await ledger.refresh()
        await open_heads(ledger.last_known, first.owner)


async def open_heads(books: Books, lock: Connection) -> list[Shard]:
    """Let the paused shards of a new or newly grown ledger take writes, and return them.

    `lock` holds the layout's lock. A shard that is down keeps no other waiting, but for the newest,
    which first needs what all the others have to tell it.
    """
    paused, newest = await _paused(books), books.shards[-1]
    if paused and not newest.is_founder:
        try:
            for source in books.shards[:-1]:  # The first has the currencies that the others need.
                await _under(lock, partial(relay.catch_up, source, newest))
        except Fault:
            paused = [shard for shard in paused if shard is not newest]
        await asyncio.sleep(LAYOUT_SECONDS + 0.25)  # Until no server believes in fewer shards.
    for shard in paused:
        resume = partial(_change_head, books, shard, SQL["resume"], shards=len(books.shards))
        await _under(lock, resume)
    return paused


async def watch_for_abandoned_pause(ledger: Ledger) -> None:
    """Let writes go on, whenever a command has paused them and no longer holds the layout."""
    await every(1, "layout", partial(_resume_if_abandoned, ledger))


async def _resume_if_abandoned(ledger: Ledger) -> None:
    books = ledger.last_known
    if not await _paused(books):
        return
    async with books.bulk.session() as lock, lock.transaction():
        if await schema.try_to_lock_layout(lock):
            await ledger.refresh()
            for shard in await open_heads(ledger.last_known, lock):
                log.warning("writes_resumed", shard=shard.name, cause="a command had paused them")


async def check_journals(books: Books) -> None:
    """Fail if any shard has booked a record that its source has lost."""
    for source, destination in permutations(books.shards, 2):
        await relay.check_agreement(source, destination)


async def _check_standby(sites: Sites, name: str) -> None:
    site = sites.of(name)
    connection = await connect(site.database or "", sites.label(site, "database"))
    try:
        await commits.check_standby(connection)
    finally:
        await connection.close()


async def _enlist(books: Books, lock: Connection, name: str, reserved: bool) -> None:
    """Add the shard to the ledger's list. After this commit, the addition can only be finished."""
    statement = queries.bind(SQL["add"], number=len(books.shards), name=name, reserved=reserved)
    await commits.commit(lock, *statement, require_standby=books.options.require_standby)


async def _paused(books: Books) -> list[Shard]:
    """Return the shards that are up, and whose heads do not count every shard."""

    async def is_paused(shard: Shard) -> bool:
        with suppress(Fault):
            head = await shard.head()
            return bool(head["shards"] < len(books.shards))
        return False

    return list(compress(books.shards, await asyncio.gather(*map(is_paused, books.shards))))


async def _under(lock: Connection, step: Callable[[], Awaitable[object]]) -> None:
    """Do a step only while the lock is still held, and keep its connection from going idle."""
    await lock.execute("SELECT")
    running = asyncio.ensure_future(step())
    try:
        while not (await asyncio.wait([running], timeout=1))[0]:
            await lock.execute("SELECT")
        running.result()
    finally:
        running.cancel()


async def _change_head(books: Books, shard: Shard, sql: str, **parameters: object) -> None:
    statement = queries.bind(sql, **parameters)
    await commits.write(shard.background, *statement, require_standby=books.options.require_standby)


async def _enter_accounts(books: Books, after: int) -> int:
    if len(books.shards) > 1:
        return 0
    [shard] = books.shards
    last: int = (await shard.head())["last_account_id"]
    for start in range(after, last, _ACCOUNTS_AT_ONCE):
        through = min(start + _ACCOUNTS_AT_ONCE, last)
        await shard.background.query(SQL["enter_accounts"], after=start, through=through)
        log.info("entering_accounts_in_the_directory", done=through, of=last)
    return last
