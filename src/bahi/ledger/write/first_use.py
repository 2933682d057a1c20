"""Opening the accounts that the chart declares, when an entry first names them.

That is a step of its own before the entry's, since on several shards each must be placed first.
"""

import asyncio
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from bahi.domain.access.permissions import authorise_request
from bahi.domain.commands import (
    OpenAccount,
    Post,
    RejectedRequest,
    Request,
    Submission,
    accounts_named,
    movement_of,
)
from bahi.domain.decide import Decision, Rejection
from bahi.domain.errors import Code, Refusal
from bahi.domain.templating import accounts
from bahi.domain.templating.model import Chart
from bahi.ledger.books import Books
from bahi.ledger.read import chart
from bahi.ledger.shard import Shard
from bahi.storage.postgres import queries

_MOST_KNOWN = 250_000


def as_charted(charted: Chart, submission: Submission) -> Submission:
    """Complete each request to open an account with what its pattern in the chart adds."""

    def completed(request: Request) -> Request:
        if not isinstance(request.command, OpenAccount):
            return request
        try:
            return replace(request, command=accounts.as_charted(charted, request.command))
        except Refusal as refusal:
            return replace(request, command=RejectedRequest.of(refusal))

    return replace(submission, requests=tuple(map(completed, submission.requests)))


async def openings(books: Books, requests: Sequence[Request]) -> tuple[Request, ...]:
    """Return requests to open the missing accounts that these entries would be first to use."""
    known, wanted = books.known_accounts, {}
    for request in requests:
        if not isinstance(movement_of(request.command), Post):
            continue
        for name in accounts_named(request.command):
            if name in known or name in wanted:
                continue
            pattern = books.chart.pattern_for(name)
            if pattern and pattern.opens_on_first_use and _is_allowed(request):
                wanted[name] = (pattern, request.caller)
    if not wanted:
        return ()
    existing = await _existing(books, list(wanted))
    if len(known) > _MOST_KNOWN:
        known.clear()
    known.update(existing)
    return tuple(
        Request(accounts.opening(pattern, name), replace(caller, templates=()))
        for name, (pattern, caller) in wanted.items()
        if name not in existing
    )


def forget_lost(books: Books, requests: Sequence[Request], decision: Decision) -> None:
    """Forget that accounts exist if the writer did not find them, as happens after a restore."""
    outcomes: Iterable[tuple[Request, object]]
    if isinstance(decision, Rejection):
        outcomes = [(requests[decision.index], decision.refusal)]
    else:
        outcomes = zip(requests, (verdict.result for verdict in decision), strict=True)
    for request, result in outcomes:
        if isinstance(result, Refusal) and result.code is Code.UNKNOWN_ACCOUNT:
            books.known_accounts.difference_update(accounts_named(request.command))


def _is_allowed(request: Request) -> bool:
    try:
        authorise_request(request.caller, request.command)
    except Refusal:
        return False
    return True


async def _existing(books: Books, names: list[str]) -> set[str]:
    by_shard: dict[int, list[str]] = {}
    if len(books.shards) == 1:
        by_shard[0] = names
    else:
        for name, place in (await books.directory.find(names)).items():
            by_shard.setdefault(place.shard, []).append(name)
    asked = [
        books.shards[shard].coalesced(_found).get(tuple(by_shard[shard])) for shard in by_shard
    ]
    return {name for found in await asyncio.gather(*asked) for name in found or ()}


async def _found(shard: Shard, asked: list[tuple[str, ...]]) -> dict[tuple[str, ...], set[str]]:
    statement = queries.bind(chart.SQL["existing"], names=list(set().union(*asked)))
    found = {row["name"] for row in await shard.lookups.fetch(*statement)}
    return {names: found.intersection(names) for names in asked}
