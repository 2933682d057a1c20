"""What sagas do to the books. Each act has a derived key, so any worker may repeat it."""

import itertools
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from bahi.domain.access.callers import LEDGER
from bahi.domain.accounts import OWN_PREFIX, Counters, Terms, is_under
from bahi.domain.commands import (
    Announce,
    Capture,
    Command,
    OpenAccount,
    Post,
    Request,
    Void,
    make_request,
)
from bahi.domain.decide import Verdict
from bahi.domain.entries import rules
from bahi.domain.entries.legs import Leg, Legs, mirrored, netted
from bahi.domain.errors import FINAL, Code, Fault, Refusal, invalid
from bahi.domain.journal import Entry, Notice, legs_of
from bahi.domain.templating.accounts import opening
from bahi.domain.text import RESERVED_KEY_PREFIX, parse_document
from bahi.ledger import Books, Paging, carry_out, submit_each, submit_one, try_one
from bahi.ledger.read import chart, entries

_FORCING = replace(LEDGER, may_force=True)


class Booked(Struct, frozen=True):
    """The entry that booked some money, and whether it had to go to suspense."""

    entry_id: str
    in_suspense: bool = False


def legs(currency: str, *amounts: tuple[str, int]) -> Legs:
    """Return netted legs in one currency. Debits are positive."""
    return netted(Leg(account, amount, currency) for account, amount in amounts)


def entry(kind: str, reference: str, postings: Legs, **metadata: object) -> Post:
    """Return the command that posts these legs, with the metadata that is not None."""
    said = {name: value for name, value in metadata.items() if value is not None}
    return Post(postings, kind=kind, reference=reference, metadata=parse_document(said, "metadata"))


async def hold(books: Books, id: str, post: Post) -> str | Refusal:
    """Place a hold that never lapses. Return its id, or the final refusal."""
    result = await _try(books, f"{id}:hold", replace(post, pending=True, expires_at=None))
    return result if isinstance(result, Refusal) else result.id


async def void(books: Books, id: str, hold_id: str) -> None:
    """Void a hold, unless it has ended already."""
    await _try(books, f"{id}:void", Void(hold_id))  # It is refused only if it has ended.


async def book(
    books: Books, id: str, post: Post, *, hold_id: str | None = None, outside: str, suspense: str
) -> Booked:
    """Book money that has moved: from its hold, or else by force, or else to suspense.

    Only the leg on `outside` is a fact. A refusal is final for its key, so each repeat takes the
    same way down.
    """
    if hold_id:
        capture = Capture(hold_id, legs=post.legs, metadata=post.metadata, force=True)
        if isinstance(result := await _try(books, f"{id}:capture", capture), Entry):
            return Booked(result.id)
        await void(books, id, hold_id)
        ended = (await entries.get_entry(books, LEDGER, hold_id)).hold
        assert ended
        # Format version 1 let anyone post the hold by hand, and that must not be booked again.
        by_hand = await _posted_from(books, hold_id) if ended.captured else ()
        post = replace(post, legs=netted(post.legs + mirrored(by_hand)))
        if not post.legs:
            return Booked(ended.ended_by or hold_id)
    post = replace(post, force=True)
    if isinstance(result := await _try(books, f"{id}:forced", post), Entry):
        return Booked(result.id)
    parked = [
        leg if leg.account == outside else replace(leg, account=suspense) for leg in post.legs
    ]
    post = replace(post, legs=netted(parked), reason=result.detail)
    return Booked(await insist(books, f"{id}:suspense", post), in_suspense=True)


async def _posted_from(books: Books, entry_id: str) -> Legs:
    """Return what an entry's captures, reversals and refunds come to, with theirs in turn."""
    search = entries.Search(linked_to=entry_id)
    page = await entries.find_entries(books, LEDGER, search, Paging(1000), newest_first=False)
    posted: Legs = ()
    for step in (state.entry for state in page.data if state.entry.type != "adjustment"):
        posted += legs_of(step.postings) + await _posted_from(books, step.id)
    return posted


