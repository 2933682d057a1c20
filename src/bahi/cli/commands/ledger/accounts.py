"""The `bahi accounts` commands."""

import re
import sys
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.options import Atomic, Key, MaxRows
from bahi.cli.remote import REMOTE, Remote
from bahi.client.bank import AccountClosure
from bahi.client.models import Account, Limit, Terms
from bahi.client.requests import AccountType, Status

accounts = App(name="accounts", help="Open, change and list accounts.")

Switch = Annotated[bool | None, Parameter(negative_bool="not-")]

_LIMIT = re.compile(r"(debit|credit)/(transaction|day|month)(?:/(.+))?=([0-9.]+)(x?)")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Rules:
    """The options that set an account's rules."""

    overdraft: Annotated[bool | None, Parameter(negative_bool="no-")] = None
    "Whether the balance may fall below 0."
    overdraft_limit: str | None = None
    "How far below 0 it may fall."
    ceiling: str | None = None
    "The most that it may hold, or `none`."
    limit: list[str] | None = None
    "Replace all limits: `debit/day=500.00`, `debit/day/atm=3x` (kind atm, 3 times) or `none`."
    shared: Switch = None
    "The account is in most entries, and needs no version, running balance or rule."
    clearing: Switch = None
    "The account holds money in transit."
    clears_within: str | None = None
    "Warn of an item that has not cleared after this long, such as `36h` or `3d`, or `none`."
    fx: Switch = None
    "The account takes one side of conversions."
    metadata: str | None = None
    "Your own data, as a JSON object."

    def fields(self, remote: Remote, currency: str) -> dict[str, Any]:
        """Return the rules that were given, as the API takes them."""
        given: dict[str, Any] = {
            "no_overdraft": None if self.overdraft is None else not self.overdraft,
            "overdraft_limit": self.overdraft_limit
            and remote.amount(self.overdraft_limit, currency),
            "limits": self.limit and _limits(remote, self.limit, currency),
            "shared": self.shared,
            "clearing": self.clearing,
            "fx": self.fx,
            "metadata": arguments.json_object(self.metadata, "--metadata"),
        }
        fields = {name: value for name, value in given.items() if value is not None}
        if ceiling := self.ceiling:
            fields["ceiling"] = None if ceiling == "none" else remote.amount(ceiling, currency)
        if within := self.clears_within:
            fields["clears_within"] = None if within == "none" else arguments.seconds(within)
        return fields


_NO_RULES = Rules()


@accounts.command(name="open")
def open_account(
    name: str,
    type: AccountType | None = None,
    currency: str | None = None,
    /,
    *,
    owner: str | None = None,
    shard: Annotated[str | None, Parameter(help="Pin a new owner to this shard.")] = None,
    rules: Rules = _NO_RULES,
    remote: Remote = REMOTE,
) -> None:
    """Open an account. The chart gives whatever is left out, if the name fits a pattern."""
    if not currency and (rules.overdraft_limit or rules.ceiling or rules.limit):
        raise UsageError("a rule with an amount needs the account's TYPE and CURRENCY")
    fields = rules.fields(remote, currency or "")
    fields |= {"owner": owner} if owner else {}
    fields |= {"shard": shard} if shard else {}
    _show(remote, remote.client.open_account(name, type, currency, **fields))


@accounts.command
def batch(file: Path, /, *, atomic: Atomic = False, remote: Remote = REMOTE) -> None:
    """Open the accounts in a file: a JSON list of them, as the API takes them."""
    results = remote.client.open_accounts(arguments.json_list(file), atomic=atomic)
    output.show_batch(remote, results, lambda account: account.name)


@accounts.command
def change(
    name: str, /, *, status: Status | None = None, rules: Rules = _NO_RULES, remote: Remote = REMOTE
) -> None:
    """Freeze, close or reopen an account, or change its rules."""
    fields = rules.fields(remote, remote.client.account(name).currency)
    fields |= {"status": status} if status else {}
    _show(remote, remote.client.change_account(name, **fields))


@accounts.command
def close(name: str, /, *, to: str, key: Key = None, remote: Remote = REMOTE) -> None:
    """Close a bank customer's account: pay its interest, and move what is left.

    Parameters
    ----------
    to
        The account that takes what is left.
    """
    _show_closure(remote, found := remote.client.close_account(name, to, idempotency_key=key))
    if found.state == "stopped":
        sys.exit(1)


