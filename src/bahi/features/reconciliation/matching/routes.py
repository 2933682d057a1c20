"""Reconciliation: matches and answers"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import date
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from bahi.api import views
from bahi.api.decoding import Label, PageQuery, Reason, Strict
from bahi.api.routing import Call, Document, Routes
from bahi.api.spreadsheets import CSV, encoded, inert
from bahi.domain.access.callers import LEDGER, require_role, require_template
from bahi.domain.money import format_amount
from bahi.domain.text import parse_reason, parse_text
from bahi.features.reconciliation import jobs, overview, sources, store
from bahi.features.reconciliation.cases.manual_decisions import (
    MATCH,
    MAX_ITEMS,
    UNMATCH,
    ManualDecision,
)
from bahi.features.reconciliation.matching import clearing, items, traces
from bahi.features.reconciliation.matching.clearing import ClearingList
from bahi.features.reconciliation.matching.items import ItemType, ReconItem, State
from bahi.ledger import Page
from bahi.ledger.read import chart

routes = Routes()

_COLUMNS = (
    "reference",
    "currency",
    "amount",
    "since",
    "days",
    "state",
    "batch",
    "entry_id",
    "case",
)


class ItemsQuery(PageQuery, kw_only=True):
    source: Label | None = None
    type: ItemType | None = None
    state: Annotated[State | Literal["open"] | None, Meta(description="open: not matched yet")] = (
        None
    )
    file: Label | None = None
    batch: Label | None = None
    match: Label | None = None
    first_day: date | None = field(name="from", default=None)
    last_day: date | None = field(name="to", default=None)


class NewMatch(Strict, kw_only=True):
    items: Annotated[list[Label], Meta(min_length=2, max_length=MAX_ITEMS)]
    reason: Reason


class Unmatching(Strict, kw_only=True):
    reason: Reason


class TraceQuery(Strict, kw_only=True):
    reference: Annotated[Label, Meta(description="The ledger's or an outsider's, or an entry's id")]


class ClearingQuery(PageQuery, kw_only=True):
    format: Annotated[Literal["json", "csv"], Meta(description="csv has every item")] = "json"


class Standings(Struct):
    sources: list[overview.Standing]


class RuledItems(Struct):
    items: Annotated[list[ReconItem], Meta(description="As they are now")]


class Trails(Struct):
    trails: list[traces.Trail]


@routes.add("GET", "/v1/reconciliation")
async def get_standings(call: Call) -> Standings:
    """Read how each source stands."""
    sources.check_reader(call.caller)
    return Standings(await overview.standings(call.books, await sources.get_sources(call.books)))


@routes.add("POST", "/v1/reconciliation/run")
async def run_reconciliation(call: Call) -> Standings:
    """Match now all that has been posted and read. A worker does so by itself, a little later."""
    require_role(call.caller, "service", "running reconciliation")
    require_template(call.caller, None)
    sources.check_reader(call.caller)
    await jobs.run(call.books)
    return await get_standings(call)


@routes.add("GET", "/v1/recon-items")
async def list_items(call: Call, query: ItemsQuery) -> Page[ReconItem]:
    """List lines, postings and payouts, with what became of each."""
    wanted = items.Filter(*(getattr(query, name) for name in items.Filter.__struct_fields__))
    return views.shown(await items.list_items(call.books, call.caller, wanted, query.paging))


@routes.add("POST", "/v1/matches", role="operator")
async def match_items(call: Call, body: NewMatch) -> RuledItems:
    """Match open items by hand. Lines and postings must come to the same."""
    ids = tuple(sorted({parse_text(id, "an item") for id in body.items}))
    decision = ManualDecision(parse_reason(body.reason, "reason"), items=ids)
    call.replayed = await jobs.decide(call.books, call.caller, MATCH, ids[0], decision, call.key)
    return await _as_they_are(call, list(ids))


@routes.add("POST", "/v1/matches/{id}/undo", role="operator")
async def undo_match(call: Call, id: str, body: Unmatching) -> RuledItems:
    """Part a match's items, or bring back a dismissed one. No rule will pair them again."""
    sources.check_operator(call.caller, "undoing a match")
    parted = await items.in_match(call.books, LEDGER, id)
    decision = ManualDecision(parse_reason(body.reason, "reason"))
    call.replayed = await jobs.decide(call.books, call.caller, UNMATCH, id, decision, call.key)
    return await _as_they_are(call, [item.id for item in parted])


@routes.add("GET", "/v1/traces")
async def trace_payment(call: Call, query: TraceQuery) -> Trails:
    """Where is this payment's money?"""
    return Trails(views.shown(await traces.trace(call.books, call.caller, query.reference)))


@routes.add("GET", "/v1/recon-sources/{id}/clearing", document_type=CSV)
async def get_clearing(call: Call, id: str, query: ClearingQuery) -> ClearingList | Document:
    """Which payments make up a provider's clearing balance? Oldest first."""
    if query.format == "csv":
        source = await clearing.provider_named(call.books, call.caller, id)
        return Document(CSV, _csv(call, source), f"clearing-{source.name}.csv")
    return views.shown(await clearing.get_list(call.books, call.caller, id, query.paging))


async def _csv(call: Call, source: sources.Source) -> AsyncGenerator[bytes]:
    currency = await chart.get_currency(call.books, source.settings.currency)

    def row(item: clearing.ClearingItem) -> list[str]:
        money = [currency.code, format_amount(item.amount, currency.scale)]
        age = [str(item.since), str(item.age_days)]
        links = [inert(item.batch), item.entry_id or "", item.case or ""]
        return [inert(item.reference), *money, *age, item.state, *links]

    heading = encoded([_COLUMNS])
    async with aclosing(clearing.every_item(call.books, source)) as chunks:
        async for found in chunks:
            yield heading + encoded(map(row, found))
            heading = b""
    yield heading


async def _as_they_are(call: Call, ids: list[str]) -> RuledItems:
    numbers = [store.number_in(id, "item") for id in ids]
    return RuledItems(views.shown(await items.get_items(call.books, numbers)))
