"""Books a provider's payouts and their fees from its reports, through the source's template.

A key is made from the account and the payout or line, and not from any id of ours. So the same
payout is booked once even if its file is withdrawn, or its source is removed and added again.
"""

from collections.abc import AsyncIterator
from datetime import date
from hashlib import sha256
from typing import Literal, get_args

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Movement, Post, RejectedRequest, encode_command
from bahi.domain.entries.legs import Legs, netted
from bahi.domain.errors import FINAL, Code, Fault, Refusal
from bahi.domain.templating.events import Event
from bahi.domain.templating.model import Template
from bahi.domain.text import RESERVED_KEY_PREFIX, parse_document
from bahi.domain.times import start_of_day
from bahi.features.reconciliation import store
from bahi.features.reconciliation.matching import booking_approvals
from bahi.features.reconciliation.matching.booking_approvals import Obstacle
from bahi.features.reconciliation.sources import Source, Sources
from bahi.ledger import Books, submit_each
from bahi.ledger.read import refusals
from bahi.ledger.templating import templates
from bahi.ledger.templating.templates import Planned
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row

SQL = queries.load(__file__)

_LINES_AT_ONCE = 1000

_Way = Literal["whole", "by_line"]


async def book_payouts(books: Books, sources: Sources, *, with_failed: bool) -> bool:
    """Book every payout that is due, or note why it cannot be. Return whether anything changed."""
    changed = False
    is_guarded = await booking_approvals.are_needed(books)
    # Only a run that tries every payout learns which proposals are no longer needed.
    unneeded = set(await booking_approvals.pending(books)) if with_failed else set()
    for source in sources.values():
        if not source.settings.template:
            continue
        due = {
            "source": source.id,
            "has_bank": bool(source.settings.bank),
            "since": source.settings.since or date.min,
            "today": await books.today(),
            "with_failed": with_failed,
        }
        if not await books.bulk.query(SQL["due"] + SQL["any"], **due):
            continue
        async with store.locked(books) as connection:
            payouts = await store.fetch(connection, SQL["due"] + SQL["begin"], **due)
            files = {
                payout["id"]: await store.fetch(
                    connection, SQL["operators_files"], source=source.id, **payout
                )
                for payout in (payouts if is_guarded else ())
            }
        for payout in payouts:
            problem, awaited = await _book(books, source, payout, files.get(payout["id"], []))
            unneeded.difference_update(awaited)
            if not problem or problem != payout["problem"]:
                ending = {"id": payout["id"], "lines": payout["lines"], "problem": problem}
                async with store.locked(books) as connection:
                    await store.fetch(connection, SQL["finish"], **ending)
                    await connection.execute(store.SQL["look_again"])
                changed = True
    await booking_approvals.withdraw(books, unneeded)
    return changed


async def _book(books: Books, source: Source, payout: Row, files: list[Row]) -> Obstacle:
    """Book a payout, once it is approved if it rests on any of these operators' files."""
    way, own = await _booked_so_far(books, source, payout)
    if _is_finished_by_others(payout, way, own):
        return Obstacle()
    if doubt := _doubt(payout, way, own):
        return Obstacle(doubt)
    template = books.chart.template_named.get(source.settings.template or "")
    if not template:
        return Obstacle(f"the chart has no template {source.settings.template}")
    if not way:
        way = "by_line" if "payment" in template.parameters and payout["is_itemised"] else "whole"
    if files:
        obstacle = await _seek_approval(books, source, template, payout, way, files)
        if obstacle.problem:
            return obstacle
    problem = None
    async for parts in _parts(books, source, payout, way):
        events = [_event(books, source, template, payout, part) for part in parts]
        if refused := await _refusals_of(books, events):
            problem = problem or _problem(books, refused[0])
    return Obstacle(problem)


async def _seek_approval(
    books: Books, source: Source, template: Template, payout: Row, way: _Way, files: list[Row]
) -> Obstacle:
    # The digest covers the parts that are booked too, so an approval outlasts a crash part-way.
    digest, entries = sha256(str(payout["booked_on"]).encode()), 0
    legs: Legs = ()
    async for parts in _parts(books, source, payout, way):
        events = {
            _key(source, payout, part): _event(books, source, template, payout, part).command
            for part in parts
        }
        unbooked = await templates.without_entries(books, list(events))
        for key, command in events.items():
            if isinstance(command, RejectedRequest):
                return Obstacle(f"{command.code}: {books.message_of(command.refusal)}")
            if not isinstance(command, Post):
                return Obstacle(f"the template {template.name} must post")
            digest.update(key.encode() + encode_command(command.legs))
            if key in unbooked:
                entries, legs = entries + 1, netted(legs + command.legs)
    if not entries:
        return Obstacle()
    booking = booking_approvals.Booking(
        source.name, payout["batch"], payout["booked_on"], entries, legs
    )
    return await booking_approvals.seek(books, booking, digest.hexdigest(), files)


