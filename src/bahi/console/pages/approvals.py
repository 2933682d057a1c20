"""Approving or rejecting another's proposal."""

from datetime import datetime
from typing import Any

import msgspec
from starlette.responses import Response

from bahi.api import views
from bahi.api.routes import proposals
from bahi.console.routing import Pages
from bahi.console.visit import Visit

pages = Pages()


@pages.add("/approvals")
async def proposal_list(visit: Visit) -> Response:
    status = visit.asked("status") or "pending"
    page = await visit.read(proposals.list_proposals, status=status, **visit.paged())
    return visit.page(
        "approvals.html",
        status=status,
        page=page,
        requests={it.id: _request(it) for it in page.data},
        policy=await visit.read(proposals.get_policy),
    )


@pages.add("/approvals/{id}")
async def proposal_page(visit: Visit, id: str) -> Response:
    proposal = await visit.read(proposals.get_proposal, id)
    return visit.page("approval.html", proposal=proposal, request=_request(proposal))


@proposal_page.action
async def approve(visit: Visit, id: str) -> Response:
    decided = await visit.write(proposals.approve_proposal, id, visit.fields("hash"))
    return visit.done(decided.status)


@proposal_page.action
async def reject(visit: Visit, id: str) -> Response:
    await visit.write(proposals.reject_proposal, id, visit.fields("reason"))
    return visit.done("rejected")


def _request(proposal: proposals.Proposal) -> dict[str, Any]:
    """The words of its command, wherever its kind keeps them."""
    fields = msgspec.json.decode(proposal.request, type=dict[str, Any])
    if instruction := fields.get("instruction"):
        fields |= msgspec.json.decode(instruction["data"]) | {"subject": instruction["id"]}
        fields["operation"] = instruction["action"]
    at = fields.get("effective_at")
    legs = [views.Leg(*leg) for leg in fields.get("legs", ())]
    return fields | {"legs": legs, "effective_at": at and datetime.fromisoformat(at)}
