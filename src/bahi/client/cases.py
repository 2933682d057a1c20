"""Reconciliation's cases, which are the differences that need a person."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field

from bahi.client.reconciliation import Item
from bahi.client.requests import Leg
from bahi.client.session import Session, convert, segment

CaseStatus = Literal["open", "overdue", "closed", "all"]


# Generated from the OpenAPI document by `make generate`. Do not edit this section.


class CaseEvent(Struct, frozen=True):
    """One step in a case's history."""

    created_at: datetime
    principal: str
    approver: str | None
    action: str
    text: str | None


class Case(Struct, frozen=True, kw_only=True):
    """A difference that reconciliation has found, and that needs a person."""

    id: str
    source: str
    kind: str = field(name="class")
    scope: str
    status: str
    day: date
    reference: str | None
    currency: str
    amount: int  # What is reported, less what is expected.
    expected: int  # In minor units.
    reported: int  # In minor units.
    detail: str | None
    owner: str | None
    opened_at: datetime
    age_seconds: int
    due_at: datetime
    overdue: bool
    proposal_id: str | None  # Of its latest adjusting entry.
    entry_id: str | None
    closed_at: datetime | None
    outcome: str | None
    reason_code: str | None
    items: list[Item] | None  # Not in lists.
    history: list[CaseEvent] | None  # Not in lists.


# End of the generated section.


class CaseCalls(Session):
    """Reconciliation's cases."""

    def cases(
        self,
        status: CaseStatus = "open",
        *,
        source: str | None = None,
        kind: str | None = None,
        owner: str | None = None,
        reference: str | None = None,
    ) -> Iterator[Case]:
        """List cases, oldest first, without their items or history.

        `kind` is what the API calls a case's `class`.
        """
        query = {"source": source, "class": kind, "owner": owner, "reference": reference}
        return self._list(Case, "/v1/cases", {"status": status, **query})

    def case(self, case_id: str) -> Case:
        """Return a case with its items and its history, or raise `NotFound`."""
        return self._get(Case, _path(case_id))

    def assign_case(
        self,
        case_id: str,
        owner: str | UnsetType | None = UNSET,
        *,
        due_at: datetime | str | None = None,
    ) -> Case:
        """Give a case an owner, or another due time.

        If `owner` is left out it stays as it is, and `None` leaves the case with no owner.
        """
        body = {"due_at": due_at} | ({} if owner is UNSET else {"owner": owner})
        return convert(self._write(_path(case_id), body, "PATCH"), Case)

    def note_case(self, case_id: str, text: str) -> Case:
        """Add a note to a case's history."""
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
        """Post the adjusting entry that makes the ledger agree, and close the case with it.

        The source's account takes the case's amount. `against` is the other side: one account, or
        its postings. `reason_code` is your own class of reason. Raises `AlreadyDecided` if the case
        is closed, or has changed meanwhile.
        """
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
        """Close a case and book nothing. Its items are no longer matched.

        Raises `AlreadyDecided` if the case is closed, or has an adjusting entry under way.
        """
        body = {"reason_code": reason_code, "reason": reason}
        return convert(self._write(f"{_path(case_id)}/dismiss", body), Case)


def _path(case_id: str) -> str:
    return f"/v1/cases/{segment(case_id)}"
