"""Decides which of an operator's requests need a second principal's approval.

Such a request becomes a proposal, which claims its key. Its approval and its rejection both need
one other key, which is derived from the proposal, so on any number of shards only one can happen.
"""

from hashlib import sha256

from msgspec.structs import replace

from bahi.domain.access.callers import Caller
from bahi.domain.accounts import Status
from bahi.domain.commands import (
    ApplyChart,
    ChangeAccount,
    Command,
    IssueKey,
    Movement,
    OpenAccount,
    RecordSettings,
    Redrive,
    Reject,
    Request,
    Reverse,
    SetPeriods,
    SetPolicy,
    encode_command,
    movement_of,
)
from bahi.domain.draft import Draft
from bahi.domain.errors import Code, Refusal, invalid
from bahi.domain.journal import Change, Policy, Proposal, Veto, entry_id
from bahi.domain.templating.model import Chart
from bahi.domain.text import RESERVED_KEY_PREFIX

_DECISION_PREFIX = f"{RESERVED_KEY_PREFIX}decision:"
IMPORT_KEY_PREFIX = f"{RESERVED_KEY_PREFIX}import:"

_STOPPED_BY: dict[Status, set[str]] = {
    "open": set(),
    "debits_frozen": {"debits"},
    "credits_frozen": {"credits"},
    "frozen": {"debits", "credits"},
    "closed": {"debits", "credits", "use"},
}


class AwaitingApproval(Refusal):
    """The request has become a proposal. Its key gives the outcome once there is one."""

    def __init__(self, proposal: Proposal) -> None:
        super().__init__(Code.AWAITING_APPROVAL, f"{proposal.id} waits for a second principal")
        self.proposal = proposal
        self.secret: str | None = None  # Of a key that waits to be issued.


def decision_key(proposal_id: str) -> str:
    """Return the idempotency key that both approving and rejecting a proposal must claim."""
    return _DECISION_PREFIX + proposal_id


def proposal_id_of(decision: str) -> str:
    """Return the id of the proposal that a decision's key belongs to."""
    return decision.removeprefix(_DECISION_PREFIX)


def hash_of(proposal: Proposal) -> str:
    """Return the hash that an approver quotes, to show which request was read."""
    text = "\n".join([proposal.id, proposal.proposer.principal, proposal.request])
    return sha256(text.encode()).hexdigest()


def needs_approval(draft: Draft, request: Request) -> bool:
    """Return whether the request must become a proposal, and not be carried out."""
    caller = request.caller
    if caller.approver or isinstance(request.command, Reject):
        return False
    if request.key and request.key.startswith(_DECISION_PREFIX):
        raise Refusal(Code.AWAITING_APPROVAL, "it is not decided")  # It only asks for the outcome.
    return bool(draft.policy) and caller.is_operator and _is_covered(draft, request.command)


def _is_covered(draft: Draft, command: Command) -> bool:
    policy = draft.policy
    match command:
        case IssueKey():
            return True
        case SetPolicy():
            return not set(policy) <= set(command.covers)
        case ApplyChart():
            return "templates" in policy
        case RecordSettings():
            return command.instruction.matter in policy
        case SetPeriods():
            return "reopenings" in policy and command.action == "reopen"
        case ChangeAccount():
            return "limits" in policy and (_sets_terms(command) or _lifts_a_stop(draft, command))
    if not isinstance(command, Movement | Redrive):
        return False
    matter = "reversals" if isinstance(movement_of(command), Reverse) else "entries"
    return matter in policy or (command.force and "forced" in policy)


def _sets_terms(command: ChangeAccount) -> bool:
    """Return whether it sets anything but status and metadata, so a new field counts too."""
    return replace(command, status=None, metadata=None) != ChangeAccount(command.name)


def _lifts_a_stop(draft: Draft, command: ChangeAccount) -> bool:
    """Return whether it lifts any part of a freeze, or reopens a closed account."""
    account = draft.accounts.get(command.name)
    if account is None or command.status is None:
        return False
    return not _STOPPED_BY[account.terms.status] <= _STOPPED_BY[command.status]


def overrides_chart(chart: Chart, request: Request) -> bool:
    """Return whether an operator opens an account on other rules than its pattern's."""
    asked = request.command
    if not (isinstance(asked, OpenAccount) and request.caller.is_operator):
        return False
    if (pattern := chart.pattern_for(asked.name)) is None:
        return False
    overdraft_limit = (
        0 if asked.no_overdraft and not asked.overdraft_limit else asked.overdraft_limit
    )
    others = ("ceiling", "limits", "shared", "clearing", "fx", "clears_within")
    return overdraft_limit != pattern.overdraft_limit or any(
        getattr(asked, term) != getattr(pattern, term) for term in others
    )


def propose(draft: Draft, request: Request) -> Change:
    """Return the record that keeps a request as a proposal."""
    command = request.command
    if isinstance(command, ChangeAccount) and command.metadata:
        raise invalid("a proposal is permanent, so change the account's metadata by itself")
    if request.key and request.key.startswith(IMPORT_KEY_PREFIX):
        raise refusal_of_import()  # The policy came on under it. Its key must stay free.
    stamp, text = draft.stamp(request), encode_command(command)
    proposal = Proposal(
        id=entry_id(draft.shard, stamp.seq, stamp.created_at).replace("je_", "pr_"),
        proposer=request.caller,
        request=text.decode(),
        fingerprint=request.fingerprint or sha256(text).digest()[:8],
    )
    return Change(stamp, "proposal.made", proposal)


def refusal_of_import() -> Refusal:
    """Refuse an import that needs approval: nobody can judge a proposal for every row."""
    detail = "an import cannot wait for approval: narrow the policy until it is in"
    return Refusal(Code.FORBIDDEN, detail)


def reject(draft: Draft, request: Request, command: Reject) -> Change:
    """Return the record that rejects a proposal."""
    return Change(
        draft.stamp(request), "proposal.rejected", Veto(command.proposal_id, command.reason)
    )


def refusal_of(veto: Veto, by: str) -> Refusal:
    """Return the refusal with which a rejected proposal's request is answered."""
    return Refusal(Code.REJECTED, f"{by} rejected {veto.proposal_id}: {veto.reason}")


def set_policy(draft: Draft, request: Request, command: SetPolicy) -> Change:
    """Change what needs approval, and return the record of that."""
    policy = Policy(tuple(sorted(set(command.covers))))
    if policy.covers == draft.policy:
        return Change(draft.stamp(request), "policy.confirmed", policy)
    draft.policy = policy.covers
    return Change(draft.stamp(request), "policy.changed", policy)


def check_approver(approver: Caller, proposal: Proposal) -> None:
    """Refuse to let a principal approve its own proposal."""
    if approver.principal == proposal.proposer.principal:
        raise Refusal(
            Code.FORBIDDEN, f"{approver.principal} proposed this, so another must approve"
        )
