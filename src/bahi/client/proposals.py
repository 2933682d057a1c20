"""Four eyes, and the log of operators' actions."""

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


class Policy(Struct, frozen=True):
    covers: list[str]


class BalanceChange(Struct, frozen=True):
    before: Balance | None
    after: Balance


class Effect(Struct, frozen=True, omit_defaults=True):
    balances: list[BalanceChange]
    refusal: dict[str, Any] | None = None
    postings: list[Leg] = []
    account: Terms | None = None
    differences: list[Difference] = []


class Proposal(Struct, frozen=True):
    id: str
    status: str
    created_at: datetime
    principal: str
    idempotency_key: str | None
    operation: str
    request: str
    hash: str
    decided_at: datetime | None
    decided_by: str | None
    entry_id: str | None
    why_not: str | None
    effect: Effect | None = None  # When a pending one is read by its id.


class Action(Struct, frozen=True):
    created_at: datetime
    principal: str
    approver: str | None
    action: str
    subject: str
    reason: str | None


class ProposalCalls(Session):
    def policy(self) -> Policy:
        return self._get(Policy, "/v1/policy")

    def set_policy(self, covers: Sequence[Matter]) -> Policy:
        return convert(self._write("/v1/policy", {"covers": covers}), Policy)

    def proposals(
        self, status: ProposalStatus | None = None, *, principal: str | None = None
    ) -> Iterator[Proposal]:
        return self._list(Proposal, "/v1/proposals", {"status": status, "principal": principal})

    def proposal(self, proposal_id: str) -> Proposal:
        return self._get(Proposal, _proposal(proposal_id))

    def approve(self, proposal_id: str, hash: str) -> Proposal:
        """Its status is then `approved`, or `declined` if the books refused it."""
        return convert(self._write(f"{_proposal(proposal_id)}/approve", {"hash": hash}), Proposal)

    def reject(self, proposal_id: str, reason: str) -> Proposal:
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
        query = {"principal": principal, "action": action, "text": text, "start": start, "end": end}
        return self._list(Action, "/v1/actions", query)


def _proposal(proposal_id: str) -> str:
    return f"/v1/proposals/{segment(proposal_id)}"
