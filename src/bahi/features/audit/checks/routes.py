"""Checks"""

from datetime import datetime
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import asdict

from bahi.api import views
from bahi.api.decoding import PageQuery
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import parse_name
from bahi.features.audit.auditor import Auditor
from bahi.features.audit.checks import status

routes = Routes()


class OpenItem(Struct):
    reference: Annotated[str | None, Meta(description="Null for all the postings that have none")]
    amount: Annotated[views.Amount, Meta(description="On the account's normal side")]
    currency: str
    since: Annotated[datetime, Meta(description="The effective time at which it was opened")]
    age_seconds: int
    overdue: Annotated[bool, Meta(description="Older than the account's `clears_within`")]


@routes.add("GET", "/v1/checks")
async def get_checks(call: Call) -> status.CheckState:
    """How far the scheduled checks have come, and what they find wrong."""
    return await status.state_of_checks(call.books, call.use(Auditor), call.caller)


@routes.add("GET", "/v1/accounts/{name}/open-items")
async def list_open_items(call: Call, name: str, query: PageQuery) -> views.Page[OpenItem]:
    """The references under which a clearing account's postings do not yet sum to zero."""
    name = parse_name(name, "name")
    page = await status.list_open_items(
        call.books, call.use(Auditor), call.caller, name, query.paging
    )
    return views.page_of(page, _open_item)


def _open_item(item: status.Uncleared) -> OpenItem:
    fields: dict[str, Any] = {**asdict(item), "amount": views.amount(item.amount)}
    return OpenItem(**fields)
