"""Shows the differences that reconciliation finds, and lets an operator work on them."""

from starlette.responses import Response

from bahi.console.pages.manual_entries import effective_at
from bahi.console.pages.reconciliation import match_ticked
from bahi.console.routing import Pages
from bahi.console.visit import Visit
from bahi.features.reconciliation.cases import routes as case_routes
from bahi.features.reconciliation.matching import routes as matching_routes
from bahi.features.reconciliation.uploads import routes as upload_routes

pages = Pages()


@pages.add("/cases")
async def case_list(visit: Visit) -> Response:
    """List the cases."""
    page = await visit.read(case_routes.list_cases, **visit.paged("status", "source", "owner"))
    standings = await visit.read(matching_routes.get_standings)
    return visit.page("reconciliation/cases.html", page=page, standings=standings.sources)


@pages.add("/cases/{id}")
async def case_page(visit: Visit, id: str) -> Response:
    """Show a case."""
    case = await visit.read(case_routes.get_case, id)
    source = await visit.read(upload_routes.get_source, case.source)
    return visit.page("reconciliation/case.html", case=case, source=source)


@case_page.action
async def assign(visit: Visit, id: str) -> Response:
    """Give the case an owner, or none."""
    await visit.write(case_routes.assign_case, id, {"owner": visit.field("owner") or None})
    return visit.done("saved")


@case_page.action
async def note(visit: Visit, id: str) -> Response:
    """Add a note to the case."""
    await visit.write(case_routes.note_case, id, visit.fields("text"))
    return visit.done("saved")


@case_page.action
async def resolve(visit: Visit, id: str) -> Response:
    """Resolve the case with an adjusting entry."""
    body = visit.fields("account", "reason_code", "reason") | effective_at(visit)
    await visit.write(case_routes.resolve_case, id, body)
    return visit.done("resolved")


@case_page.action
async def dismiss(visit: Visit, id: str) -> Response:
    """Close the case without an entry."""
    await visit.write(case_routes.dismiss_case, id, visit.fields("reason_code", "reason"))
    return visit.done("dismissed")


@case_page.action
async def match(visit: Visit, id: str) -> Response:
    """Match the items that are ticked."""
    await match_ticked(visit)
    return visit.done("matched")
