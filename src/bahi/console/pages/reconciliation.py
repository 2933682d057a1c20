"""Sources, their files, and what became of each line."""

from typing import Any, get_args

from starlette.datastructures import UploadFile
from starlette.responses import Response

from bahi.api.http.request_bodies import Upload
from bahi.console.routing import Pages
from bahi.console.visit import Visit, redirect
from bahi.domain.errors import invalid
from bahi.features.reconciliation.formats.statements import Format
from bahi.features.reconciliation.matching import routes as reconciliation_routes
from bahi.features.reconciliation.uploads import routes as recon_source_routes

pages = Pages()

_CHUNK_BYTES = 2**20
_READING = ("source", "format", "dates", "decimal", "units", "encoding", "sheet", "columns")


@pages.add("/reconciliation", takes_file=True)
async def sources_page(visit: Visit) -> Response:
    return visit.page(
        "reconciliation/reconciliation.html",
        standings=(await visit.read(reconciliation_routes.get_standings)).sources,
        formats=get_args(Format),
        files=await visit.read(recon_source_routes.list_files, **visit.paged()),
    )


@sources_page.action
async def upload(visit: Visit) -> Response:
    chosen = visit.form.get("file")
    if not isinstance(chosen, UploadFile) or not chosen.filename:
        raise invalid("choose a file first")

    async def receive() -> dict[str, Any]:
        chunk = await chosen.read(_CHUNK_BYTES)
        return {"type": "http.request", "body": chunk, "more_body": bool(chunk)}

    reading = {"name": chosen.filename, **visit.fields(*_READING)}
    content = Upload(receive, visit.services.idle_seconds)
    file = await visit.write(recon_source_routes.add_file, "", content, **reading)
    return redirect(f"/console/reconciliation/files/{file.id}")


@pages.add("/reconciliation/files/{id}")
async def file_page(visit: Visit, id: str) -> Response:
    file = await visit.read(recon_source_routes.get_file, id)
    lines = None
    if file.status == "done":
        lines = await visit.read(reconciliation_routes.list_items, file=id, **visit.paged("state"))
    return visit.page("reconciliation/file.html", file=file, lines=lines)


@file_page.action
async def withdraw(visit: Visit, id: str) -> Response:
    await visit.write(recon_source_routes.withdraw_file, id, visit.fields("reason"))
    return visit.done("withdrawn")


@pages.add("/reconciliation/items")
async def items_page(visit: Visit) -> Response:
    query = visit.paged("source", "type", "state", "match", "from", "to")
    return visit.page(
        "reconciliation/items.html",
        page=await visit.read(reconciliation_routes.list_items, **query),
        standings=(await visit.read(reconciliation_routes.get_standings)).sources,
    )


@items_page.action
async def match(visit: Visit) -> Response:
    ruled = await match_ticked(visit)
    return redirect("/console/reconciliation/items", match=ruled.items[0].match, done="matched")


@items_page.action
async def unmatch(visit: Visit) -> Response:
    await visit.write(
        reconciliation_routes.undo_match, visit.asked("match"), visit.fields("reason")
    )
    return redirect("/console/cases", done="unmatched")


async def match_ticked(visit: Visit) -> reconciliation_routes.RuledItems:
    if len(chosen := visit.column("item")) < 2:
        raise invalid("tick at least two items that belong together")
    body = {"items": chosen, **visit.fields("reason")}
    return await visit.write(reconciliation_routes.match_items, "", body)
