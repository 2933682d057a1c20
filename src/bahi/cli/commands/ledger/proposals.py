"""The commands `bahi policy`, `bahi proposals` and `bahi actions`."""

import sys
from collections.abc import Callable
from typing import Annotated, get_args

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.ledger.accounts import rules_of
from bahi.cli.options import From, MaxRows, To
from bahi.cli.progress import progress
from bahi.cli.remote import REMOTE, Figure, Remote
from bahi.client.proposals import BalanceChange, Effect, Matter, Policy, Proposal, ProposalStatus

policy = App(name="policy", help="Choose what needs a second principal's approval.")
proposals = App(name="proposals", help="Approve or reject the requests that wait for approval.")


@policy.command(name="show")
def show_policy(*, remote: Remote = REMOTE) -> None:
    """Show which kinds of request need a second principal's approval."""
    _show_policy(remote, remote.client.policy())


@policy.command
def on(*matters: Matter, remote: Remote = REMOTE) -> None:
    """Require approval for just these kinds of request, or by default for all of them."""
    _show_policy(remote, remote.client.set_policy(matters or get_args(Matter)))


@policy.command
def off(*, remote: Remote = REMOTE) -> None:
    """Require approval for nothing. This change itself needs approval."""
    _show_policy(remote, remote.client.set_policy([]))


@proposals.command(name="list")
def list_proposals(
    *,
    status: ProposalStatus = "pending",
    principal: str | None = None,
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
) -> None:
    """List proposals, oldest first."""
    output.show_list(
        remote,
        output.first(remote.client.proposals(status, principal=principal), limit),
        {
            "Proposal": lambda proposal: proposal.id,
            "Made": lambda proposal: remote.time(proposal.created_at),
            "By": lambda proposal: proposal.principal,
            "Operation": lambda proposal: proposal.operation,
            "Decided by": lambda proposal: proposal.decided_by,
        },
    )


@proposals.command
def show(proposal_id: str, /, *, remote: Remote = REMOTE) -> None:
    """Show a proposal, and what approving it would do."""
    _show(remote, remote.client.proposal(proposal_id))


@proposals.command
def approve(
    *proposal_ids: str,
    hash: Annotated[str | None, Parameter(help="Skip the question: the hash from `show`.")] = None,
    remote: Remote = REMOTE,
) -> None:
    """Show what proposals would do, ask, and carry them out. Exits with 1 if any is declined."""
    if not proposal_ids or (hash and len(proposal_ids) > 1):
        raise UsageError("name the proposals, or with --hash just one")
    hashes = {proposal_ids[0]: hash} if hash else _confirmed(remote, proposal_ids)
    decided = []
    try:
        with progress("Approving", "proposals") as report:
            for id, seen in hashes.items():
                decided.append(remote.client.approve(id, seen))
                report(len(decided), len(decided) / len(hashes))
    finally:
        if decided:  # Even if a later one fails, these are done.
            _show_decided(remote, decided)
    if any(proposal.status != "approved" for proposal in decided):
        sys.exit(1)


@proposals.command
def reject(proposal_id: str, /, *, reason: str, remote: Remote = REMOTE) -> None:
    """Refuse a proposal for good, or withdraw your own."""
    _show(remote, remote.client.reject(proposal_id, reason))


def actions(
    text: str | None = None,
    /,
    *,
    principal: str | None = None,
    action: Annotated[str | None, Parameter(help="Such as reversal, key.issued or key.")] = None,
    start: From = None,
    end: To = None,
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
) -> None:
    """Search what operators have done, newest first. TEXT is part of a reason, name or key."""
    found = remote.client.actions(text, principal=principal, action=action, start=start, end=end)
    output.show_list(
        remote,
        output.first(found, limit),
        {
            "Recorded": lambda logged: remote.time(logged.created_at),
            "By": lambda logged: logged.principal,
            "Approved by": lambda logged: logged.approver,
            "Action": lambda logged: logged.action,
            "Subject": lambda logged: logged.subject,
            "Reason": lambda logged: logged.reason,
        },
    )


def _confirmed(remote: Remote, ids: tuple[str, ...]) -> dict[str, str]:
    """Show the proposals, ask the user, and return the hashes of exactly what was shown."""
    hashes = {}
    for id in ids:
        proposal = remote.client.proposal(id)
        _show(remote, proposal)
        hashes[id] = proposal.hash
        print()
    print(f"Approve {'it' if len(hashes) == 1 else 'them all'}? [y/N] ", end="", file=sys.stderr)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise UsageError("nothing was approved")
    return hashes


def _show_decided(remote: Remote, decided: list[Proposal]) -> None:
    output.show_list(
        remote,
        decided,
        {
            "Proposal": lambda proposal: proposal.id,
            "Status": lambda proposal: proposal.status,
            "Outcome": lambda proposal: proposal.entry_id or proposal.why_not,
        },
    )


def _show_policy(remote: Remote, shown: Policy) -> None:
    covered = [*shown.covers, "new keys", "narrowing this"] if shown.covers else ["nothing"]
    output.show_fields(remote, shown, {"Four eyes for": ", ".join(covered)})


def _show(remote: Remote, proposal: Proposal) -> None:
    fields = {
        "Proposal": proposal.id,
        "Status": proposal.status,
        "Made": f"{remote.time(proposal.created_at)} by {proposal.principal}",
        "Request": proposal.request,
        "Hash": proposal.hash,
        "Decided": " by ".join(
            filter(None, [remote.time(proposal.decided_at), proposal.decided_by])
        ),
        "Entry": proposal.entry_id,
        "Why not": proposal.why_not,
    }
    output.show_fields(remote, proposal, fields)
    if proposal.effect and not remote.json:
        print()
        _show_effect(remote, proposal.effect)


def _show_effect(remote: Remote, effect: Effect) -> None:
    def change_in(field: str) -> Callable[[BalanceChange], str]:
        def shown(change: BalanceChange) -> str:
            before = getattr(change.before, field) if change.before else 0
            amounts = (before, getattr(change.after, field))
            code = change.after.currency
            return Figure(" -> ".join(remote.money(amount, code) for amount in amounts))

        return shown

    if effect.refusal:
        detail = effect.refusal["message"]
        print(output.printable(f"The books would now refuse it: {detail}"))
    if effect.account:
        rules = rules_of(remote, effect.account) or "no rules"
        name, status = effect.account.name, effect.account.status.replace("_", " ")
        print(output.printable(f"{name} would be {status}, and have: {rules}"))
    output.show_differences(effect.differences)
    if effect.balances:
        columns: dict[str, Callable[[BalanceChange], str]] = {
            "Account": lambda change: change.after.account,
            "Currency": lambda change: change.after.currency,
            "Posted": change_in("posted"),
            "Available": change_in("available"),
        }
        output.show_list(remote, effect.balances, columns)
