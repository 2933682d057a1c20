"""Splits an entry that spans shards into a balanced part for each, joined by clearing accounts.

Each ordered pair of shards has one for each currency, with a bucket on both. What the home puts in
for the other's legs, the other takes out, so the two sum to 0 once nothing is in transit.
"""

from msgspec.structs import replace

from bahi.domain.accounts import OWN_PREFIX, Terms
from bahi.domain.chart import add_account
from bahi.domain.draft import Draft
from bahi.domain.entries.bookings import book
from bahi.domain.entries.legs import Leg, Legs, merged
from bahi.domain.journal import Entry, Line, Span, home_of

NO_SHARD = -1  # Where a clearing account lives.


def clearing_prefix(home: int, shard: int) -> str:
    """Return the prefix of the clearing accounts from one shard to another."""
    return f"{OWN_PREFIX}:clearing:{home}-{shard}"


def clearing_account(home: int, shard: int, currency: str) -> str:
    """Return the name of the clearing account from one shard to another in a currency."""
    return f"{clearing_prefix(home, shard)}:{currency}"


def is_clearing(name: str) -> bool:
    """Return whether this is one of the ledger's own clearing accounts between shards."""
    return name.startswith(f"{OWN_PREFIX}:clearing:")


def local_accounts(entry: Entry) -> list[str]:
    """Return the callers' accounts that are on the shard which stores this entry or part."""
    remote_accounts = entry.span.places if entry.span else {}
    return [
        name for name in entry.accounts if name not in remote_accounts and not is_clearing(name)
    ]


def part_accounts(span: Span, home: int, shard: int) -> list[str]:
    """Return the accounts of one shard's part, with its clearing accounts."""
    names = []
    for leg in span.post + span.reserve + span.release:
        place = span.places.get(leg.account, home)
        if place == shard:
            names.append(leg.account)
        if place != home and shard in (home, place):
            names.append(clearing_account(home, place, leg.currency))
    return names


def book_part(draft: Draft, entry: Entry, span: Span) -> Entry:
    """Book this shard's part of an entry, and return the entry as this shard stores it."""
    home = home_of(entry.id)
    post = _part(span.post, span, home, draft.shard)
    reserve = _part(span.reserve, span, home, draft.shard)
    release = _part(span.release, span, home, draft.shard)
    for leg in post + reserve + release:
        if leg.account not in draft.accounts:
            _open_clearing(draft, leg)
    booking = book(
        draft,
        entry.effective_at,
        entry.kind,
        post=post,
        reserve=reserve,
        release=release,
        counted=span.counted,
        decided=True,
    )
    return replace(
        entry, postings=booking.postings, reserved=booking.reserved, released=booking.released
    )


def whole(span: Span, home_part: Entry) -> Entry:
    """Return the entry as its caller wrote it. Remote lines lack balances until `filled`."""

    def blank(legs: Legs) -> tuple[Line, ...]:
        return tuple(Line(leg.account, leg.amount, leg.currency, 0, None) for leg in legs)

    entry = replace(
        home_part,
        postings=blank(span.post),
        reserved=blank(span.reserve),
        released=blank(span.release),
    )
    return filled(entry, home_part)


def without_remote_balances(entry: Entry) -> Entry:
    """Return an entry without the versions and balances that its home assumed for other shards."""
    span = entry.span
    assert span

    def local(lines: tuple[Line, ...]) -> tuple[Line, ...]:
        return tuple(line for line in lines if line.account not in span.places)

    postings, reserved, released = map(local, (entry.postings, entry.reserved, entry.released))
    return whole(span, replace(entry, postings=postings, reserved=reserved, released=released))


def filled(entry: Entry, part: Entry) -> Entry:
    """Return the entry with the versions and balances that one of its parts has booked."""

    def fill(lines: tuple[Line, ...], booked: tuple[Line, ...]) -> tuple[Line, ...]:
        if not booked:
            return lines
        names, in_order = {line.account for line in booked}, iter(booked)
        return tuple([next(in_order) if line.account in names else line for line in lines])

    return replace(
        entry,
        postings=fill(entry.postings, part.postings),
        reserved=fill(entry.reserved, part.reserved),
        released=fill(entry.released, part.released),
    )


def _part(legs: Legs, span: Span, home: int, shard: int) -> Legs:
    """Return a shard's own legs, and then the clearing legs that balance them."""
    own, cleared = [], []
    for leg in legs:
        place = span.places.get(leg.account, home)
        if place == shard:
            own.append(leg)
        if place != home and shard in (home, place):
            amount = leg.amount if shard == home else -leg.amount
            cleared.append(Leg(clearing_account(home, place, leg.currency), amount, leg.currency))
    return (*own, *(merged(cleared) if len(cleared) > 1 else cleared))


def _open_clearing(draft: Draft, leg: Leg) -> None:
    assert is_clearing(leg.account), leg.account
    # Frozen, so that no caller's entry can touch it.
    terms = Terms(
        leg.account, "asset", leg.currency, OWN_PREFIX, shared=True, clearing=True, status="frozen"
    )
    add_account(draft, terms, NO_SHARD)