async def insist(books: Books, key: str, post: Post) -> str:
    """Post an entry that must be made, and return its id.

    While the entry would be refused, this raises the refusal and uses up no key.
    """
    for attempt in itertools.count():
        tried = await trial(books, f"{key}:{attempt}", post)
        if not isinstance(tried.result, Refusal):
            result = await _try(books, f"{key}:{attempt}", post)
            if isinstance(result, Entry):
                return result.id
        elif not tried.replayed:
            raise tried.result
    raise AssertionError


async def trial(books: Books, key: str, post: Post) -> Verdict:
    """Return the verdict that a post would get now, and store nothing."""
    return await try_one(books, request(key, post))


async def post_all(books: Books, posts: dict[str, Post]) -> list[str | Refusal]:
    """Post entries under their keys. Return the id, or the final refusal, of each."""
    if not posts:
        return []
    requests = tuple(request(key, post) for key, post in posts.items())
    results = map(_outcome, await submit_each(books, requests))
    return [result if isinstance(result, Refusal) else result.id for result in results]


async def announce(books: Books, event: str, account: str | None, id: str, **more: str) -> None:
    """Put an event in the feed, once."""
    notice = Notice(event, parse_document({"id": id, **more}, event), account)
    await carry_out(books, request(f"{id}:{event}", Announce(notice)))


async def terms_of(books: Books, name: str, currency: str) -> Terms:
    """Return the terms of an account in that currency, opening it if the chart says so."""
    if is_under(name, OWN_PREFIX):
        raise invalid(f"names under {OWN_PREFIX} are the ledger's own")
    buckets = await chart.find_buckets(books, name)
    if not buckets and (pattern := books.chart.pattern_for(name)) and pattern.opens_on_first_use:
        await open_missing(books, [opening(pattern, name)])
        buckets = await chart.find_buckets(books, name)
    return terms_in(buckets, name, currency)


def terms_in(buckets: Sequence[chart.Bucket], name: str, currency: str) -> Terms:
    """Return the terms of an account that was looked up, if it exists and has that currency."""
    if not buckets:
        raise Refusal(Code.UNKNOWN_ACCOUNT, f"there is no account {name}", account=name)
    terms = buckets[0].account.terms
    if terms.currency != currency:
        detail = f"{name} is kept in {terms.currency}, not in {currency}"
        raise Refusal(Code.CURRENCY_MISMATCH, detail, account=name)
    return terms


async def check_accounts(books: Books, names: Sequence[str], currency: str) -> None:
    """Refuse unless these are different accounts, and all are in that currency."""
    if len(set(names)) < len(names):
        raise invalid(f"these must be different accounts: {', '.join(names)}")
    for name in names:
        await terms_of(books, name, currency)


async def check_statuses(
    books: Books, *, debited: Iterable[str] = (), credited: Iterable[str] = ()
) -> None:
    """Refuse if the house's own accounts are frozen or closed, so that no customer is blamed."""
    for names, after in ((debited, Counters(debits=1)), (credited, Counters(credits=1))):
        for name in names:
            for bucket in await chart.find_buckets(books, name):
                rules.check_status(bucket.account.terms, Counters(), after)


async def open_missing(books: Books, accounts: Iterable[OpenAccount]) -> None:
    """Open those of the accounts that do not exist yet."""
    missing = [
        account
        for account in accounts
        if account.name not in books.known_accounts
        and not await chart.find_buckets(books, account.name)
    ]
    if missing:
        await carry_out(books, *(Request(account, LEDGER) for account in missing))


def request(key: str, command: Command) -> Request:
    """Return a request in the ledger's own name, under a reserved key."""
    return make_request(command, _FORCING, f"{RESERVED_KEY_PREFIX}{key}")


async def _try(books: Books, key: str, command: Command) -> Entry | Refusal:
    return _outcome(await submit_one(books, request(key, command)))


def _outcome(verdict: Verdict) -> Entry | Refusal:
    """Return the entry or the final refusal. Raise anything else, so that the step is retried."""
    result = verdict.result
    if isinstance(result, Refusal):
        if result.code not in FINAL:
            raise result
        return result
    assert isinstance(result, Entry)
    if result.in_transit:
        raise Fault(Code.UNAVAILABLE, f"{result.id} has not reached every shard")
    return result
