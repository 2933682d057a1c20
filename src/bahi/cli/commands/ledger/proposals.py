"""bahi policy, bahi proposals and bahi actions"""

import sys
from collections.abc import Callable
from typing import Annotated, get_args

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.ledger.accounts import rules_of
from bahi.cli.commands.ledger.entries import From, To
from bahi.cli.progress import progress
from bahi.cli.remote import LOCAL, Remote
from bahi.client.proposals import BalanceChange, Effect, Matter, Policy, Proposal, ProposalStatus

policy = App(name="policy", help="What an operator may not do without a second principal.")
proposals = App(name="proposals", help="Requests that wait for a second principal.")


@policy.command(name="show")
def show_policy(*, remote: Remote = LOCAL) -> None:
    """Show what needs four eyes."""
    _show_policy(remote, remote.client.policy())


@policy.command
def on(*matters: Matter, remote: Remote = LOCAL) -> None:
    """Need four eyes for just these matters, or by default for all."""
    _show_policy(remote, remote.client.set_policy(matters or get_args(Matter)))


@policy.command
def off(*, remote: Remote = LOCAL) -> None:
    """Need four eyes for nothing. That itself needs them."""
    _show_policy(remote, remote.client.set_policy([]))


@proposals.command(name="list")
def list_proposals(
    *,
    status: ProposalStatus = "pending",
    principal: str | None = None,
    limit: int = 100,
    remote: Remote = LOCAL,
) -> None:
    """List proposals, oldest first."""
    output.show_list(
        remote,
        output.first(remote.client.proposals(status, principal=principal), limit),
        {
            "Proposal": lambda it: it.id,
            "Made": lambda it: remote.time(it.created_at),
            "By": lambda it: it.principal,
            "Operation": lambda it: it.operation,
            "Decided by": lambda it: it.decided_by,
        },
    )


@proposals.command
def show(proposal_id: str, /, *, remote: Remote = LOCAL) -> None:
    """Show a proposal, and what approving it would do."""
    _show(remote, remote.client.proposal(proposal_id))


@proposals.command
def approve(
    *proposal_ids: str,
    hash: Annotated[str | None, Parameter(help="As `show` gave it, in place of asking.")] = None,
    remote: Remote = LOCAL,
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
def reject(proposal_id: str, /, *, reason: str, remote: Remote = LOCAL) -> None:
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
    limit: int = 100,
    remote: Remote = LOCAL,
) -> None:
    """Search what operators have done, newest first. TEXT is part of a reason, name or key."""
    found = remote.client.actions(text, principal=principal, action=action, start=start, end=end)
    output.show_list(
        remote,
        output.first(found, limit),
        {
            "Recorded": lambda it: remote.time(it.created_at),
            "By": lambda it: it.principal,
            "Approved by": lambda it: it.approver,
            "Action": lambda it: it.action,
            "Subject": lambda it: it.subject,
            "Reason": lambda it: it.reason,
        },
    )


def _confirmed(remote: Remote, ids: tuple[str, ...]) -> dict[str, str]:
    """The hashes of just what was shown."""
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
            "Proposal": lambda it: it.id,
            "Status": lambda it: it.status,
            "Outcome": lambda it: it.entry_id or it.why_not,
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
        def shown(it: BalanceChange) -> str:
            before = getattr(it.before, field) if it.before else 0
            amounts = (before, getattr(it.after, field))
            return " -> ".join(remote.money(amount, it.after.currency) for amount in amounts)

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
            "Account": lambda it: it.after.account,
            "Currency": lambda it: it.after.currency,
            "Posted": change_in("posted"),
            "Available": change_in("available"),
        }
        output.show_list(remote, effect.balances, columns)
