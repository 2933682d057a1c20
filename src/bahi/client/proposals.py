"""Proposals that wait for a second principal's approval, and the log of operators' actions."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from bahi.client.charts import Difference
from bahi.client.models import Balance, Terms
from bahi.client.requests import Leg, When
from bahi.client.session import Session, convert, segment

Matter = Literal[
    "entries", "reversals", "forced", "limits", "templates", "reopenings", "settings", "rulings"
]
ProposalStatus = Literal["pending", "approved", "declined", "rejected"]


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class Policy(Struct, frozen=True):
    """The matters in which an operator needs a second principal's approval."""

    covers: list[str]


class BalanceChange(Struct, frozen=True):
    """A balance before and after a proposal."""

    before: Balance | None  # None if it would open the account.
    after: Balance


class Effect(Struct, frozen=True, omit_defaults=True):
    """The effect of a pending proposal.

    What approval would do now. It has `refusal`, or what applies of the rest.
    """

    balances: list[BalanceChange]
    refusal: dict[str, Any] | None = None
    postings: list[Leg] = []
    account: Terms | None = None
    differences: list[Difference] = []


class Proposal(Struct, frozen=True):
    """A request that needs a second principal's approval."""

    id: str
    status: str  # declined: approved, but refused by the books.
    created_at: datetime
    principal: str
    idempotency_key: str | None
    operation: str
    request: str  # The command as JSON, exactly as it is hashed.
    hash: str  # SHA-256 of id, principal and request, a line each.
    decided_at: datetime | None
    decided_by: str | None
    entry_id: str | None
    why_not: str | None  # If it was rejected or declined.
    effect: Effect | None = None  # When one is read, pending.


class Action(Struct, frozen=True):
    """Something that an operator or an admin did."""

    created_at: datetime
    principal: str
    approver: str | None
    action: str
    subject: str  # The id or the name of what it was done to.
    reason: str | None


# End of the generated section.


class ProposalCalls(Session):
    """Approvals and the log of actions."""

    def policy(self) -> Policy:
        """Return the kinds of request that need a second principal's approval."""
        return self._get(Policy, "/v1/policy")

    def set_policy(self, covers: Sequence[Matter]) -> Policy:
        """Say which kinds of request need a second principal's approval. An empty list means none.

        Once any kind does, so do new API keys and a narrower policy, which raise
        `AwaitingApproval`.
        """
        return convert(self._write("/v1/policy", {"covers": covers}), Policy)

    def proposals(
        self, status: ProposalStatus | None = None, *, principal: str | None = None
    ) -> Iterator[Proposal]:
        """List proposals, oldest first. `principal` is the one who made them."""
        return self._list(Proposal, "/v1/proposals", {"status": status, "principal": principal})

    def proposal(self, proposal_id: str) -> Proposal:
        """Return a proposal and, while it is pending, its `effect` on the books."""
        return self._get(Proposal, _proposal(proposal_id))

    def approve(self, proposal_id: str, hash: str) -> Proposal:
        """Carry out another principal's proposal, once, against the books as they are now.

        `hash` is the proposal's, as you read it, and any other raises `VersionConflict`. The status
        is then `approved`, or `declined` if the books refused the request.
        """
        return convert(self._write(f"{_proposal(proposal_id)}/approve", {"hash": hash}), Proposal)

    def reject(self, proposal_id: str, reason: str) -> Proposal:
        """Refuse a proposal for good, or withdraw your own.

        Raises `AlreadyDecided` if it has been approved.
        """
        answer = self._write(f"{_proposal(proposal_id)}/reject", {"reason": reason})
        return convert(answer, Proposal)

    def actions(
        self,
        text: str | None = None,
        *,
        principal: str | None = None,
        action: str | None = None,
        start: When | None = None,
        end: When | None = None,
    ) -> Iterator[Action]:
        """Search what operators and admins have done, newest first.

        `text` is part of a reason, a name or a key. `action` is such as `reversal` or `key.issued`,
        or a family such as `key`.
        """
        query = {"principal": principal, "action": action, "text": text, "start": start, "end": end}
        return self._list(Action, "/v1/actions", query)


def _proposal(proposal_id: str) -> str:
    return f"/v1/proposals/{segment(proposal_id)}"