async def _booked_so_far(books: Books, source: Source, payout: Row) -> tuple[_Way | None, int]:
    """Return the way in which a payout was begun, and the gross of the parts that are booked.

    The two ways have different keys, so a payout must be finished as it was begun.
    """
    for way in get_args(_Way):
        booked = []
        async for parts in _parts(books, source, payout, way):
            gross = {_key(source, payout, part): part["gross"] for part in parts}
            unused = await templates.without_entries(books, list(gross))
            booked += [amount for key, amount in gross.items() if key not in unused]
        if booked:
            return way, sum(booked)
    return None, 0


def _is_finished_by_others(payout: Row, way: _Way | None, own: int) -> bool:
    if way == "whole":  # Its entry has the bank's line, though it may lack the fees.
        return bool(payout["is_entered"] and payout["is_by_hand"])
    has_others = not way or payout["entered"] != own
    return bool(payout["is_cleared_at_bank"] or (payout["is_entered"] and has_others))


def _doubt(payout: Row, way: _Way | None, own: int) -> str | None:
    """Return why booking a payout might book something twice, if it might."""
    if payout["entered"] != own:
        return "the ledger has entries for it, which do not come to its amount"
    if payout["is_line_taken"] and not way:
        return "its line at the bank is matched or dismissed, and no entry books it"
    if payout["has_duplicate"]:
        return "one of its lines repeats another: withdraw its file, or resolve its case"
    return None


async def _refusals_of(books: Books, events: list[Planned]) -> list[Refusal]:
    """Book events, and return their refusals.

    A key that was refused before stays so, and its event is redriven instead.
    """
    found, again = [], []
    for event, verdict in zip(events, await templates.book(books, LEDGER, events), strict=True):
        if isinstance(refusal := verdict.result, Refusal):
            if verdict.replayed and refusal.code in FINAL and isinstance(event.command, Movement):
                again.append(event)
            else:
                found.append(refusal)
    if again:
        requests = (await templates.submission_of(books, LEDGER, again)).requests
        reason = "its payout was tried again"
        attempts = [refusals.another_attempt(request, reason) for request in requests]
        verdicts = await submit_each(books, attempts)
        found += [verdict.result for verdict in verdicts if isinstance(verdict.result, Refusal)]
    return [refusal for refusal in found if refusal.code is not Code.ALREADY_REDRIVEN]


def _problem(books: Books, refusal: Refusal) -> str:
    if refusal.code in (Code.OVERLOADED, Code.OUTCOME_UNKNOWN):
        raise Fault(refusal.code, refusal.detail)
    if refusal.code is Code.IDEMPOTENCY_CONFLICT:
        return "it was booked with other figures than it now has"
    return f"{refusal.code}: {books.message_of(refusal)}"


async def _parts(books: Books, source: Source, payout: Row, way: _Way) -> AsyncIterator[list[Row]]:
    batch = {
        "source": source.id,
        "batch": payout["batch"],
        "last_statement": payout["last_statement"],
    }
    if way == "whole":
        yield [payout]
        return
    after = 0
    while lines := await books.bulk.query(SQL["lines"], after=after, limit=_LINES_AT_ONCE, **batch):
        yield lines
        after = lines[-1]["id"]


def _key(source: Source, payout: Row, part: Row) -> str:
    name = f"{source.settings.account}\n{payout['batch']}\n{part['part']}"
    return f"{RESERVED_KEY_PREFIX}settlement:{sha256(name.encode()).hexdigest()[:32]}"


def _event(books: Books, source: Source, template: Template, payout: Row, part: Row) -> Planned:
    account, fee, tax = source.settings.account, part["fee"], part["tax"]
    has_tax = "tax" in template.parameters
    known = {
        "amount": part["gross"],
        "fee": fee if has_tax else fee + tax,
        "tax": tax,
        "net": part["gross"] - fee - tax,
        "payment": part["payment"],
        "payout": payout["batch"],
        "provider": account.rpartition(":")[2],
        "currency": source.settings.currency,
    }
    data = {name: value for name, value in known.items() if name in template.parameters}
    metadata = parse_document({"batch": payout["batch"]}, "metadata")
    event = Event(
        template.name, data, start_of_day(payout["booked_on"], books.zone), metadata, True
    )
    planned = templates.plan(books, event, _key(source, payout, part), template)
    # Only the figures count: a later run may know the day or the ledger's reference better.
    figures = sha256(f"{part['gross']} {fee} {tax}".encode()).digest()[:8]
    return Planned(planned.key, figures, planned.command)
