"""bahi recon sources"""

from datetime import date
from typing import Any, Literal

import msgspec
from cyclopts import App

from bahi.cli import arguments, output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.reconciliation.inspection import AS_SENT, StatementOptions
from bahi.cli.remote import LOCAL, Remote
from bahi.client.errors import NotFound
from bahi.client.reconciliation import Source
from bahi.features.reconciliation.formats.statements import StatementReading

sources = App(name="sources", help="The bank accounts and providers that are reconciled.")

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
    reading: StatementOptions = AS_SENT,
    remote: Remote = LOCAL,
) -> None:
    """Add a source, with --kind and --account, or change some of its settings.

    Parameters
    ----------
    account
        The ledger's: a provider's clearing account, or the cash account.
    outside_account
        As its files name it, such as an IBAN.
    since
        The first day to reconcile. Default: from the beginning.
    schedule
        The days that must have a statement. Default: weekdays.
    due_days
        How long a counterpart usually takes. Default: 3.
    window_days
        How far apart the days of a match by reference may be. Default: 30.
    match_on_amount
        Where no reference ties them, and there is no doubt. Default: only at a bank.
    variance
        `ACCOUNT=AMOUNT`: a difference up to that amount is posted to that account.
    owner
        Of new cases.
    case_hours
        Until a new case is overdue. Default: 48.
    bank
        The source into which a provider pays.
    fees
        When the ledger books a provider's fees. Default: at_settlement.
    template
        Book a provider's payouts through it.
    settlement_kind
        Of your own entries that book a provider's payouts.
    unset
        Any of outside-account, variance, owner, bank, template and reading.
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
def list_sources(*, remote: Remote = LOCAL) -> None:
    """List the sources."""
    output.show_list(
        remote,
        remote.client.sources(),
        {
            "Source": lambda it: it.name,
            "Kind": lambda it: it.kind,
            "Account": lambda it: it.account,
            "Currency": lambda it: it.currency,
            "Outside account": lambda it: it.outside_account,
            "Pays into": lambda it: it.bank,
        },
    )


@sources.command
def show(name: str, /, *, remote: Remote = LOCAL) -> None:
    """Show a source's settings."""
    _show(remote, remote.client.source(name))


@sources.command
def remove(name: str, /, *, remote: Remote = LOCAL) -> None:
    """Stop reconciling an account, and forget its lines and cases. No entry changes."""
    _show(remote, remote.client.remove_source(name))


def _settings_of(remote: Remote, name: str) -> dict[str, Any]:
    try:
        settings: dict[str, Any] = msgspec.to_builtins(remote.client.source(name))
    except NotFound:
        return {}
    del settings["name"], settings["currency"]
    return settings


def _show(remote: Remote, it: Source) -> None:
    variance = it.variance
    reading = StatementReading(**it.reading).told()
    fields = {
        "Source": f"{it.name}, a {it.kind}",
        "Account": f"{it.account} in {it.currency}",
        "Outside account": it.outside_account,
        "Since": it.since,
        "Statements": it.schedule.replace("_", " "),
        "Counterparts": f"are due in {it.due_days} days, and match within {it.window_days}",
        "Match on amount": {True: "yes", False: "no", None: None}[it.match_on_amount],
        "Variance": variance
        and f"up to {remote.money(variance.up_to, it.currency)} to {variance.account}",
        "Cases": f"are due in {it.case_hours} hours" + (f", from {it.owner}" if it.owner else ""),
        "Reading": output.document(reading),
        "Pays into": it.bank,
        "Fees": it.kind == "provider" and f"are booked {it.fees.replace('_', ' ')}",
        "Template": it.template,
        "Settlement kinds": ", ".join(it.settlement_kinds),
    }
    output.show_fields(remote, it, fields)
