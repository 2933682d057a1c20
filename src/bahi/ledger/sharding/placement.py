"""Giving each new account a shard: its owner's, which a pin or a hash chooses the first time."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from bahi.domain.commands import OpenAccount, Request, Submission
from bahi.domain.decide import Rejection, decide
from bahi.domain.draft import Draft
from bahi.domain.errors import Code, Refusal, invalid, quoted
from bahi.domain.sharding.placement import owner_shard
from bahi.ledger.books import Books
from bahi.ledger.read import chart


async def place_accounts(books: Books, requests: Sequence[Request]) -> dict[int, Refusal]:
    """Give each account that is to be opened a shard. Return any refusals, by request index."""
    opening = {
        index: request.command
        for index, request in enumerate(requests)
        if isinstance(request.command, OpenAccount)
    }
    if not opening:
        return {}
    # A place is for ever, so a request that cannot succeed must not take one.
    refusals = await _malformed(books, {index: requests[index] for index in opening})
    opening = {index: command for index, command in opening.items() if index not in refusals}
    owners = await books.directory.settle_owners(await _proposed(books, opening.values()))

    wanted: dict[int, int] = {}
    for index, command in opening.items():
        shard = owners[_owner(command)]
        if _pin(books, command) in (None, shard):
            wanted[index] = shard
        else:
            owner, where = quoted(_owner(command)), books.shards[shard].name
            refusals[index] = invalid(f"the owner {owner} is on shard {where}, and cannot move")
    names = {opening[index].name: shard for index, shard in reversed(wanted.items())}
    placed = await books.directory.settle_names(names)

    for index, shard in wanted.items():
        name = opening[index].name
        # If the account is open, its shard will refuse, and keep the refusal under its key.
        if placed[name].shard != shard and not await chart.find_buckets(books, name):
            detail = f"an owner on another shard has taken the name {name}"
            refusals[index] = Refusal(Code.ACCOUNT_EXISTS, detail)
    return refusals


async def _proposed(books: Books, commands: Collection[OpenAccount]) -> dict[str, int]:
    """Choose a shard for each owner, in case the owner is new."""
    placed = await books.directory.find(command.name for command in commands)
    unreserved = [shard.number for shard in books.shards if not shard.reserved]
    proposed: dict[str, int] = {}
    for command in commands:
        owner, shard = _owner(command), _pin(books, command)
        if shard is None:
            place = placed.get(command.name)
            shard = place.shard if place else owner_shard(owner, unreserved)
        proposed.setdefault(owner, shard)
    return proposed


def _owner(command: OpenAccount) -> str:
    return command.owner or command.name


def _pin(books: Books, command: OpenAccount) -> int | None:
    return None if command.shard is None else books.shard_named(command.shard).number


async def _malformed(books: Books, requests: dict[int, Request]) -> dict[int, Refusal]:
    """Return the refusals of the requests that even empty books would refuse."""
    currencies = await chart.all_currencies(books)
    refusals = {}
    for index, request in requests.items():
        empty = Draft(0, 0, datetime.now(UTC), books.zone, currencies=currencies)
        decision = decide(empty, Submission((request,)))
        assert not isinstance(decision, Rejection)
        if isinstance(decision[0].result, Refusal):
            refusals[index] = decision[0].result
    return refusals
