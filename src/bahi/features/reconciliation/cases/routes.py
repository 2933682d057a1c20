"""Reconciliation: cases"""

from typing import Annotated

from msgspec import UNSET, Meta, UnsetType, field

from bahi.api import views
from bahi.api.bodies.movement_bodies import Force, Postings, parse_legs
from bahi.api.decoding import (
    Instant,
    Label,
    Name,
    PageQuery,
    Reason,
    ReasonCode,
    Strict,
    optional_instant,
    optional_name,
)
from bahi.api.routing import Call, Routes
from bahi.domain.errors import invalid
from bahi.domain.text import parse_reason, parse_text
from bahi.features.reconciliation import jobs
from bahi.features.reconciliation.cases import cases, resolutions
from bahi.features.reconciliation.cases.cases import Case, CaseClass, CaseStatus
from bahi.features.reconciliation.cases.manual_decisions import DISMISS, ManualDecision
from bahi.ledger import Page

routes = Routes()


class CasesQuery(PageQuery, kw_only=True):
    status: CaseStatus = "open"
    source: Label | None = None
    kind: CaseClass | None = field(name="class", default=None)
    owner: Label | None = None
    reference: Label | None = None


class Assignment(Strict, kw_only=True):
    owner: Label | UnsetType | None = UNSET
    due_at: Instant | None = None


class CaseNote(Strict, kw_only=True):
    text: Reason


class CaseDismissal(Strict, kw_only=True):
    reason_code: ReasonCode
    reason: Reason


class Resolution(CaseDismissal, kw_only=True):
    """The source's account takes the case's amount. Give the other side, in one of two ways."""

    account: Annotated[Name | None, Meta(description="It takes all of it")] = None
    postings: Postings = []
    effective_at: Instant | None = None
    force: Force = False


@routes.add("GET", "/v1/cases")
async def list_cases(call: Call, query: CasesQuery) -> Page[Case]:
    """List the differences that need a person, oldest first."""
    wanted = cases.Filter(query.status, query.source, query.kind, query.owner, query.reference)
    return views.shown(await cases.list_cases(call.books, call.caller, wanted, query.paging))


@routes.add("GET", "/v1/cases/{id}")
async def get_case(call: Call, id: str) -> Case:
    """Read a case, with its items and its history."""
    return views.shown(await cases.get_case(call.books, call.caller, id))


@routes.add("PATCH", "/v1/cases/{id}", role="operator", noted="case.assigned")
async def assign_case(call: Call, id: str, body: Assignment) -> Case:
    """Give a case an owner, or another due time."""
    if body.owner is UNSET and not body.due_at:
        raise invalid("give an owner or a due_at")
    owner = parse_text(body.owner, "owner") if isinstance(body.owner, str) else body.owner
    due_at = optional_instant(body.due_at, "due_at")
    return views.shown(await cases.assign(call.books, call.caller, id, owner, due_at))


@routes.add("POST", "/v1/cases/{id}/notes", role="operator", noted="case.noted")
async def note_case(call: Call, id: str, body: CaseNote) -> Case:
    """Add a note to a case's history."""
    text = parse_reason(body.text, "text")
    return views.shown(await cases.add_note(call.books, call.caller, id, text, call.key))


@routes.add("POST", "/v1/cases/{id}/resolve", role="operator", key="required")
async def resolve_case(call: Call, id: str, body: Resolution) -> Case:
    """Post the adjusting entry that makes the ledger agree, and close the case with it."""
    if call.key is None:
        raise invalid("this moves money, so it needs an Idempotency-Key header")
    if (body.account is None) == (not body.postings):
        raise invalid("give either an account or postings")
    adjustment = resolutions.Adjustment(
        reason_code=parse_text(body.reason_code, "reason_code"),
        reason=parse_reason(body.reason, "reason"),
        account=optional_name(body.account, "account"),
        legs=parse_legs(body.postings),
        effective_at=optional_instant(body.effective_at, "effective_at"),
        force=body.force,
    )
    call.replayed = await jobs.resolve(call.books, call.caller, id, adjustment, call.key)
    return await get_case(call, id)


@routes.add("POST", "/v1/cases/{id}/dismiss", role="operator")
async def dismiss_case(call: Call, id: str, body: CaseDismissal) -> Case:
    """Close a case and book nothing. Its items leave matching."""
    reason, code = parse_reason(body.reason, "reason"), parse_text(body.reason_code, "reason_code")
    case = await cases.get_case(call.books, call.caller, id)
    decision = ManualDecision(reason, code, difference=str(case.amount))
    call.replayed = await jobs.decide(call.books, call.caller, DISMISS, id, decision, call.key)
    return await get_case(call, id)
