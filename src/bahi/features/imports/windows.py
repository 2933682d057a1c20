"""Checks a window of items, and applies it.

An item's key is derived from its identity, so no file, order or crash can post it twice. A key that
was refused stays refused; the item comes in later as a redrive, of which at most one posts.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from bahi.domain.access.callers import Caller
from bahi.domain.access.four_eyes import refusal_of_import
from bahi.domain.commands import OpenAccount, Post, Redrive, Request, Submission, make_request
from bahi.domain.decide import Verdict, must_wait
from bahi.domain.errors import Code, Fault, Refusal
from bahi.features.imports import lookups, plans
from bahi.features.imports.items import Item, Opening, PastEntry, equity_account
from bahi.features.imports.plans import ItemStatus
from bahi.ledger import Books, check_room_for_bulk, precheck, submit_each, try_each
from bahi.ledger.access import proposals
from bahi.workflow import shared_deposits

# For an entry, these depend on the windows before it, which a check has not posted.
_OF_BALANCES = (Code.INSUFFICIENT_FUNDS, Code.LIMIT_EXCEEDED)
# Another request reached the key between the plan and the writer.
_OVERTAKEN = (Code.IDEMPOTENCY_CONFLICT, Code.ALREADY_REDRIVEN)


async def check(
    books: Books, caller: Caller, items: Sequence[Item], *, force: bool
) -> list[ItemStatus]:
    """Return what would become of each item, and store nothing."""
    statuses = await plans.statuses_of(books, items)
    commands = await _commands(books, items, statuses, force=force)
    if not commands:
        return statuses
    equity = await _equity_to_open(books, items)
    requests = [make_request(command, caller, None) for command in (*equity, *commands.values())]
    verdicts = await try_each(books, await _prechecked(books, requests))
    for index, refusal in zip(commands, _refusals(verdicts)[len(equity) :], strict=True):
        if refusal and not (isinstance(items[index], PastEntry) and refusal.code in _OF_BALANCES):
            statuses[index] = refusal
    return statuses


async def apply(
    books: Books, caller: Caller, items: Sequence[Item], *, force: bool
) -> list[ItemStatus]:
    """Book a window's new items, and return what became of each.

    What is `new` is now in the books.
    """
    await check_room_for_bulk(books)
    statuses = await plans.statuses_of(books, items)
    commands = await _commands(books, items, statuses, force=force)
    if not commands:
        return statuses
    if any(isinstance(command, Post) for command in commands.values()):
        await _check_policy(books, force=force)
    if equity := await _equity_to_open(books, items):
        await _submit(books, [make_request(account, caller, None) for account in equity])

    keys = {
        index: item.key for index, item in enumerate(items) if not isinstance(item, OpenAccount)
    }
    refused = await lookups.refused_keys(books, list(keys.values())) if keys else set()
    requests = [
        _request(command, caller, keys.get(index), refused) for index, command in commands.items()
    ]
    for index, refusal in zip(commands, await _submit(books, requests), strict=True):
        statuses[index] = refusal or statuses[index]
    return statuses


async def _check_policy(books: Books, *, force: bool) -> None:
    """Refuse the whole window if it needs approval, where the writer would refuse each row."""
    covers = (await proposals.get_policy(books)).covers
    if "entries" in covers or (force and "forced" in covers):
        raise refusal_of_import()


async def _commands(
    books: Books, items: Sequence[Item], statuses: list[ItemStatus], *, force: bool
) -> dict[int, OpenAccount | Post]:
    """Return the commands to send, by their items' places in the window."""
    accounts: dict[int, OpenAccount] = {}
    posts: dict[int, Post] = {}
    for index, (item, status) in enumerate(zip(items, statuses, strict=True)):
        if isinstance(item, OpenAccount):
            if not isinstance(status, Refusal):
                accounts[index] = item
        elif status == "new" and item.post.legs:
            posts[index] = item.post
    return {**accounts, **(await _forced(books, posts) if force else posts)}


async def _forced(books: Books, posts: dict[int, Post]) -> dict[int, Post]:
    """Force only the entries that have a rule to waive, since auditors read the forced ones."""
    found = await lookups.accounts(
        books, {leg.account for post in posts.values() for leg in post.legs}
    )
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
    currencies = {item.currency for item in items if isinstance(item, Opening) and item.amount}
    wanted = [equity_account(currency) for currency in sorted(currencies)]
    found = await lookups.accounts(books, [account.name for account in wanted]) if wanted else {}
    return [account for account in wanted if account.name not in found]


def _request(
    command: OpenAccount | Post, caller: Caller, key: str | None, refused: set[str]
) -> Request:
    if isinstance(command, Post) and key and key in refused:
        # With no key of its own, so that it can be refused any number of times.
        return make_request(Redrive(key, command, "imported again", command.force), caller, None)
    return make_request(command, caller, key)


async def _submit(books: Books, requests: list[Request]) -> list[Refusal | None]:
    refusals = _refusals(await submit_each(books, await _prechecked(books, requests)))
    if any(refusal and (must_wait(refusal) or refusal.code in _OVERTAKEN) for refusal in refusals):
        raise Fault(Code.OUTCOME_UNKNOWN, "other requests have some of its items; send it again")
    return refusals


async def _prechecked(books: Books, requests: list[Request]) -> Sequence[Request]:
    return (await precheck(books, Submission(tuple(requests)), shared_deposits.check)).requests


def _refusals(verdicts: list[Verdict]) -> list[Refusal | None]:
    results = [verdict.result for verdict in verdicts]
    return [result if isinstance(result, Refusal) else None for result in results]
