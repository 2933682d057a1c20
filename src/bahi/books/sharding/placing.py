"""Giving each new account a shard: its owner's, which a pin or a hash chooses the first time."""

from collections.abc import Sequence
from datetime import UTC, datetime

from bahi.books import chart
from bahi.books.ledger import Books
from bahi.domain.commands import OpenAccount, Request, Submission
from bahi.domain.decide import Rejection, decide
from bahi.domain.draft import Draft
from bahi.domain.errors import Refusal, invalid, quoted
from bahi.domain.placement import owner_shard


async def place_accounts(books: Books, requests: Sequence[Request]) -> dict[int, Refusal]:
    """Return, by their index, the refusals of the requests that get no place."""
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
    placed = await books.directory.find(command.name for command in opening.values())

    unreserved = [shard.number for shard in books.shards if not shard.reserved]
    proposed: dict[str, int] = {}
    for command in opening.values():
        if command.name not in placed:
            owner, pin = command.owner or command.name, _pin(books, command)
            proposed.setdefault(owner, owner_shard(owner, unreserved) if pin is None else pin)
    owners = await books.directory.settle_owners(proposed) if proposed else {}

    names: dict[str, int] = {}
    for index, command in opening.items():
        owner, place = command.owner or command.name, placed.get(command.name)
        shard = place.shard if place else owners[owner]
        if _pin(books, command) in (None, shard):
            names.setdefault(command.name, shard)
        else:
            subject = command.name if place else f"the owner {quoted(owner)}"
            where = books.shards[shard].name
            refusals[index] = invalid(f"{subject} is on shard {where}, and cannot move")
    await books.directory.settle_names(names)
    return refusals


def _pin(books: Books, command: OpenAccount) -> int | None:
    return None if command.shard is None else books.shard_named(command.shard).number


async def _malformed(books: Books, requests: dict[int, Request]) -> dict[int, Refusal]:
    """Those that even empty books would refuse."""
    currencies = await chart.all_currencies(books)
    refusals = {}
    for index, request in requests.items():
        empty = Draft(0, 0, datetime.now(UTC), books.zone, currencies=currencies)
        decision = decide(empty, Submission((request,)))
        assert not isinstance(decision, Rejection)
        if isinstance(decision[0].result, Refusal):
            refusals[index] = decision[0].result
    return refusals
