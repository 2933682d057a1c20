"""Which shard each account and owner is on. Nothing ever moves, so an answer can be kept."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from functools import cache

from msgspec import Struct

from bahi.domain import effects
from bahi.domain.errors import Code, Fault
from bahi.storage.postgres import commits, queries
from bahi.storage.postgres.coalescing import Coalescer
from bahi.storage.postgres.connections import Pool

SQL = queries.load(__file__)

_MOST_KEPT = 250_000


class Place(Struct, frozen=True):
    """The shard that an account's name belongs to."""

    shard: int
    shared: bool  # Every shard has its bucket. An old False is slower, and still right.


_place = cache(Place)


class Directory:
    """The tables of places and owners in the first database, with a cache of places."""

    def __init__(self, pool: Pool, *, require_standby: bool) -> None:
        self._pool = pool
        self._require_standby = require_standby
        self._kept: OrderedDict[str, Place] = OrderedDict()
        self._lookups = Coalescer(self._fetch)

    def known(self, name: str) -> Place | None:
        """Return a name's place, if that takes no query."""
        return self._kept.get(name)

    async def find(self, names: Iterable[str]) -> dict[str, Place]:
        """Return the places of these names. A name can have its place before its account opens."""
        kept = {name: self._kept.get(name) for name in names}
        found = {name: place for name, place in kept.items() if place}
        if missing := frozenset(kept.keys() - found.keys()):
            found |= await self._lookups.get(missing) or {}
        return found

    async def settle_owners(self, proposed: Mapping[str, int]) -> dict[str, int]:
        """Give each new owner its proposed shard, and return the shard of every one."""
        await self._write("add_owners", owners=list(proposed), shards=list(proposed.values()))
        rows = await self._pool.query(SQL["owners"], owners=list(proposed))
        return {row["owner"]: row["shard"] for row in rows}

    async def settle_names(self, proposed: Mapping[str, int]) -> dict[str, Place]:
        """Do the same for names. They are read afresh, since a failover may have lost a place."""
        await self._write("add_places", names=list(proposed), shards=list(proposed.values()))
        return await self._lookups.get(frozenset(proposed)) or {}

    async def note_shared(self, names: list[str]) -> None:
        """Record that every shard has a bucket of these accounts."""
        await self._write("note_shared", names=names)
        for name in names:
            self._kept.pop(name, None)

    async def _write(self, query: str, **parameters: object) -> None:
        statement = queries.bind(SQL[query], **parameters)
        try:
            with effects.untracked():
                await commits.write(self._pool, *statement, require_standby=self._require_standby)
        except Fault as fault:
            if fault.code is Code.INTERNAL_ERROR:
                raise
            detail = "the directory on the first shard is unavailable; nothing happened"
            raise Fault(Code.UNAVAILABLE, detail) from fault

    async def _fetch(self, asked: list[frozenset[str]]) -> dict[frozenset[str], dict[str, Place]]:
        rows = await self._pool.query(SQL["places"], names=list(frozenset().union(*asked)))
        found = {row["name"]: _place(row["shard"], row["shared"]) for row in rows}
        self._kept.update(found)
        while len(self._kept) > _MOST_KEPT:
            self._kept.popitem(last=False)
        return {names: {name: found[name] for name in names if name in found} for names in asked}
