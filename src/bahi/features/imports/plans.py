"""Sorts a window's items into those that are new, those already present, and those refused."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal

from bahi.domain.accounts import is_under
from bahi.domain.commands import OpenAccount, Post
from bahi.domain.entries.legs import Legs, net_on
from bahi.domain.errors import Code, Refusal, invalid, invalid_field, quoted, with_amounts
from bahi.domain.journal import Entry, legs_of
from bahi.domain.times import MAX_LEAD
from bahi.features.imports import lookups
from bahi.features.imports.items import MIGRATION_EQUITY, Item, Opening, PastEntry
from bahi.ledger import Books
from bahi.ledger.clock import CLOCK
from bahi.ledger.read.chart import Bucket

ItemStatus = Literal["new", "present"] | Refusal


async def statuses_of(books: Books, items: Sequence[Item]) -> list[ItemStatus]:
    """Return for each item whether it is new or present, or else why it is refused."""
    found = {
        **await _of_accounts(books, [item for item in items if isinstance(item, OpenAccount)]),
        **await _of_openings(books, [item for item in items if isinstance(item, Opening)]),
        **await _of_entries(books, [item for item in items if isinstance(item, PastEntry)]),
    }
    identities = [item.name if isinstance(item, OpenAccount) else item.key for item in items]
    if len(found) < len(items):
        raise invalid("the window has one account or entry twice")
    return [found[identity] for identity in identities]


async def _of_accounts(books: Books, accounts: list[OpenAccount]) -> dict[str, ItemStatus]:
    """Judge accounts. Only their metadata is compared here, since the writer compares terms."""
    if not accounts:
        return {}
    existing = await lookups.accounts(books, [account.name for account in accounts])

    def status(wanted: OpenAccount) -> ItemStatus:
        bucket = existing.get(wanted.name)
        if bucket and wanted.metadata and wanted.metadata != bucket.account.metadata:
            return Refusal(
                Code.ACCOUNT_EXISTS,
                f"{wanted.name} exists with other metadata",
                account=wanted.name,
            )
        return "present" if bucket else "new"

    return {account.name: status(account) for account in accounts}


async def _of_openings(books: Books, openings: list[Opening]) -> dict[str, ItemStatus]:
    if not openings:
        return {}
    names = [opening.account for opening in openings]
    accounts = await lookups.accounts(books, names)
    # Before the entries: an opening that is posted in between must not look like other history.
    first_postings = await lookups.first_posting_times(books, names)
    entries = await lookups.entries(books, [opening.key for opening in openings])
    zeros = await lookups.zero_openings(books, names)

    def status(opening: Opening) -> ItemStatus:
        name = opening.account
        if refusal := _refusal_of(opening, accounts.get(name)):
            return refusal
        if entry := entries.get(opening.key):
            amount = net_on(_legs(entry), name)
            return _same_opening(books, opening, amount, entry.effective_at)
        if name in zeros:
            return _same_opening(books, opening, 0, zeros[name])
        if name in first_postings and first_postings[name] <= opening.as_of:
            return invalid(
                f"{name} has an entry at {_shown(books, first_postings[name])}, which a balance "
                f"as of {_shown(books, opening.as_of)} would count a second time",
                account=name,
            )
        return "new"

    return {opening.key: status(opening) for opening in openings}


def _refusal_of(opening: Opening, bucket: Bucket | None) -> Refusal | None:
    name = opening.account
    if opening.as_of > CLOCK.estimate() + MAX_LEAD:
        return invalid_field("as_of", "is in the future: for a day that is not over, give a time")
    if is_under(name, MIGRATION_EQUITY):
        return invalid(
            f"{name} takes the other side of opening balances, and has none of its own",
            account=name,
        )
    if bucket is None:
        return Refusal(Code.UNKNOWN_ACCOUNT, f"there is no account {name}", account=name)
    if (kept := bucket.account.terms.currency) != opening.currency:
        detail = f"{name} is kept in {kept}, not in {opening.currency}"
        return Refusal(Code.CURRENCY_MISMATCH, detail, account=name)
    return None


def _same_opening(books: Books, opening: Opening, amount: int, as_of: datetime) -> ItemStatus:
    if (amount, as_of) == (opening.amount, opening.as_of):
        return "present"
    account, since = opening.account, _shown(books, as_of)
    conflict = Code.IDEMPOTENCY_CONFLICT
    if not amount:
        detail = f"{account} already has another opening balance: as of {since}, 0"
        return Refusal(conflict, detail, account=account)
    return with_amounts(
        conflict,
        "{account} already has another opening balance: as of {since}, {balance} {side}",
        opening.currency,
        account=account,
        balance=abs(amount),
        since=since,
        side="credit" if amount < 0 else "debit",
    )


async def _of_entries(books: Books, past: list[PastEntry]) -> dict[str, ItemStatus]:
    if not past:
        return {}
    entries = await lookups.entries(books, [entry.key for entry in past])
    names = {leg.account for entry in past if entry.key not in entries for leg in entry.post.legs}
    opened_at = await lookups.opening_times(books, names) if names else {}

    def status(entry: PastEntry) -> ItemStatus:
        if entry.key in entries:
            return _same_entry(entry, entries[entry.key])
        return _after_openings(books, entry.post, opened_at)

    return {entry.key: status(entry) for entry in past}


def _same_entry(past: PastEntry, entry: Entry) -> ItemStatus:
    post = past.post
    comparisons = {
        "other postings": Counter(post.legs) == Counter(_legs(entry)),
        "another date": post.effective_at == entry.effective_at,
        "another kind": post.kind == entry.kind,
        "another reference": post.reference == entry.reference,
        "another description or other metadata": post.metadata == entry.metadata,
    }
    if changes := [change for change, is_same in comparisons.items() if not is_same]:
        detail = f"{quoted(past.id)} was imported as {entry.id}, with {' and '.join(changes)}"
        return Refusal(Code.IDEMPOTENCY_CONFLICT, detail)
    return "present"


def _after_openings(books: Books, post: Post, opened_at: Mapping[str, datetime]) -> ItemStatus:
    assert post.effective_at
    for leg in post.legs:
        as_of = opened_at.get(leg.account)
        if as_of and post.effective_at <= as_of:
            return invalid(
                f"it is dated {_shown(books, post.effective_at)}, so the opening balance of "
                f"{leg.account} as of {_shown(books, as_of)} counts it already",
                account=leg.account,
            )
    return "new"


def _legs(entry: Entry) -> Legs:
    return entry.span.post if entry.span else legs_of(entry.postings)


def _shown(books: Books, instant: datetime) -> str:
    return instant.astimezone(books.zone).isoformat(" ", "seconds")
