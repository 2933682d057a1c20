"""The `bahi recon sources` commands."""

from datetime import date
from typing import Any, Literal

import msgspec
from cyclopts import App

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.reconciliation.inspection import STATEMENT_READING, StatementOptions
from bahi.cli.remote import REMOTE, Remote
from bahi.client.errors import NotFound
from bahi.client.reconciliation import Source
from bahi.features.reconciliation.formats.statements import StatementReading

sources = App(name="sources", help="Set up the bank accounts and providers to reconcile.")

_UNSETTABLE = ("outside-account", "variance", "owner", "bank", "template", "reading")


@sources.command(name="set")
def set_source(
    name: str,
    /,
    *,
    kind: Literal["bank", "provider"] | None = None,
    account: str | None = None,
    outside_account: str | None = None,
    since: date | None = None,
    schedule: Literal["every_day", "weekdays", "irregular"] | None = None,
    due_days: int | None = None,
    window_days: int | None = None,
    match_on_amount: Literal["yes", "no"] | None = None,
    variance: str | None = None,
    owner: str | None = None,
    case_hours: int | None = None,
    bank: str | None = None,
    fees: Literal["at_settlement", "at_capture"] | None = None,
    template: str | None = None,
    settlement_kind: list[str] | None = None,
    unset: list[str] | None = None,
    reading: StatementOptions = STATEMENT_READING,
    remote: Remote = REMOTE,
) -> None:
    """Add a source, with --kind and --account, or change some of its settings.

    Parameters
    ----------
    account
        Its account in the ledger: a provider's clearing account, or the cash account.
    outside_account
        The account as its files name it, such as an IBAN.
    since
        The first day to reconcile. Default: from the beginning.
    schedule
        The days that must have a statement. Default: weekdays.
    due_days
        How many days an item's counterpart usually takes to appear. Default: 3.
    window_days
        How far apart the days of a match by reference may be. Default: 30.
    match_on_amount
        Match items that share no reference by amount, if there is no doubt. Default: at a bank.
    variance
        `ACCOUNT=AMOUNT`: a difference up to that amount is posted to that account.
    owner
        The owner of new cases.
    case_hours
        The hours after which a new case is overdue. Default: 48.
    bank
        The source into which a provider pays.
    fees
        When the ledger books a provider's fees. Default: at_settlement.
    template
        The template through which a provider's payouts are booked.
    settlement_kind
        The kind of your own entries that book a provider's payouts.
    unset
        A setting to remove: any of outside-account, variance, owner, bank, template and reading.
    """
    given: dict[str, Any] = {
        "kind": kind,
        "account": account,
        "outside_account": outside_account,
        "since": since,
        "schedule": schedule,
        "due_days": due_days,
        "window_days": window_days,
        "match_on_amount": match_on_amount and match_on_amount == "yes",
        "owner": owner,
        "case_hours": case_hours,
        "bank": bank,
        "fees": fees,
        "template": template,
        "settlement_kinds": settlement_kind,
    }
    settings = _settings_of(remote, name)
    for setting in unset or ():
        if setting not in _UNSETTABLE:
            raise UsageError(f"--unset takes {', '.join(_UNSETTABLE)}")
        settings.pop(setting.replace("-", "_"), None)
    settings |= {setting: value for setting, value in given.items() if value is not None}
    if not {"kind", "account"} <= settings.keys():
        raise UsageError("a new source needs --kind and --account")
    settings["reading"] = settings.get("reading", {}) | reading.told()
    if variance:
        other, amount = arguments.pair(variance, "ACCOUNT=AMOUNT")
        up_to = remote.amount(amount, remote.currency_of(settings["account"]))
        settings["variance"] = {"account": other, "up_to": up_to}
    _show(remote, remote.client.set_source(name, **settings))


@sources.command(name="list")
def list_sources(*, remote: Remote = REMOTE) -> None:
    """List the sources."""
    output.show_list(
        remote,
        remote.client.sources(),
        {
            "Source": lambda source: source.name,
            "Kind": lambda source: source.kind,
            "Account": lambda source: source.account,
            "Currency": lambda source: source.currency,
            "Outside account": lambda source: source.outside_account,
            "Pays into": lambda source: source.bank,
        },
    )


@sources.command
def show(name: str, /, *, remote: Remote = REMOTE) -> None:
    """Show a source's settings."""
    _show(remote, remote.client.source(name))


@sources.command
def remove(name: str, /, *, remote: Remote = REMOTE) -> None:
    """Stop reconciling an account, and forget its lines and cases. No entry changes."""
    _show(remote, remote.client.remove_source(name))


def _settings_of(remote: Remote, name: str) -> dict[str, Any]:
    try:
        settings: dict[str, Any] = msgspec.to_builtins(remote.client.source(name))
    except NotFound:
        return {}
    del settings["name"], settings["currency"]
    return settings


def _show(remote: Remote, source: Source) -> None:
    variance = source.variance
    reading = StatementReading(**source.reading).told()
    fields = {
        "Source": f"{source.name}, a {source.kind}",
        "Account": f"{source.account} in {source.currency}",
        "Outside account": source.outside_account,
        "Since": source.since,
        "Statements": source.schedule.replace("_", " "),
        "Counterparts": f"are due in {source.due_days} days, and match within {source.window_days}",
        "Match on amount": {True: "yes", False: "no", None: None}[source.match_on_amount],
        "Variance": variance
        and f"up to {remote.money(variance.up_to, source.currency)} to {variance.account}",
        "Cases": f"are due in {source.case_hours} hours"
        + (f", from {source.owner}" if source.owner else ""),
        "Reading": output.document(reading),
        "Pays into": source.bank,
        "Fees": source.kind == "provider" and f"are booked {source.fees.replace('_', ' ')}",
        "Template": source.template,
        "Settlement kinds": ", ".join(source.settlement_kinds),
    }
    output.show_fields(remote, source, fields)
