"""Moving in"""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from bahi.api import views, writes
from bahi.api.decoding import PageQuery
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import Side, available_balance, parse_name
from bahi.domain.errors import Refusal
from bahi.domain.text import parse_text
from bahi.features.imports import bodies, lookups, register, windows
from bahi.features.imports.items import Kind, Opening
from bahi.features.imports.plans import Standing
from bahi.features.imports.register import require_importer
from bahi.ledger.read.chart import Bucket

routes = Routes()


class Import(Struct):
    id: str
    kind: Kind
    name: str
    status: Literal["unfinished", "partly_refused", "complete"]
    items: int
    refused: int
    windows: int
    applied_windows: int
    created_at: datetime
    created_by: str
    applied_at: datetime | None


class ControlTotal(Struct):
    currency: str
    debits: views.Amount
    credits: views.Amount


class ImportWindow(Struct):
    """The last three fields are of its last attempt."""

    number: int
    checksum: str
    items: int
    totals: list[ControlTotal]
    refused: int | None
    applied_at: datetime | None
    applied_by: str | None


class ItemAccepted(Struct):
    status: Annotated[Literal["new", "present"], Meta(description="present: it was in already")]


class ImportResults(Struct):
    results: list[Annotated[Any, Meta(extra={"one_of": [ItemAccepted, writes.ItemRefused]})]]


class KnownAccount(Struct):
    name: str
    currency: str
    normal: Side
    available: Annotated[views.Amount | None, Meta(description="null: it may be overdrawn")]


@routes.add("POST", "/v1/imports/lookup", role="operator", max_body_mib=8)
async def look_up_accounts(call: Call, body: bodies.AccountNames) -> views.Page[KnownAccount]:
    """Find what is needed to read a file's amounts. Names of no account are left out."""
    require_importer(call.caller)
    found = await lookups.accounts(call.books, [parse_name(it, "names") for it in body.names])
    return views.Page([_known(bucket) for bucket in found.values()], None)


@routes.add("POST", "/v1/imports/check", role="operator", max_body_mib=8)
async def check_items(call: Call, body: bodies.ItemsToCheck) -> ImportResults:
    """Judge a window's items and store nothing. History is not judged for funds or limits."""
    require_importer(call.caller, force=body.force)
    parsed = await bodies.parse_items(call.books, body.kind, body.items)
    items = [it for it in parsed if not isinstance(it, Refusal)]
    judged = iter(await windows.check(call.books, call.caller, items, force=body.force))
    return _results([it if isinstance(it, Refusal) else next(judged) for it in parsed])


@routes.add("POST", "/v1/imports", role="operator", max_body_mib=8, noted="import.declared")
async def declare_import(call: Call, body: bodies.NewImport) -> Import:
    """Declare an import by its windows. The same windows again give the same import."""
    require_importer(call.caller)
    name, controls = parse_text(body.name, "name"), [it.parsed() for it in body.windows]
    return _import(await register.declare(call.books, call.caller, body.kind, name, controls))


@routes.add("POST", "/v1/imports/{id}/windows", role="operator", max_body_mib=8)
async def apply_window(call: Call, id: str, body: bodies.WindowItems) -> ImportResults:
    """Apply one of an import's windows. Sent again, it brings in only what is still missing."""
    require_importer(call.caller, force=body.force)
    window = await register.get_window(call.books, id, body.number)
    parsed = await bodies.parse_items(call.books, window.kind, body.items)
    items = bodies.verified(window.controls, body.items, parsed)
    standings = await windows.apply(call.books, call.caller, items, force=body.force)
    new = [item for item, standing in zip(items, standings, strict=True) if standing == "new"]
    zeros = [it for it in new if isinstance(it, Opening) and not it.amount]
    refused = sum(isinstance(it, Refusal) for it in standings)
    await register.note_applied(call.books, call.caller, id, body.number, refused, zeros)
    return _results(standings)


@routes.add("GET", "/v1/imports")
async def list_imports(call: Call, query: PageQuery) -> views.Page[Import]:
    """List imports, newest first."""
    require_importer(call.caller)
    return views.page_of(await register.list_imports(call.books, query.paging), _import)


@routes.add("GET", "/v1/imports/{id}")
async def get_import(call: Call, id: str) -> Import:
    """Read how far an import has come."""
    require_importer(call.caller)
    return _import(await register.get_import(call.books, id))


@routes.add("GET", "/v1/imports/{id}/windows")
async def list_windows(call: Call, id: str, query: PageQuery) -> views.Page[ImportWindow]:
    """List an import's windows, with their checksums and control totals."""
    require_importer(call.caller)
    return views.page_of(await register.list_windows(call.books, id, query.paging), _window)


def _results(standings: list[Standing]) -> ImportResults:
    return ImportResults(
        [
            writes.refused_item(it) if isinstance(it, Refusal) else ItemAccepted(it)
            for it in standings
        ]
    )


def _known(bucket: Bucket) -> KnownAccount:
    terms = bucket.account.terms
    available = None if terms.overdraft_limit is None else available_balance(terms, bucket.counters)
    return KnownAccount(terms.name, terms.currency, terms.normal, views.optional_amount(available))


def _import(found: register.Import) -> Import:
    is_through = found.applied_windows == found.windows
    return Import(
        id=found.id,
        kind=found.kind,
        name=found.name,
        status=("partly_refused" if found.refused else "complete") if is_through else "unfinished",
        items=found.items,
        refused=found.refused,
        windows=found.windows,
        applied_windows=found.applied_windows,
        created_at=found.created_at,
        created_by=found.created_by,
        applied_at=found.applied_at,
    )


def _window(window: register.Window) -> ImportWindow:
    controls = window.controls
    return ImportWindow(
        number=window.number,
        checksum=controls.checksum,
        items=controls.items,
        totals=[
            ControlTotal(it.currency, views.amount(it.debits), views.amount(it.credits))
            for it in controls.totals
        ],
        refused=window.refused,
        applied_at=window.applied_at,
        applied_by=window.applied_by,
    )
