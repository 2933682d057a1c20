"""Checking a window of items, and applying it.

An item's key is derived from its identity, so no file, order or crash can post it twice. A key
that was refused stays refused; the item comes in later as a redrive, of which at most one posts.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from bahi import ledger
from bahi.domain.access.callers import Caller
from bahi.domain.access.four_eyes import refusal_of_import
from bahi.domain.commands import OpenAccount, Post, Redrive, Request, Submission, make_request
from bahi.domain.decide import Decision, Rejection, must_wait
from bahi.domain.errors import Code, Fault, Refusal
from bahi.features.imports import lookups, plans
from bahi.features.imports.items import Item, Opening, PastEntry, equity_account
from bahi.features.imports.plans import Standing
from bahi.ledger import Books, precheck
from bahi.ledger.access import proposals
from bahi.workflow import shared_deposits

# For an entry, these depend on the windows before it, which a check has not posted.
_OF_BALANCES = (Code.INSUFFICIENT_FUNDS, Code.LIMIT_EXCEEDED)
# Another request reached the key between the plan and the writer.
_OVERTAKEN = (Code.IDEMPOTENCY_CONFLICT, Code.ALREADY_REDRIVEN)


async def check(
    books: Books, caller: Caller, items: Sequence[Item], *, force: bool
) -> list[Standing]:
    standings = await plans.standings(books, items)
    commands = await _commands(books, items, standings, force=force)
    if not commands:
        return standings
    equity = await _equity_to_open(books, items)
    requests = [make_request(it, caller, None) for it in (*equity, *commands.values())]
    trial = await ledger.dry_run(books, await _submission(books, requests))
    for index, refusal in zip(commands, _refusals(trial.decision)[len(equity) :], strict=True):
        if refusal and not (isinstance(items[index], PastEntry) and refusal.code in _OF_BALANCES):
            standings[index] = refusal
    return standings


async def apply(
    books: Books, caller: Caller, items: Sequence[Item], *, force: bool
) -> list[Standing]:
    """What is `new` in the answer is now in the books."""
    ledger.check_room_for_bulk(books)
    standings = await plans.standings(books, items)
    commands = await _commands(books, items, standings, force=force)
    if not commands:
        return standings
    if any(isinstance(command, Post) for command in commands.values()):
        await _check_policy(books, force=force)
    if equity := await _equity_to_open(books, items):
        await _submit(books, [make_request(it, caller, None) for it in equity])

    keys = {n: it.key for n, it in enumerate(items) if not isinstance(it, OpenAccount)}
    refused = await lookups.refused_keys(books, list(keys.values())) if keys else set()
    requests = [_request(it, caller, keys.get(n), refused) for n, it in commands.items()]
    for index, refusal in zip(commands, await _submit(books, requests), strict=True):
        standings[index] = refusal or standings[index]
    return standings


async def _check_policy(books: Books, *, force: bool) -> None:
    """One refusal for the window, where the writer would give one for each row."""
    covers = (await proposals.get_policy(books)).covers
    if "entries" in covers or (force and "forced" in covers):
        raise refusal_of_import()


async def _commands(
    books: Books, items: Sequence[Item], standings: list[Standing], *, force: bool
) -> dict[int, OpenAccount | Post]:
    """By their items' places in the window."""
    accounts: dict[int, OpenAccount] = {}
    posts: dict[int, Post] = {}
    for index, (item, standing) in enumerate(zip(items, standings, strict=True)):
        if isinstance(item, OpenAccount):
            if not isinstance(standing, Refusal):
                accounts[index] = item
        elif standing == "new" and item.post.legs:
            posts[index] = item.post
    return {**accounts, **(await _forced(books, posts) if force else posts)}


async def _forced(books: Books, posts: dict[int, Post]) -> dict[int, Post]:
    """Only where there is a rule to waive: auditors read the list of forced entries."""
    found = await lookups.accounts(books, {leg.account for it in posts.values() for leg in it.legs})
    # One that is not found may open on first use, with rules.
    free = {
        terms.name
        for terms in (bucket.account.terms for bucket in found.values())
        if terms.overdraft_limit is None and terms.ceiling is None and not terms.limits
    }
    return {
        index: replace(post, force=any(leg.account not in free for leg in post.legs))
        for index, post in posts.items()
    }


async def _equity_to_open(books: Books, items: Sequence[Item]) -> list[OpenAccount]:
    currencies = {it.currency for it in items if isinstance(it, Opening) and it.amount}
    wanted = [equity_account(currency) for currency in sorted(currencies)]
    found = await lookups.accounts(books, [it.name for it in wanted]) if wanted else {}
    return [it for it in wanted if it.name not in found]


def _request(
    command: OpenAccount | Post, caller: Caller, key: str | None, refused: set[str]
) -> Request:
    if isinstance(command, Post) and key and key in refused:
        # With no key of its own, so that it can be refused any number of times.
        return make_request(Redrive(key, command, "imported again", command.force), caller, None)
    return make_request(command, caller, key)


async def _submit(books: Books, requests: list[Request]) -> list[Refusal | None]:
    refusals = _refusals(await ledger.submit(books, await _submission(books, requests)))
    if any(it and (must_wait(it) or it.code in _OVERTAKEN) for it in refusals):
        raise Fault(Code.OUTCOME_UNKNOWN, "other requests have some of its items; send it again")
    return refusals


async def _submission(books: Books, requests: list[Request]) -> Submission:
    return await precheck(books, Submission(tuple(requests)), shared_deposits.check)


def _refusals(decision: Decision) -> list[Refusal | None]:
    assert not isinstance(decision, Rejection)
    return [it.result if isinstance(it.result, Refusal) else None for it in decision]
