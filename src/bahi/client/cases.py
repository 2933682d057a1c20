"""Reconciliation's cases."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

from bahi.client.reconciliation import Item
from bahi.client.requests import Leg
from bahi.client.session import Session, convert, segment

CaseStatus = Literal["open", "overdue", "closed", "all"]


class CaseEvent(Struct, frozen=True):
    created_at: datetime
    principal: str
    approver: str | None
    action: str
    text: str | None


class Case(Struct, frozen=True, kw_only=True):
    id: str
    source: str
    kind: str = field(name="class")
    scope: str
    status: str
    day: date
    reference: str | None
    currency: str
    amount: int
    expected: int
    reported: int
    detail: str | None
    owner: str | None
    opened_at: datetime
    age_seconds: int
    due_at: datetime
    overdue: bool
    proposal_id: str | None
    entry_id: str | None
    closed_at: datetime | None
    outcome: str | None
    reason_code: str | None
    items: list[Item] | None  # Neither is in lists.
    history: list[CaseEvent] | None


class CaseCalls(Session):
    def cases(
        self,
        status: CaseStatus = "open",
        *,
        source: str | None = None,
        kind: str | None = None,
        owner: str | None = None,
        reference: str | None = None,
    ) -> Iterator[Case]:
        query = {"source": source, "class": kind, "owner": owner, "reference": reference}
        return self._list(Case, "/v1/cases", {"status": status, **query})

    def case(self, case_id: str) -> Case:
        return self._get(Case, _path(case_id))

    def assign_case(
        self,
        case_id: str,
        owner: str | UnsetType | None = UNSET,
        *,
        due_at: datetime | str | None = None,
    ) -> Case:
        body = {"due_at": due_at} | ({} if owner is UNSET else {"owner": owner})
        return convert(self._write(_path(case_id), body, "PATCH"), Case)

    def note_case(self, case_id: str, text: str) -> Case:
        return convert(self._write(f"{_path(case_id)}/notes", {"text": text}), Case)

    def resolve_case(
        self,
        case_id: str,
        against: str | Sequence[Leg],
        reason_code: str,
        reason: str,
        *,
        effective_at: datetime | str | None = None,
        force: bool = False,
        idempotency_key: str | None = None,
    ) -> Case:
        """`against` is the other side of the adjusting entry: one account, or its postings."""
        body = {
            "account" if isinstance(against, str) else "postings": against,
            "reason_code": reason_code,
            "reason": reason,
            "effective_at": effective_at,
            "force": force,
            "idempotency_key": idempotency_key,
        }
        return convert(self._write(f"{_path(case_id)}/resolve", body), Case)

    def dismiss_case(self, case_id: str, reason_code: str, reason: str) -> Case:
        body = {"reason_code": reason_code, "reason": reason}
        return convert(self._write(f"{_path(case_id)}/dismiss", body), Case)


def _path(case_id: str) -> str:
    return f"/v1/cases/{segment(case_id)}"
