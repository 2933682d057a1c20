"""The `bahi cases` commands."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from cyclopts import App, Parameter
from msgspec import UNSET

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.reconciliation.recon import show_items
from bahi.cli.options import EffectiveAt, Force, Key, MaxRows
from bahi.cli.remote import REMOTE, Remote
from bahi.client.cases import Case, CaseStatus

cases = App(name="cases", help="Work on the differences that reconciliation has found.")


@cases.command(name="list")
def list_cases(
    *,
    status: CaseStatus = "open",
    source: str | None = None,
    kind: Annotated[str | None, Parameter(name="--class")] = None,
    owner: str | None = None,
    reference: str | None = None,
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
) -> None:
    """List cases, oldest first. The amount is what is reported, less what the ledger expects."""
    found = remote.client.cases(status, source=source, kind=kind, owner=owner, reference=reference)
    output.show_list(
        remote,
        output.first(found, limit),
        {
            "Case": lambda case: case.id,
            "Source": lambda case: case.source,
            "Class": lambda case: case.kind,
            "Day": lambda case: case.day,
            "Amount": lambda case: remote.money(case.amount, case.currency),
            "Owner": lambda case: case.owner,
            "Age": _age,
            "Status": _status,
            "Concerns": lambda case: ": ".join(filter(None, [case.reference, case.detail]))[:100],
        },
    )


@cases.command
def show(case_id: str, /, *, remote: Remote = REMOTE) -> None:
    """Show a case, with its items and its history."""
    _show(remote, remote.client.case(case_id))


@cases.command
def assign(
    case_id: str, owner: str | None = None, /, *, due_in: str | None = None, remote: Remote = REMOTE
) -> None:
    """Give a case an owner, or `nobody`, or another due time.

    Parameters
    ----------
    due_in
        When it is due, counted from now, such as 36h or 3d.
    """
    due_at = datetime.now(UTC) + timedelta(seconds=arguments.seconds(due_in)) if due_in else None
    whom = UNSET if owner is None else None if owner == "nobody" else owner
    _show(remote, remote.client.assign_case(case_id, whom, due_at=due_at))


@cases.command
def note(case_id: str, text: str, /, *, remote: Remote = REMOTE) -> None:
    """Add a note to a case's history."""
    _show(remote, remote.client.note_case(case_id, text))


@cases.command
def resolve(
    case_id: str,
    /,
    *against: str,
    reason_code: str,
    reason: str,
    effective_at: EffectiveAt = None,
    force: Force = False,
    key: Key = None,
    remote: Remote = REMOTE,
) -> None:
    """Post the adjusting entry that makes the ledger agree, and close the case with it.

    Parameters
    ----------
    against
        The account that takes the other side, or several as ACCOUNT=AMOUNT, with credits negative.
    """
    if not against:
        raise UsageError("name the account that takes the other side")
    is_whole = len(against) == 1 and "=" not in against[0]
    case = remote.client.resolve_case(
        case_id,
        against[0] if is_whole else [remote.leg(text) for text in against],
        reason_code,
        reason,
        effective_at=effective_at,
        force=force,
        idempotency_key=key,
    )
    _show(remote, case)


@cases.command
def dismiss(case_id: str, /, *, reason_code: str, reason: str, remote: Remote = REMOTE) -> None:
    """Close a case and book nothing. Its items leave matching."""
    _show(remote, remote.client.dismiss_case(case_id, reason_code, reason))


def _age(case: Case) -> str:
    hours = case.age_seconds // 3600
    return f"{hours // 24}d" if hours >= 48 else f"{hours}h"


def _status(case: Case) -> str:
    return case.outcome or ("overdue" if case.overdue else "open")


def _show(remote: Remote, case: Case) -> None:
    expected, reported, amount = (
        remote.money(figure, case.currency)
        for figure in (case.expected, case.reported, case.amount)
    )
    fields = {
        "Case": f"{case.id}, {_status(case)}",
        "Class": f"{case.kind}, at {case.source} on {case.day}",
        "Reference": case.reference,
        "Detail": case.detail,
        "Amount": f"{amount} {case.currency}: {reported} is reported, and {expected} expected",
        "Owner": case.owner,
        "Due": not case.closed_at and remote.time(case.due_at),
        "Proposal": case.proposal_id,
        "Entry": case.entry_id,
        "Reason code": case.reason_code,
    }
    output.show_fields(remote, case, fields)
    if remote.json:
        return
    if case.items:
        print()
        show_items(remote, case.items)
    print()
    output.show_list(
        remote,
        case.history or (),
        {
            "When": lambda event: remote.time(event.created_at),
            "Who": lambda event: " and ".join(filter(None, [event.principal, event.approver])),
            "What": lambda event: ": ".join(
                filter(None, [event.action.replace("_", " "), event.text])
            ),
        },
    )
