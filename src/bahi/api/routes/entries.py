"""Finding entries"""

from datetime import datetime
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, field

from bahi.api import views
from bahi.api.decoding import Label, Name, PageQuery, optional_text
from bahi.api.moments import From, To, span
from bahi.api.problems import Explained, explanation_of
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import parse_name
from bahi.domain.commands import Amend, Capture, Post, Refund, Reverse, Void, target_of
from bahi.domain.errors import Code, invalid
from bahi.domain.journal import EntryType
from bahi.ledger import Books, Page
from bahi.ledger.read import entries, refusals

routes = Routes()

# As a batch names them.
_OPERATIONS = {
    Post: "entry",
    Capture: "post",
    Void: "void",
    Amend: "adjust",
    Reverse: "reverse",
    Refund: "refund",
}


class EntriesQuery(PageQuery, kw_only=True):
    """The filters of the list of entries."""

    idempotency_key: Label | None = None
    reference: Label | None = None
    kind: Label | None = None
    type: EntryType | None = None
    template: Label | None = None
    account: Name | None = None
    linked_to: Annotated[
        Label | None, Meta(description="An entry's corrections and refunds, or a hold's steps")
    ] = None
    forced: bool | None = None
    start: From = field(name="from", default=None)
    to: To = None
    recorded_from: From = None
    recorded_to: To = None
    metadata_key: Annotated[Label | None, Meta(description="A declared key")] = None
    metadata_value: str | None = None
    order: Literal["asc", "desc"] = "asc"


class RefusalsQuery(PageQuery, kw_only=True):
    """The filters of the list of refusals."""

    idempotency_key: Label | None = None
    code: Code | None = None


class RefusedRequest(Explained):
    """A refusal that used up its idempotency key."""

    idempotency_key: str
    code: Code
    detail: str
    principal: str
    created_at: datetime
    operation: Annotated[str | None, Meta(description="null if it would have moved no money")]
    entry_id: Annotated[str | None, Meta(description="The entry that it acted on")]
    postings: list[views.Leg]
    redrives: Annotated[str | None, Meta(description="The key of which it was a later attempt")]
    redriven_as: Annotated[str | None, Meta(description="The id of the attempt that posted")]


@routes.add("GET", "/v1/entries/{id}")
async def get_entry(call: Call, id: str) -> views.Entry:
    """Read an entry, with what has become of it."""
    return views.state_of(await entries.get_entry(call.books, call.caller, id))


@routes.add("GET", "/v1/entries")
async def find_entries(call: Call, query: EntriesQuery) -> Page[views.Entry]:
    """List entries in recorded order. `from` and `to` filter on the effective time."""
    if (query.metadata_key is None) != (query.metadata_value is None):
        raise invalid("metadata_key and metadata_value go together", field="metadata_key")
    start, end = span(query.start, query.to, "", call.books.zone)
    recorded = span(query.recorded_from, query.recorded_to, "recorded_", call.books.zone)
    search = entries.Search(
        key=optional_text(query.idempotency_key, "idempotency_key"),
        reference=optional_text(query.reference, "reference"),
        kind=optional_text(query.kind, "kind"),
        type=query.type,
        template=optional_text(query.template, "template"),
        linked_to=optional_text(query.linked_to, "linked_to"),
        forced=query.forced,
        account=query.account and parse_name(query.account, "account"),
        start=start,
        end=end,
        recorded_start=recorded[0],
        recorded_end=recorded[1],
        metadata_key=query.metadata_key,
        metadata_value=query.metadata_value,
    )
    page = await entries.find_entries(
        call.books, call.caller, search, query.paging, newest_first=query.order == "desc"
    )
    return views.page_of(page, views.state_of)


@routes.add("GET", "/v1/accounts/{name}/holds")
async def list_open_holds(call: Call, name: str, query: PageQuery) -> Page[views.Entry]:
    """List an account's open holds, oldest first."""
    page = await entries.list_open_holds(call.books, call.caller, name, query.paging)
    return views.page_of(page, views.state_of)


@routes.add("GET", "/v1/refusals")
async def list_refusals(call: Call, query: RefusalsQuery) -> Page[RefusedRequest]:
    """List the refusals that used up their keys, newest first."""
    key = optional_text(query.idempotency_key, "idempotency_key")
    page = await refusals.list_refusals(call.books, call.caller, key, query.code, query.paging)
    return views.page_of(page, partial(_refused, call.books))


def _refused(books: Books, state: refusals.RefusalState) -> RefusedRequest:
    refused, movement = state.refused, state.refused.movement
    return RefusedRequest(
        idempotency_key=refused.key,
        code=refused.code,
        detail=refused.detail,
        principal=refused.principal,
        created_at=refused.created_at,
        operation=_OPERATIONS[type(movement)] if movement else None,
        entry_id=target_of(movement) if movement else None,
        postings=views.legs_of(getattr(movement, "legs", ())),
        redrives=refused.redrives,
        redriven_as=state.redriven_as,
        **explanation_of(books, refused.refusal),
    )
