"""Reads a provider's events from a stored position, since any webhook may be lost.

The position is restored with the database. So reading on from it also shows what the provider did
after the backup, and no request goes to a provider until that has been done.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from datetime import datetime, timedelta
from functools import partial

import msgspec
import structlog

from bahi.domain.errors import Code, Fault, Refusal
from bahi.features.payments.providers import providers
from bahi.features.payments.providers.interface import (
    CLOCK_MARGIN,
    STATUSES,
    Listing,
    Message,
    Provider,
    Subject,
)
from bahi.features.payments.providers.providers import SANDBOX, Providers
from bahi.features.payments.recovery import sightings
from bahi.ledger import Books
from bahi.ledger.rows import fetch, write, write_for
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.workflow.circuit_breaker import NoAnswer

SQL = queries.load(__file__)

_READ_EVERY = timedelta(minutes=1)
_READ_SANDBOX_EVERY = timedelta(seconds=5)
_OVERLAP = timedelta(minutes=1)  # An event can be listed some seconds after a later one.
_REQUEST_SECONDS = 10
_SWEPT_NEXT: dict[Subject, Subject | None] = {
    "payment": "refund",
    "refund": "dispute",
    "dispute": None,
}

log = structlog.get_logger()


async def store(books: Books, provider: str, messages: Sequence[Message]) -> None:
    """Queue messages to be dealt with, and keep their sightings. A repeated one changes nothing."""
    if messages:
        seen = [message.sighting for message in messages if message.sighting]
        await write_for(
            books,
            provider,
            SQL["add_messages"],
            provider=provider,
            messages=msgspec.json.encode(messages).decode(),
            sightings=msgspec.json.encode(seen).decode(),
            statuses=STATUSES,
        )


async def read_on_schedule(adapters: Providers, books: Books) -> None:
    """Read each provider's events when they are due. One that is down holds up no other."""
    silent = []
    for name in await providers.in_use(books):
        try:
            max_age = _READ_SANDBOX_EVERY if name == SANDBOX else _READ_EVERY
            await catch_up(books, adapters, name, max_age=max_age)
            await _sweep(books, adapters.adapter(books, name), name)
        except NoAnswer as failure:
            log.warning("provider_events_unread", provider=name, cause=str(failure))
            silent.append(name)
    if silent:
        raise Fault(Code.UNAVAILABLE, f"cannot read the events of {', '.join(silent)}")


async def catch_up(
    books: Books,
    adapters: Providers,
    name: str,
    *,
    max_age: timedelta | None = None,
    since: datetime | None = None,
) -> None:
    """Read the provider's events, unless this server has, and the last reading is recent enough.

    By default a reading will do while the provider surely remembers every key sent after it.
    """
    provider = adapters.adapter(books, name)
    max_age = max_age or provider.key_life / 2
    # The first round may join a reading that began too early. The second cannot.
    for _ in range(2):
        position = await _position(books, name)
        started_at, now = position["started_at"], position["now"]
        oldest = max(now - max_age, since) if since else now - max_age
        if name in adapters.caught_up and started_at and oldest <= started_at <= now:
            return
        await adapters.read_events(name, partial(_read, books, provider, name))


async def catch_up_or_refuse(books: Books, adapters: Providers, name: str) -> None:
    """Catch up before a caller's request is accepted, since it may be one that a restore lost."""
    try:
        async with asyncio.timeout(_REQUEST_SECONDS):
            await catch_up(books, adapters, name)
    except NoAnswer as failure:
        raise Refusal(Code.UNAVAILABLE, f"{failure}; nothing happened") from None
    except TimeoutError:
        detail = f"this server is still reading the events of {name}; nothing happened"
        raise Refusal(Code.UNAVAILABLE, detail) from None


async def catch_up_all(books: Books, adapters: Providers, currency: str, since: datetime) -> None:
    """Queue all that had happened by `since`, at each provider that has taken this currency."""
    names = await providers.in_use(books)
    for [name] in await fetch(books, SQL["providers_in"], names=names, currency=currency):
        try:
            await catch_up(books, adapters, name, max_age=_READ_EVERY, since=since)
            await _sweep(books, adapters.adapter(books, name), name)
        except NoAnswer as failure:
            remedy = f"if it is no longer used, run `bahi providers set {name} --retired`"
            raise NoAnswer(f"{failure}; {remedy}") from None


