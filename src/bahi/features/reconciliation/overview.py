"""Sums up how reconciliation stands, for people, for alerts and for a period's close."""

from datetime import date, datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from bahi.domain.access.callers import LEDGER
from bahi.domain.commands import Announce, Request
from bahi.domain.journal import Notice
from bahi.domain.money import exact
from bahi.domain.text import RESERVED_KEY_PREFIX, parse_document
from bahi.features.reconciliation import store
from bahi.features.reconciliation.sources import Source, Sources, by_id, get_sources
from bahi.ledger import Books, carry_out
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
    """Return how each source stands, counting the open cases up to a day."""
    known = by_id(sources)
    rows = await books.bulk.query(SQL["standing"], sources=list(known), through=through)
    found = [
        msgspec.convert({**row, "source": known[row["source"]].name}, Standing) for row in rows
    ]
    return sorted(found, key=lambda standing: standing.source)


async def loose_ends(books: Books, through: date) -> list[str]:
    """Describe what is not reconciled up to a day, for a close's checklist."""
    # Until a file is matched, it has opened no case, and the books would look reconciled.
    waiting = await books.bulk.query(SQL["unmatched_files"])
    ends = [f"file_{file['id']} is not matched yet" for file in waiting]
    for standing in await standings(books, await get_sources(books), through):
        if standing.open_cases:
            ends.append(
                f"{standing.source} has open cases up to {through}: {standing.open_cases:,}"
            )
        if not standing.covered_through or standing.covered_through < through:
            ends.append(f"no statement of {standing.source} reaches {through}")
    return ends


async def watch(books: Books) -> None:
    """Update the metrics of cases, and announce in the feed those that have fallen overdue."""
    sources = await get_sources(books)
    found = await standings(books, sources) if sources else []
    for gauge in (OPEN, OVERDUE, OLDEST, UNCOVERED):
        gauge.clear()
    for standing in found:
        OPEN.set(standing.open_cases, standing.source)
        OVERDUE.set(standing.overdue_cases, standing.source)
        OLDEST.set(standing.oldest_case_seconds, standing.source)
        if standing.covered_through:
            today = datetime.now(books.zone).date()
            UNCOVERED.set((today - standing.covered_through).days, standing.source)
    if any(standing.overdue_cases for standing in found):
        await _announce_overdue(books, by_id(sources))


async def _announce_overdue(books: Books, sources: dict[int, Source]) -> None:
    while cases := await books.bulk.query(SQL["unannounced"], sources=list(sources)):
        await carry_out(books, *(_notice(case, sources[case["source"]]) for case in cases))
        await store.write(books, SQL["announced"], ids=[case["id"] for case in cases])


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