@accounts.command
def closure(name: str, /, *, remote: Remote = REMOTE) -> None:
    """Show an account's latest closure, with its history."""
    _show_closure(remote, found := remote.client.closure(name))
    output.show_history(remote, found.history)


@accounts.command
def show(name: str, /, *, remote: Remote = REMOTE) -> None:
    """Show an account."""
    _show(remote, remote.client.account(name))


@accounts.command(name="list")
def list_accounts(
    prefix: str | None = None, *, limit: MaxRows = 100, remote: Remote = REMOTE
) -> None:
    """List accounts by name."""
    output.show_list(
        remote,
        output.first(remote.client.accounts(prefix), limit),
        {
            "Account": lambda account: account.name,
            "Type": lambda account: account.type,
            "Currency": lambda account: account.currency,
            "Status": lambda account: account.status,
            "Rules": lambda account: rules_of(remote, account),
        },
    )


@accounts.command
def history(name: str, /, *, remote: Remote = REMOTE) -> None:
    """Show who opened and changed an account."""
    output.show_list(
        remote,
        remote.client.account_changes(name),
        {
            "Recorded": lambda change: remote.time(change.created_at),
            "By": lambda change: change.principal,
            "Change": lambda change: change.type,
            "Status": lambda change: change.account.status,
            "Rules": lambda change: rules_of(remote, change.account),
        },
    )


def _limits(remote: Remote, texts: list[str], currency: str) -> list[dict[str, object]]:
    limits: dict[tuple[str, ...], dict[str, object]] = {}
    for text in [] if texts == ["none"] else texts:
        if not (match := _LIMIT.fullmatch(text)):
            raise UsageError(
                f"--limit {text!r} must look like debit/day=500.00 or debit/day/atm=3x"
            )
        direction, per, kind, size, is_count = match.groups()
        scope = {"direction": direction, "per": per, "kind": kind}
        limit = limits.setdefault((direction, per, kind), {**scope})
        if is_count:
            limit["max_count"] = arguments.whole_number(size)
        else:
            limit["max_amount"] = remote.amount(size, currency)
    return list(limits.values())


def _show(remote: Remote, account: Account) -> None:
    fields = {
        "Account": account.name,
        "Type": f"{account.type} in {account.currency}, {account.normal}-normal",
        "GL code": account.gl_code,
        "Status": account.status,
        "Owner": account.owner != account.name and account.owner,
        "Shard": not account.shared and account.shard,
        "Rules": rules_of(remote, account),
        "Metadata": output.document(account.metadata),
    }
    output.show_fields(remote, account, fields)


def _show_closure(remote: Remote, found: AccountClosure) -> None:
    fields = {
        "Account": found.account,
        "State": found.state,
        "Reason": found.reason,
        "Interest": remote.money(found.interest, found.currency),
        "Withheld": found.withheld and remote.money(found.withheld, found.currency),
        "Moved": f"{remote.money(found.moved, found.currency)} {found.currency} to {found.payee}",
        "Entries": ", ".join(found.entry_ids),
    }
    output.show_fields(remote, found, fields)


def rules_of(remote: Remote, terms: Terms) -> str:
    """Describe an account's rules in one line."""
    rules = [name for name in ("quarantined", "shared", "clearing", "fx") if getattr(terms, name)]
    if terms.clears_within:
        rules.append(f"clears within {timedelta(seconds=terms.clears_within)}")
    if terms.overdraft_limit:
        rules.append(f"overdraft up to {remote.money(terms.overdraft_limit, terms.currency)}")
    elif terms.no_overdraft:
        rules.append("no overdraft")
    if terms.ceiling is not None:
        rules.append(f"ceiling {remote.money(terms.ceiling, terms.currency)}")
    return "; ".join(rules + [_limit(remote, limit, terms.currency) for limit in terms.limits])


def _limit(remote: Remote, limit: Limit, currency: str) -> str:
    count = "" if limit.max_count is None else f"{limit.max_count} times"
    bounds = " and ".join(filter(None, [remote.money(limit.max_amount, currency), count]))
    kind = f"{limit.kind} " if limit.kind else ""
    return f"{kind}{limit.direction}s up to {bounds} a {limit.per}"
