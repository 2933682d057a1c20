"""The log of operators' actions"""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from bahi.api import views
from bahi.api.decoding import Label, PageQuery
from bahi.api.moments import From, To, span
from bahi.api.routing import Call, Routes
from bahi.domain.accounts import Terms
from bahi.domain.journal import (
    Entry,
    KeyGrant,
    MetadataKey,
    Notice,
    Periods,
    Policy,
    Proposal,
    Record,
    SettingsRecord,
    Subject,
    Veto,
)
from bahi.domain.money import Currency
from bahi.domain.templating.model import Chart
from bahi.ledger import Page
from bahi.ledger.access import actions

routes = Routes()


class ActionsQuery(PageQuery, kw_only=True):
    """The filters of the log of actions."""

    principal: Annotated[Label | None, Meta(description="Who did it, or approved it")] = None
    action: Annotated[Label | None, Meta(description="Such as reversal, key.issued or key")] = None
    text: Annotated[Label | None, Meta(description="Part of a reason, name, key or reference")] = (
        None
    )
    start: From = field(name="from", default=None)
    to: To = None


class Action(Struct):
    """Something that an operator or an admin did."""

    created_at: datetime
    principal: str
    approver: str | None
    action: str
    subject: Annotated[str, Meta(description="The id or the name of what it was done to")]
    reason: str | None


@routes.add("GET", "/v1/actions")
async def list_actions(call: Call, query: ActionsQuery) -> Page[Action]:
    """Search what operators and admins have done, newest first."""
    start, end = span(query.start, query.to, "", call.books.zone)
    search = actions.Search(query.principal, query.action, query.text, start, end)
    page = await actions.find_actions(call.books, call.caller, search, query.paging)
    return views.page_of(page, _action)


def _action(record: Record) -> Action:
    stamp, action = record.stamp, str(record.type)
    if isinstance(record, Entry):
        subject, reason = record.id, record.redrive_reason or record.reason
    else:
        subject, reason = _about(record.subject)
        match record.subject:
            case Notice(event=own) | SettingsRecord(action=own):
                action = own
    return Action(stamp.created_at, stamp.principal, stamp.approver, action, subject, reason)


def _about(subject: Subject) -> tuple[str, str | None]:
    match subject:
        case Terms(name=name) | MetadataKey(name=name) | Currency(code=name) | Proposal(id=name):
            return name, None
        case Chart(version=version):
            return f"version {version}", None
        case Periods(closed_through=closed, closing_through=closing, reason=reason):
            return f"closed through {closed or 'none'}, closing through {closing or 'none'}", reason
        case Policy(covers=covers):
            return ", ".join(covers) or "off", None
        case Veto(proposal_id=id, reason=reason):
            return id, reason
        case KeyGrant(id=id, holder=holder):
            return f"{id}, for {holder.principal} as {holder.role}", None
        case SettingsRecord(id=id, data=data):
            return id, (msgspec.json.decode(data) or {}).get("reason")
        case Notice(data=data):
            fields = msgspec.json.decode(data)
            return str(fields.get("id") or fields.get("account") or ""), fields.get("reason")