async def unbooked(books: Books, prefix: str, currency: str) -> list[Row]:
    """Return the payees under a prefix whose balances do not yet show what a provider has said."""
    retired = await providers.retired(books)
    return await fetch(books, SQL["unbooked"], prefix=prefix, currency=currency, retired=retired)


async def queue_refunds_and_disputes(
    books: Books, provider: Provider, name: str, charge_id: str
) -> None:
    """Queue a payment's refunds and disputes, whose events may have come before it was known."""
    subjects: tuple[Subject, ...] = ("refund", "dispute")
    for subject in subjects:
        async for page in _pages(partial(provider.objects, subject, charge_id=charge_id)):
            await store(books, name, page.messages)


async def _read(books: Books, provider: Provider, name: str) -> None:
    position = await _position(books, name)
    read_from = position["read_to"]
    if read_from:
        since = read_from - _OVERLAP
    else:
        [[newest]] = await fetch(books, SQL["first_position"], provider=name)
        since = newest - CLOCK_MARGIN
    read_to = await _store_all(books, name, partial(provider.events, since))
    has_gap = not read_from or read_to - since > provider.event_life
    if has_gap:
        # Requests wait only for what a restore can have lost. The sweep then does the rest.
        await _store_all(books, name, partial(provider.objects, "payment", since=since))
        await _store_all(books, name, partial(provider.objects, "refund", since=since))
    if not read_from:
        await sightings.mark_in_doubt(books, name, since)
    is_stored = await write(
        books,
        SQL["advance"],
        provider=name,
        read_from=read_from,
        read_to=read_to,
        started_at=position["now"],
        sweep_subject="payment" if has_gap else None,
    )
    if not is_stored:
        raise NoAnswer(f"the database went back while the events of {name} were being read")


async def _sweep(books: Books, provider: Provider, name: str) -> None:
    """List all that the provider has, by date, because an old payment may have changed in a gap."""
    while subject := (position := await _position(books, name))["sweep_subject"]:
        after, page = position["sweep_after"], None
        [[first]] = await fetch(books, SQL["first_payment"], provider=name)
        if first:
            page = await provider.objects(subject, since=first - CLOCK_MARGIN, after=after)
            await store(books, name, await _without_booked(books, page.messages))
            log.info("provider_swept", provider=name, subject=subject, after=after)
        next_after = page.next if page else None
        await write(
            books,
            SQL["advance_sweep"],
            provider=name,
            subject=subject,
            after=after,
            next_subject=subject if next_after else _SWEPT_NEXT[subject],
            next_after=next_after,
        )


async def _without_booked(books: Books, messages: list[Message]) -> list[Message]:
    """Leave out what went through at the provider and is booked so, which is nearly everything."""
    seen = (message.sighting for message in messages if message.sighting)
    moved = [item.provider_id for item in seen if item.status in ("captured", "succeeded")]
    booked = {id for [id] in await fetch(books, SQL["booked"], ids=moved)}
    return [message for message in messages if message.subject_id not in booked]


async def _store_all(
    books: Books, name: str, list_page: Callable[..., Awaitable[Listing]]
) -> datetime:
    """Store every page of a list. Return the provider's time when it gave the first."""
    times = []
    async for page in _pages(list_page):
        await store(books, name, page.messages)
        times.append(page.as_of)
        if page.next:
            log.info("provider_events_read", provider=name, pages=len(times))
    return times[0]


async def _pages(list_page: Callable[..., Awaitable[Listing]]) -> AsyncIterator[Listing]:
    after = None
    while True:
        page = await list_page(after=after)
        yield page
        if not (after := page.next):
            return


async def _position(books: Books, name: str) -> Row:
    [row] = await fetch(books, SQL["position"], provider=name)
    return row
