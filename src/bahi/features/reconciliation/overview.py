"""How reconciliation stands, for people, for alerts and for a period's close."""

from datetime import date, datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Announce, Request, Submission
from bahi.domain.journal import Notice
from bahi.domain.money import exact
from bahi.domain.text import RESERVED_KEY_PREFIX, parse_document
from bahi.features.reconciliation import store
from bahi.features.reconciliation.sources import Source, Sources, by_id, get_sources
from bahi.ledger import Books, submit
from bahi.storage.postgres import queries
from bahi.storage.postgres.connections import Row
from bahi.telemetry.gauges import LeasedGauge

SQL = queries.load(__file__)

OPEN = LeasedGauge("bahi_open_cases", "Differences that need a person", ["source"])
OVERDUE = LeasedGauge("bahi_overdue_cases", "Open cases that are past their due time", ["source"])
OLDEST = LeasedGauge("bahi_oldest_case_seconds", "Age of the oldest open case", ["source"])
UNCOVERED = LeasedGauge(
    "bahi_days_since_statement", "Since the last day that one covers", ["source"]
)


class Standing(Struct, frozen=True):
    source: str
    covered_through: Annotated[date | None, Meta(description="The last day of its statements")]
    open_cases: int
    overdue_cases: int
    oldest_case_seconds: int
    older_than_a_day: int
    older_than_a_week: int
    older_than_30_days: int
    not_yet_due: int


async def standings(books: Books, sources: Sources, through: date = date.max) -> list[Standing]:
    known = by_id(sources)
    rows = await store.read(books, SQL["standing"], sources=list(known), through=through)
    found = [msgspec.convert({**it, "source": known[it["source"]].name}, Standing) for it in rows]
    return sorted(found, key=lambda it: it.source)


async def loose_ends(books: Books, through: date) -> list[str]:
    ends = []
    for it in await standings(books, await get_sources(books), through):
        if it.open_cases:
            ends.append(f"{it.source} has open cases up to {through}: {it.open_cases:,}")
        if not it.covered_through or it.covered_through < through:
            ends.append(f"no statement of {it.source} reaches {through}")
    return ends


async def watch(books: Books) -> None:
    sources = await get_sources(books)
    found = await standings(books, sources) if sources else []
    for gauge in (OPEN, OVERDUE, OLDEST, UNCOVERED):
        gauge.clear()
    for it in found:
        OPEN.set(it.open_cases, it.source)
        OVERDUE.set(it.overdue_cases, it.source)
        OLDEST.set(it.oldest_case_seconds, it.source)
        if it.covered_through:
            today = datetime.now(books.zone).date()
            UNCOVERED.set((today - it.covered_through).days, it.source)
    if any(it.overdue_cases for it in found):
        await _announce_overdue(books, by_id(sources))


async def _announce_overdue(books: Books, sources: dict[int, Source]) -> None:
    while cases := await store.read(books, SQL["unannounced"], sources=list(sources)):
        await submit(books, Submission(tuple(_notice(it, sources[it["source"]]) for it in cases)))
        await store.write(books, SQL["announced"], ids=[it["id"] for it in cases])


def _notice(case: Row, source: Source) -> Request:
    data = {
        "id": f"case_{case['id']}",
        "source": source.name,
        "class": case["class"],
        "amount": exact(case["reported"] - case["expected"]),
        "currency": source.settings.currency,
        "owner": case["owner"],
        "due_at": case["due_at"],
    }
    key = f"{RESERVED_KEY_PREFIX}case:{case['id']}:overdue:{case['due_at'].isoformat()}"
    return Request(Announce(Notice("case.overdue", parse_document(data, "a case"))), LEDGER, key)
