"""Choosing each request's home: the shard that decides it, and whose journal gives it its id."""

import asyncio
from collections import Counter
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.commands import (
    ApplyChart,
    ChangeAccount,
    Command,
    DeclareMetadataKey,
    FollowUp,
    IssueKey,
    OpenAccount,
    Post,
    RecordSettings,
    Redrive,
    RegisterCurrency,
    Request,
    SetPeriods,
    SetPolicy,
    accounts_named,
    movement_of,
    target_of,
)
from bahi.domain.errors import Fault
from bahi.domain.journal import Entry, address_of, locate_entry
from bahi.domain.sharding.messages import Routing
from bahi.ledger.books import Books
from bahi.ledger.shard import Shard
from bahi.ledger.sharding import key_ownership
from bahi.ledger.sharding.directory import Place

_FOR_THE_FIRST_SHARD = (
    RegisterCurrency
    | DeclareMetadataKey
    | ApplyChart
    | SetPeriods
    | SetPolicy
    | IssueKey
    | RecordSettings
)


class Job(Struct, frozen=True, gc=False):
    """A request, with the shard that is to decide it and the shards of its accounts."""

    index: int  # In its batch.
    request: Request
    home: int
    places: dict[str, int]  # Of its accounts, but for those that it can book on any shard.
    is_tied: bool  # Whether anything ties it to that home.
    routing: Routing = Routing(None)  # What it has got so far from other shards.
    obstacle: Fault | None = None  # Why one of its other shards could not be asked.

    @property
    def routed(self) -> Request:
        """The request as it goes to its home."""
        request, routing = self.request, self.routing
        if request.routing:
            routing = replace(routing, other_buckets=request.routing.other_buckets)
        return replace(request, routing=routing)

    @property
    def shards(self) -> set[int]:
        """Every shard that the request involves."""
        return {self.home, *self.places.values()}

    @property
    def remote_accounts(self) -> dict[str, int]:
        """The accounts that are not on its home, with their shards."""
        return {name: shard for name, shard in self.places.items() if shard != self.home}


async def plan(books: Books, requests: Mapping[int, Request]) -> list[Job]:
    """Choose a home for each request."""
    commands = [request.command for request in requests.values()]
    directory = await books.directory.find(
        {name for command in commands for name in accounts_named(command)}
    )
    originals = await _originals(books, commands)
    footprints = [_places(command, directory, originals) for command in commands]
    uses = Counter(name for places in footprints for name in places)

    jobs = []
    for (index, request), places in zip(requests.items(), footprints, strict=True):
        home: int | None
        if isinstance(request.command, Redrive):
            home = (await key_ownership.locate(books, request.command.refused_key)).number
        else:
            home = _home(books, request.command, places, uses)
        is_tied = home is not None
        if home is None:
            home = key_ownership.homes_of(books, request.key or "")[-1]
        jobs.append(Job(index, request, home, places, is_tied))
    return jobs


def plan_known(books: Books, request: Request, key_home: int) -> Job | None:
    """Choose the home of a lone new entry as `plan` would, unless that would take a query."""
    places = {}
    for name in accounts_named(request.command):
        if (place := books.directory.known(name)) is None:
            return None
        if not place.shared:
            places[name] = place.shard
    if not places:
        return Job(0, request, key_home, places, is_tied=False)
    return Job(0, request, _shard_among(request.command, places, {}), places, is_tied=True)


def _places(
    command: Command, directory: Mapping[str, Place], originals: Mapping[str, Entry]
) -> dict[str, int]:
    is_bound = isinstance(command, OpenAccount | ChangeAccount)  # Even if it is shared.
    places = {
        name: place.shard
        for name in accounts_named(command)
        if (place := directory.get(name)) and (is_bound or not place.shared)
    }
    movement = movement_of(command)
    if isinstance(movement, FollowUp) and (original := originals.get(movement.entry_id)):
        places |= dict.fromkeys(original.accounts, address_of(original.id).shard)
        places |= original.span.places if original.span else {}
    return places


def _home(books: Books, command: Command, places: dict[str, int], uses: Counter[str]) -> int | None:
    if isinstance(command, _FOR_THE_FIRST_SHARD):
        return 0
    if shard := shard_of_entry(books, target_of(command) or ""):
        return shard.number
    return _shard_among(command, places, uses) if places else None


def _shard_among(command: Command, places: dict[str, int], uses: Mapping[str, int]) -> int:
    """Return the payer's shard, so that its funds are judged where they are.

    But prefer an account that a batch uses twice as often, so that its items can go in one wave.
    """
    shard, *others = set(places.values())
    if not others:
        return shard
    payers = _payers(command)

    def weight(name: str) -> tuple[int, bool]:
        count = uses.get(name, 1)
        return (2 * count, False) if name in payers else (count, True)

    return places[max(places, key=weight)]


def _payers(command: Command) -> list[str]:
    if not isinstance(command, Post):
        return []
    if command.draw:
        return list(command.draw.accounts)
    return [leg.account for leg in command.legs if leg.amount > 0]


def shard_of_entry(books: Books, id: str) -> Shard | None:
    """Return the shard that an entry's id names, or None if there is none."""
    address = locate_entry(id)
    return books.shards[address.shard] if address and address.shard < len(books.shards) else None


async def _originals(books: Books, commands: list[Command]) -> dict[str, Entry]:
    ids = {move.entry_id for move in map(movement_of, commands) if isinstance(move, FollowUp)}
    if not ids:
        return {}
    asked = [home.entry(id) for id in ids if (home := shard_of_entry(books, id))]
    return {entry.id: entry for entry in await asyncio.gather(*asked) if entry}
