"""Shows reconciliation's sources, their files, and what became of each line."""

from typing import Any, get_args

from starlette.datastructures import UploadFile
from starlette.responses import Response

from bahi.api.http.request_bodies import Upload
from bahi.console.routing import Pages
from bahi.console.visit import Visit, redirect
from bahi.domain.errors import invalid
from bahi.features.reconciliation.formats.statements import Format
from bahi.features.reconciliation.matching import routes as matching_routes
from bahi.features.reconciliation.uploads import routes as upload_routes

pages = Pages()

_CHUNK_BYTES = 2**20
_READING = ("source", "format", "dates", "decimal", "units", "encoding", "sheet", "columns")


@pages.add("/reconciliation", takes_file=True)
async def sources_page(visit: Visit) -> Response:
    """List the sources and their files."""
    return visit.page(
        "reconciliation/reconciliation.html",
        standings=(await visit.read(matching_routes.get_standings)).sources,
        formats=get_args(Format),
        files=await visit.read(upload_routes.list_files, **visit.paged()),
    )


@sources_page.action
async def upload(visit: Visit) -> Response:
    """Add a statement file."""
    chosen = visit.form.get("file")
    if not isinstance(chosen, UploadFile) or not chosen.filename:
        raise invalid("choose a file first")

    async def receive() -> dict[str, Any]:
        chunk = await chosen.read(_CHUNK_BYTES)
        return {"type": "http.request", "body": chunk, "more_body": bool(chunk)}

    reading = {"name": chosen.filename, **visit.fields(*_READING)}
    content = Upload(receive, visit.services.idle_seconds)
    file = await visit.write(upload_routes.add_file, "", content, **reading)
    return redirect(f"/console/reconciliation/files/{file.id}")


@pages.add("/reconciliation/files/{id}")
async def file_page(visit: Visit, id: str) -> Response:
    """Show a file and its lines."""
    file = await visit.read(upload_routes.get_file, id)
    lines = None
    if file.status == "done":
        lines = await visit.read(matching_routes.list_items, file=id, **visit.paged("state"))
    return visit.page("reconciliation/file.html", file=file, lines=lines)


@file_page.action
async def withdraw(visit: Visit, id: str) -> Response:
    """Withdraw the file."""
    await visit.write(upload_routes.withdraw_file, id, visit.fields("reason"))
    return visit.done("withdrawn")


@pages.add("/reconciliation/items")
async def items_page(visit: Visit) -> Response:
    """List lines and postings, with their matches."""
    query = visit.paged("source", "type", "state", "match", "from", "to")
    return visit.page(
        "reconciliation/items.html",
        page=await visit.read(matching_routes.list_items, **query),
        standings=(await visit.read(matching_routes.get_standings)).sources,
    )


@items_page.action
async def match(visit: Visit) -> Response:
    """Match the items that are ticked, and show the match."""
    ruled = await match_ticked(visit)
    return redirect("/console/reconciliation/items", match=ruled.items[0].match, done="matched")


@items_page.action
async def unmatch(visit: Visit) -> Response:
    """Undo the match that is shown."""
    await visit.write(matching_routes.undo_match, visit.asked("match"), visit.fields("reason"))
    return redirect("/console/cases", done="unmatched")


async def match_ticked(visit: Visit) -> matching_routes.RuledItems:
    """Match the items that are ticked in the form, and return them."""
    if len(chosen := visit.column("item")) < 2:
        raise invalid("tick at least two items that belong together")
    body = {"items": chosen, **visit.fields("reason")}
    return await visit.write(matching_routes.match_items, "", body)
