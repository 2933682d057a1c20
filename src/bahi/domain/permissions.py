"""The role that each command needs, whichever door it came through."""

from bahi.domain.access import (
    Caller,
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
    Instruct,
    IssueKey,
    OpenAccount,
    Post,
    Redrive,
    RegisterCurrency,
    Reject,
    Reverse,
    Sequel,
    SetPeriods,
    SetPolicy,
    Unfit,
    accounts_named,
    target_of,
    template_named,
)
from bahi.domain.draft import Draft


def authorise(draft: Draft, caller: Caller, command: Command) -> None:
    authorise_request(caller, command)
    if caller.prefixes and (target := draft.targets.get(target_of(command) or "")):
        require_accounts(caller, target.entry.accounts)


def authorise_request(caller: Caller, command: Command) -> None:
    """As far as can be told without the books."""
    _require_rights(caller, command)
    if caller.templates:
        require_template(caller, template_named(command))
    if caller.prefixes:
        require_accounts(caller, accounts_named(command))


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
        case Sequel() if command.force:
            require_role(caller, "operator", "forcing an entry")
        case Sequel():
            require_role(caller, "service", "refunding an entry or changing a hold")
        case Redrive():
            require_role(caller, "operator", "redriving a refusal")
        case OpenAccount():
            require_role(caller, "service", "opening an account")
        case ChangeAccount() if command == ChangeAccount(command.name, metadata=command.metadata):
            require_role(caller, "service", "changing an account's metadata")
        case ChangeAccount():
            require_role(caller, "operator", "changing an account's status or rules")
        case Unfit():
            require_role(caller, "service", "writing to the books")
        case ApplyChart() | SetPeriods():
            action = "changing the chart or the periods"
            require_role(caller, "operator", action)
            require_every_account(caller, action)
        case Instruct():
            action = "changing a setting or making a ruling"
            require_role(caller, "operator", action)
            require_every_account(caller, action)
        case Reject():
            require_role(caller, "operator", "rejecting a proposal")
        case SetPolicy() | IssueKey():
            require_role(caller, "admin", "issuing a key or changing the policy")
        case RegisterCurrency() | DeclareMetadataKey():
            require_role(caller, "admin", "registering a currency or a metadata key")
    if isinstance(command, Post | Sequel | Redrive) and command.force:
        require_force(caller)
