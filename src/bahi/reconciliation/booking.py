"""Booking a provider's payouts and their fees from its reports, through the source's template.

A key is made from the account and the payout or line, and not from any id of ours. So the same
payout is booked once even if its file is withdrawn, or its source is removed and added again.
"""

from collections.abc import AsyncIterator
from datetime import datetime
from hashlib import sha256

from bahi.books import templates
from bahi.books.ledger import Books
from bahi.books.templates import Planned
from bahi.domain.access import LEDGER
from bahi.domain.errors import Code, Fault, Refusal
from bahi.domain.templating.events import Event
from bahi.domain.templating.model import Template
from bahi.domain.text import RESERVED_KEY_PREFIX, parse_document
from bahi.domain.times import start_of_day
from bahi.reconciliation import store
from bahi.reconciliation.sources import Source, Sources
from bahi.storage import queries
from bahi.storage.connections import Row

SQL = queries.load("bahi.reconciliation", "booking")

_LINES_AT_ONCE = 1000


async def book_payouts(books: Books, sources: Sources, *, with_failed: bool) -> bool:
    """Whether that changed anything."""
    changed = False
    for source in sources.values():
        if not source.settings.template:
            continue
        due = {
            "source": source.id,
            "has_bank": bool(source.settings.bank),
            "today": datetime.now(books.zone).date(),
            "with_failed": with_failed,
        }
        if not await store.read(books, SQL["due"] + SQL["any"], **due):
            continue
        async with store.locked(books) as connection:
            payouts = await store.fetch(connection, SQL["due"] + SQL["begin"], **due)
        for payout in payouts:
            problem = None if payout["is_booked"] else await _book(books, source, payout)
            if not problem or problem != payout["problem"]:
                ending = {"id": payout["id"], "lines": payout["lines"], "problem": problem}
                async with store.locked(books) as connection:
                    await store.fetch(connection, SQL["finish"], **ending)
                    await connection.execute(store.SQL["look_again"])
                changed = True
    return changed


async def _book(books: Books, source: Source, payout: Row) -> str | None:
    """What stood in its way, if anything."""
    if doubt := payout["doubt"]:
        return str(doubt)
    template = books.chart.template_named.get(source.settings.template or "")
    if not template:
        return f"the chart has no template {source.settings.template}"
    problem = None
    async for parts in _parts(books, source, template, payout):
        events = [_event(books, source, template, payout, it) for it in parts]
        for verdict in await templates.book(books, LEDGER, events):
            refusal = verdict.result
            if isinstance(refusal, Refusal) and not problem:
                problem = _problem(refusal)
    return problem


def _problem(refusal: Refusal) -> str:
    if refusal.code in (Code.OVERLOADED, Code.OUTCOME_UNKNOWN):
        raise Fault(refusal.code, refusal.detail)
    if refusal.code is Code.IDEMPOTENCY_CONFLICT:
        return "it was booked with other figures than it now has"
    return f"{refusal.code}: {refusal.detail}"


async def _parts(
    books: Books, source: Source, template: Template, payout: Row
) -> AsyncIterator[list[Row]]:
    """The payout whole, or a line at a time if the template names a payment."""
    batch = {"source": source.id, "batch": payout["batch"]}
    if "payment" not in template.parameters or not payout["is_itemised"]:
        yield [payout]
        return
    after = 0
    while lines := await store.read(
        books, SQL["lines"], after=after, limit=_LINES_AT_ONCE, **batch
    ):
        yield lines
        after = lines[-1]["id"]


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
    name = sha256(f"{account}\n{payout['batch']}\n{part['part']}".encode()).hexdigest()[:32]
    planned = templates.plan(books, event, f"{RESERVED_KEY_PREFIX}settlement:{name}")
    # Only the figures count: a later run may know the day or the ledger's reference better.
    figures = sha256(f"{part['gross']} {fee} {tax}".encode()).digest()[:8]
    return Planned(planned.key, figures, planned.command)
