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
from bahi.features.imports.items import Opening
from bahi.features.imports.plans import ItemStatus
from bahi.features.imports.register import Import, require_importer
from bahi.ledger import Books, Page
from bahi.ledger.read.chart import Bucket

routes = Routes()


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
async def look_up_accounts(call: Call, body: bodies.AccountNames) -> Page[KnownAccount]:
    """Find what is needed to read a file's amounts. Names of no account are left out."""
    require_importer(call.caller)
    names = [parse_name(name, "names") for name in body.names]
    found = await lookups.accounts(call.books, names)
    return Page([_known(bucket) for bucket in found.values()], None)


@routes.add("POST", "/v1/imports/check", role="operator", max_body_mib=8)
async def check_items(call: Call, body: bodies.ItemsToCheck) -> ImportResults:
    """Judge a window's items and store nothing. History is not judged for funds or limits."""
    require_importer(call.caller, force=body.force)
    parsed = await bodies.parse_items(call.books, body.kind, body.items)
    items = [item for item in parsed if not isinstance(item, Refusal)]
    judged = iter(await windows.check(call.books, call.caller, items, force=body.force))
    return _results(
        call.books, [item if isinstance(item, Refusal) else next(judged) for item in parsed]
    )


@routes.add("POST", "/v1/imports", role="operator", max_body_mib=8, noted="import.declared")
async def declare_import(call: Call, body: bodies.NewImport) -> Import:
    """Declare an import by its windows. The same windows again give the same import."""
    require_importer(call.caller)
    name = parse_text(body.name, "name")
    controls = [window.parsed() for window in body.windows]
    return await register.declare(call.books, call.caller, body.kind, name, controls)


@routes.add("POST", "/v1/imports/{id}/windows", role="operator", max_body_mib=8)
async def apply_window(call: Call, id: str, body: bodies.WindowItems) -> ImportResults:
    """Apply one of an import's windows. Sent again, it brings in only what is still missing."""
    require_importer(call.caller, force=body.force)
    window = await register.get_window(call.books, id, body.number)
    parsed = await bodies.parse_items(call.books, window.kind, body.items)
    items = bodies.verified(window.controls, body.items, parsed)
    statuses = await windows.apply(call.books, call.caller, items, force=body.force)
    new = [item for item, status in zip(items, statuses, strict=True) if status == "new"]
    zeros = [item for item in new if isinstance(item, Opening) and not item.amount]
    refused = sum(isinstance(status, Refusal) for status in statuses)
    await register.note_applied(call.books, call.caller, id, body.number, refused, zeros)
    return _results(call.books, statuses)


@routes.add("GET", "/v1/imports")
async def list_imports(call: Call, query: PageQuery) -> Page[Import]:
    """List imports, newest first."""
    require_importer(call.caller)
    return views.shown(await register.list_imports(call.books, query.paging))


@routes.add("GET", "/v1/imports/{id}")
async def get_import(call: Call, id: str) -> Import:
    """Read how far an import has come."""
    require_importer(call.caller)
    return await register.get_import(call.books, id)


@routes.add("GET", "/v1/imports/{id}/windows")
async def list_windows(call: Call, id: str, query: PageQuery) -> Page[ImportWindow]:
    """List an import's windows, with their checksums and control totals."""
    require_importer(call.caller)
    return views.page_of(await register.list_windows(call.books, id, query.paging), _window)


def _results(books: Books, statuses: list[ItemStatus]) -> ImportResults:
    return ImportResults(
        [
            writes.refused_item(books, status)
            if isinstance(status, Refusal)
            else ItemAccepted(status)
            for status in statuses
        ]
    )


def _known(bucket: Bucket) -> KnownAccount:
    terms = bucket.account.terms
    available = None if terms.overdraft_limit is None else available_balance(terms, bucket.counters)
    return KnownAccount(terms.name, terms.currency, terms.normal, views.optional_amount(available))


def _window(window: register.Window) -> ImportWindow:
    controls = window.controls
    return ImportWindow(
        number=window.number,
        checksum=controls.checksum,
        items=controls.items,
        totals=[
            ControlTotal(total.currency, views.amount(total.debits), views.amount(total.credits))
            for total in controls.totals
        ],
        refused=window.refused,
        applied_at=window.applied_at,
        applied_by=window.applied_by,
    )
