"""Shows proposals, and lets a second principal approve or reject them."""

from datetime import date, datetime
from typing import Any

import msgspec
from starlette.responses import Response

from bahi.api import views
from bahi.api.routes import accounts, proposals
from bahi.console.routing import Pages
from bahi.console.visit import Visit

pages = Pages()

_MOST_PASSED_OVER = 20  # Pages.


@pages.add("/approvals")
async def proposal_list(visit: Visit) -> Response:
    """List the proposals that have one status."""
    status = visit.asked("status") or "pending"
    page = await visit.read(proposals.list_proposals, status=status, **visit.paged())
    for _ in range(_MOST_PASSED_OVER):  # A page is empty if all in it have another status.
        if page.next and not page.data:
            later = visit.paged() | {"after": page.next}
            page = await visit.read(proposals.list_proposals, status=status, **later)
    return visit.page(
        "queues/approvals.html",
        status=status,
        page=page,
        requests={proposal.id: _request(proposal) for proposal in page.data},
        policy=await visit.read(proposals.get_policy),
    )


@pages.add("/approvals/{id}")
async def proposal_page(visit: Visit, id: str) -> Response:
    """Show a proposal, and what it would do."""
    proposal = await visit.read(proposals.get_proposal, id)
    request = _request(proposal)
    account = None
    if request["operation"] == "change_account":
        account = await visit.find(accounts.get_account, request["name"])
    policy = await visit.read(proposals.get_policy)
    return visit.page(
        "queues/approval.html", proposal=proposal, request=request, account=account, policy=policy
    )


@proposal_page.action
async def approve(visit: Visit, id: str) -> Response:
    """Approve the proposal as it was shown."""
    decided = await visit.write(proposals.approve_proposal, id, visit.fields("hash"))
    return visit.done(decided.status)


@proposal_page.action
async def reject(visit: Visit, id: str) -> Response:
    """Reject the proposal."""
    await visit.write(proposals.reject_proposal, id, visit.fields("reason"))
    return visit.done("rejected")


def _request(proposal: proposals.Proposal) -> dict[str, Any]:
    """Return the fields of a proposal's command, wherever its kind keeps them."""
    fields: dict[str, Any] = msgspec.json.decode(proposal.request)
    if record := fields.get("instruction"):
        data = msgspec.json.decode(record["data"])  # null removes a setting.
        if record["matter"] == "settings":
            fields["setting"] = data and record["data"]
        else:
            fields |= data
        fields |= {"operation": record["action"], "subject": record["id"]}
    fields = {**fields.get("movement", {}), **fields}  # A redrive wraps what was refused.
    if "day" in fields:
        fields["day"] = date.fromisoformat(fields["day"])
    at = fields.get("effective_at")
    legs = [views.Leg(*leg) for leg in fields.get("legs", ())]
    return fields | {"legs": legs, "effective_at": at and datetime.fromisoformat(at)}
