"""Checks the role and the accounts that each command needs, whichever interface sent it."""

import msgspec

from bahi.domain.access.callers import (
    Caller,
    reaches_all_of,
    require_accounts,
    require_every_account,
    require_force,
    require_role,
    require_template,
)
from bahi.domain.commands import (
    ApplyChart,
    Capture,
    ChangeAccount,
    Command,
    DeclareMetadataKey,
    FollowUp,
    IssueKey,
    OpenAccount,
    Post,
    Proposed,
    RecordSettings,
    Redrive,
    RefusedRequest,
    RegisterCurrency,
    Reject,
    RejectedRequest,
    Request,
    Reverse,
    SetPeriods,
    SetPolicy,
    accounts_named,
    target_of,
    template_named,
)
from bahi.domain.draft import Draft
from bahi.domain.errors import Code, Refusal
from bahi.domain.journal import Change, Entry, Notice, Proposal, Record


def authorise(draft: Draft, caller: Caller, command: Command) -> None:
    """Refuse a command that the caller may not give, or whose entry it does not reach."""
    authorise_request(caller, command)
    if caller.prefixes and (target := draft.targets.get(target_of(command) or "")):
        require_accounts(caller, target.entry.accounts)


def authorise_request(caller: Caller, command: Command) -> None:
    """Refuse a command that the caller may not give, judging by the command alone."""
    _require_rights(caller, command)
    if caller.templates:
        require_template(caller, template_named(command))
    if caller.prefixes:
        require_accounts(caller, accounts_named(command))


def authorise_replay(request: Request, first: Record | RefusedRequest) -> None:
    """Refuse to repeat a first answer that concerns accounts which the caller does not reach.

    The request's own command does not show that. An event has one fingerprint under every
    version of its template, though today's may name other accounts, or none.
    """
    if not request.caller.prefixes:
        return
    match first:
        case Entry():
            require_accounts(request.caller, first.accounts)
        case RefusedRequest(movement=movement) if movement:
            _authorise_like(request, movement, first.principal)
        case Change(subject=Proposal() as proposal):
            proposed = msgspec.json.decode(proposal.request, type=Proposed)
            _authorise_like(request, proposed, proposal.proposer.principal)
        case Change(subject=Notice(account=str(account))):
            require_accounts(request.caller, [account])


def _authorise_like(request: Request, first: Command, principal: str) -> None:
    require_accounts(request.caller, accounts_named(first))
    # Only the entry that this request acts on has been read, so only its accounts are known.
    is_checked = target_of(first) in (None, target_of(request.command))
    if not is_checked and principal != request.caller.principal:
        raise Refusal(Code.FORBIDDEN, "another principal sent that request, for another entry")


def could_ask(holder: Caller, proposer: Caller, command: Command) -> bool:
    """Return whether a key has all the rights with which a command was proposed."""
    try:
        authorise_request(holder, command)
    except Refusal:
        return False
    return holder.is_operator and reaches_all_of(holder, proposer)


def _require_rights(caller: Caller, command: Command) -> None:
    match command:
        case Post() if not command.corrects and not command.force:
            require_role(caller, "service", "posting an entry")
            return
        case Post():
            require_role(caller, "operator", "adjusting or forcing an entry")
        case Reverse():
            require_role(caller, "operator", "reversing an entry")
        case Capture():
            # A card processor forces late captures with no person at hand.
            require_role(caller, "service", "capturing a hold")
        case FollowUp() if command.force:
            require_role(caller, "operator", "forcing an entry")
        case FollowUp():
            require_role(caller, "service", "refunding an entry or changing a hold")
        case Redrive():
            require_role(caller, "operator", "redriving a refusal")
        case OpenAccount():
            require_role(caller, "service", "opening an account")
        case ChangeAccount() if command == ChangeAccount(command.name, metadata=command.metadata):
            require_role(caller, "service", "changing an account's metadata")
        case ChangeAccount():
            require_role(caller, "operator", "changing an account's status or rules")
        case RejectedRequest():
            require_role(caller, "service", "writing to the books")
        case ApplyChart() | SetPeriods():
            action = "changing the chart or the periods"
            require_role(caller, "operator", action)
            require_every_account(caller, action)
        case RecordSettings():
            action = "changing a setting or making a manual decision"
            require_role(caller, "operator", action)
            require_every_account(caller, action)
        case Reject():
            require_role(caller, "operator", "rejecting a proposal")
        case SetPolicy() | IssueKey():
            require_role(caller, "admin", "issuing a key or changing the policy")
        case RegisterCurrency() | DeclareMetadataKey():
            require_role(caller, "admin", "registering a currency or a metadata key")
    if isinstance(command, Post | FollowUp | Redrive) and command.force:
        require_force(caller)
