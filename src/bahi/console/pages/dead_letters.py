"""Shows the events that could not be booked."""

from starlette.responses import Response

from bahi.console.routing import Pages
from bahi.console.visit import Visit
from bahi.features.ingest import dead_letter_routes

pages = Pages()


@pages.add("/dead-letters")
async def letter_list(visit: Visit) -> Response:
    """List the dead letters."""
    page = await visit.read(dead_letter_routes.list_dead_letters, **visit.paged("status"))
    return visit.page("queues/dead_letters.html", page=page)


@pages.add("/dead-letters/{id}")
async def letter_page(visit: Visit, id: str) -> Response:
    """Show a dead letter."""
    return visit.page(
        "queues/dead_letter.html", letter=await visit.read(dead_letter_routes.get_dead_letter, id)
    )


@letter_page.action
async def redrive(visit: Visit, id: str) -> Response:
    """Try to book the event again."""
    await visit.write(
        dead_letter_routes.redrive_dead_letter, id, visit.fields("reason", "if_closed")
    )
    return visit.done("posted")


@letter_page.action
async def dismiss(visit: Visit, id: str) -> Response:
    """Close the dead letter without booking it."""
    await visit.write(dead_letter_routes.dismiss_dead_letter, id, visit.fields("reason"))
    return visit.done("dismissed")
