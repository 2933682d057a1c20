"""Four eyes"""

from datetime import datetime
from functools import partial
from typing import Annotated

from msgspec import UNSET, Meta, Struct, UnsetType

from bahi.api import feature, views, writes
from bahi.api.decoding import Label, PageQuery, Reason, Strict
from bahi.api.problems import Problem, problem_of
from bahi.api.routing import Call, Routes
from bahi.domain import journal
from bahi.domain.access.four_eyes import hash_of
from bahi.domain.accounts import Account
from bahi.domain.commands import RefusedRequest, SetPolicy
from bahi.domain.errors import Refusal, invalid
from bahi.domain.journal import Change, Entry, Matter, Policy, Veto
from bahi.domain.templating.model import Chart, Difference
from bahi.domain.text import parse_reason
from bahi.ledger import Books, Page
from bahi.ledger.access import approvals, proposals
from bahi.ledger.access.proposals import ProposalState, Status
from bahi.ledger.read.balances import Balance

routes = Routes()


class NewPolicy(Strict, kw_only=True):
    """The matters in which an operator is to need approval."""

    covers: Annotated[list[Matter], Meta(max_length=20, description="Empty: the policy is off")]


class ProposalsQuery(PageQuery, kw_only=True):
    """The filters of the list of proposals."""

    status: Status | None = None
    principal: Label | None = None


class Approval(Strict, kw_only=True):
    """The approval of a proposal."""

    hash: Annotated[Label, Meta(description="The proposal's, as the approver read it")]


class Rejection(Strict, kw_only=True):
    """The rejection of a proposal."""

    reason: Reason


class BalanceChange(Struct):
    """A balance before and after a proposal."""

    before: Annotated[Balance | None, Meta(description="null if it would open the account")]
    after: Balance


class Effect(Struct):
    """What approval would do now. It has `refusal`, or what applies of the rest."""

    balances: list[BalanceChange]
    refusal: Problem | UnsetType = UNSET
    postings: list[views.Leg] | UnsetType = UNSET
    account: views.Terms | UnsetType = UNSET
    differences: list[Difference] | UnsetType = UNSET


class Proposal(Struct, kw_only=True):
    """A request that needs a second principal's approval."""

    id: str
    status: Annotated[Status, Meta(description="declined: approved, but refused by the books")]
    created_at: datetime
    principal: str
    idempotency_key: str | None
    operation: str
    request: Annotated[str, Meta(description="The command as JSON, exactly as it is hashed")]
    hash: Annotated[str, Meta(description="SHA-256 of id, principal and request, a line each")]
    decided_at: datetime | None = None
    decided_by: str | None = None
    entry_id: str | None = None
    why_not: Annotated[str | None, Meta(description="If it was rejected or declined")] = None
    effect: Annotated[Effect | UnsetType, Meta(description="When one is read, pending")] = UNSET


@routes.add("GET", "/v1/policy")
async def get_policy(call: Call) -> Policy:
    """Read what an operator may not do alone."""
    return await proposals.get_policy(call.books)


@routes.add("POST", "/v1/policy", role="admin")
async def set_policy(call: Call, body: NewPolicy) -> Policy:
    """Say what needs a second principal. Once anything does, so do new keys and narrowing it."""
    if body.covers and len(await call.books.keyring.admins(call.caller)) < 2:
        raise invalid(
            "issue an admin key to a second principal first, or nothing could be approved"
        )
    return await writes.carry_out(call, SetPolicy(tuple(body.covers)), Policy)


@routes.add("GET", "/v1/proposals")
async def list_proposals(call: Call, query: ProposalsQuery) -> Page[Proposal]:
    """List proposals, oldest first."""
    page = await proposals.list_proposals(
        call.books, call.caller, query.status, query.principal, query.paging
    )
    return views.page_of(page, partial(_proposal, call.books))


@routes.add("GET", "/v1/proposals/{id}")
async def get_proposal(call: Call, id: str) -> Proposal:
    """Read a proposal, and while it is pending what it would do to the balances."""
    state = await proposals.get_proposal(call.books, call.caller, id)
    view = _proposal(call.books, state)
    if state.status == "pending":
        check = partial(feature.check_proposal, call.services.features)
        view.effect = _effect(call.books, await approvals.preview(call.books, state, check))
    return view


@routes.add("POST", "/v1/proposals/{id}/approve", role="operator")
async def approve_proposal(call: Call, id: str, body: Approval) -> Proposal:
    """Carry out another's proposal, once, against the books as they are now."""
    state = await approvals.approve(
        call.books,
        call.caller,
        id,
        body.hash,
        partial(feature.check_proposal, call.services.features),
        partial(feature.after_approval, call.services.features),
    )
    return _proposal(call.books, state)


@routes.add("POST", "/v1/proposals/{id}/reject", role="operator")
async def reject_proposal(call: Call, id: str, body: Rejection) -> Proposal:
    """Refuse a proposal for good, or withdraw your own."""
    reason = parse_reason(body.reason, "reason")
    return _proposal(call.books, await approvals.reject(call.books, call.caller, id, reason))


def _proposal(books: Books, state: ProposalState) -> Proposal:
    view = Proposal(
        id=state.proposal.id,
        status=state.status,
        created_at=state.stamp.created_at,
        principal=state.stamp.principal,
        idempotency_key=state.stamp.key,
        operation=str(state.command.__struct_config__.tag),
        request=state.proposal.request,
        hash=hash_of(state.proposal),
        why_not=state.why_declined(books),
    )
    match state.outcome:
        case RefusedRequest(created_at=at):
            view.decided_at = at
            view.decided_by = state.declined.stamp.principal if state.declined else None
        case Change(stamp=stamp, subject=Veto(reason=reason)):
            view.decided_at, view.decided_by = stamp.created_at, stamp.principal
            view.why_not = reason
        case Entry(stamp=stamp) | Change(stamp=stamp) as record:
            view.decided_at, view.decided_by = stamp.created_at, stamp.approver
            view.entry_id = record.id if isinstance(record, Entry) else None
    return view


def _effect(books: Books, preview: approvals.Preview) -> Effect:
    effect = Effect([views.shown(BalanceChange(*change)) for change in preview.balances])
    match preview.result:
        case Refusal() as refusal:
            effect.refusal = problem_of(books, refusal)
        case Entry() as entry:
            effect.postings = views.legs_of(journal.legs_of(entry.postings))
        case Account(terms=terms):
            effect.account = views.terms_of(terms)
        case Chart(differences=differences):
            effect.differences = list(differences)
    return effect
