"""Checks"""

from bahi.api import views
from bahi.api.decoding import PageQuery
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import parse_name
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks import status
from bahi.features.audit.checks.status import OpenItem
from bahi.ledger import Page

routes = Routes()


@routes.add("GET", "/v1/checks")
async def get_checks(call: Call) -> status.CheckState:
    """How far the scheduled checks have come, and what they find wrong."""
    return await status.state_of_checks(call.books, call.use(Auditor), call.caller)


@routes.add("GET", "/v1/accounts/{name}/open-items")
async def list_open_items(call: Call, name: str, query: PageQuery) -> Page[OpenItem]:
    """The references under which a clearing account's postings do not yet sum to zero."""
    name = parse_name(name, "name")
    page = await status.list_open_items(
        call.books, call.use(Auditor), call.caller, name, query.paging
    )
    return views.shown(page)
