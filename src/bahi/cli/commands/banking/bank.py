"""The commands `bahi bank`, `end-of-day`, `interest` and `statements`."""

import sys
from datetime import date, datetime, timedelta
from pathlib import Path

from cyclopts import App

from bahi.cli import arguments, output
from bahi.cli.commands.ledger.reports import show_statement
from bahi.cli.options import Csv, Key, MaxRows
from bahi.cli.progress import progress_in_steps
from bahi.cli.remote import REMOTE, Remote
from bahi.client.bank import EndOfDay

bank = App(name="bank", help="Set up the bank's products and rails.")
end_of_day = App(name="end-of-day", help="Run each day's interest, fees and statements.")


@bank.command
def apply(file: Path, /, *, key: Key = None, remote: Remote = REMOTE) -> None:
    """Set up the bank from a TOML file, or replace its settings."""
    settings = remote.client.set_bank(arguments.toml_table(file), idempotency_key=key)
    fields = {
        "Since": settings["since"],
        "Days end": "by themselves" if settings["automatic"] else "with `bahi end-of-day run`",
        "Products": ", ".join(settings["products"]),
        "Rails": ", ".join(settings["rails"]),
    }
    output.show_fields(remote, settings, fields)


@bank.command(name="show")
def show_bank(*, remote: Remote = REMOTE) -> None:
    """Print the settings that are in force, as JSON."""
    output.print_json(remote.client.bank_settings())


@bank.command
def rails(*, remote: Remote = REMOTE) -> None:
    """Show each rail's transfers in flight, beside its suspense account's balance."""
    output.show_list(
        remote,
        remote.client.rails(),
        {
            "Rail": lambda rail: rail.name,
            "Currency": lambda rail: rail.currency,
            "Transfers": lambda rail: output.count(rail.transfers_in_flight),
            "In flight": lambda rail: remote.money(rail.in_flight, rail.currency),
            "Suspense": lambda rail: remote.money(rail.suspense, rail.currency),
            "Unapplied": lambda rail: remote.money(rail.unapplied, rail.currency),
            "Oldest": lambda rail: remote.time(rail.oldest_at),
        },
    )


@end_of_day.command
def run(through: date | None = None, /, *, remote: Remote = REMOTE) -> None:
    """End every day up to yesterday, or up to another. Exits with 1 if its checks find a fault."""
    through = through or datetime.now(remote.zone).date() - timedelta(days=1)
    remote.client.end_days(through)
    with progress_in_steps() as report:
        day_end = remote.client.wait_for_end_of_day(
            through,
            lambda current: report(f"{current.day}: {current.step}", current.done or 0, None),
        )
    _show(remote, day_end)
    if day_end.stuck_at:
        output.show_history(remote, day_end.history)
    if day_end.findings or day_end.stuck_at:
        sys.exit(1)


@end_of_day.command
def show(day: date, /, *, remote: Remote = REMOTE) -> None:
    """Show how far the end of a day has come, and what it did."""
    _show(remote, day_end := remote.client.end_of_day(day))
    output.show_history(remote, day_end.history)


@end_of_day.command(name="list")
def list_days(*, limit: MaxRows = 31, remote: Remote = REMOTE) -> None:
    """List the days, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.ends_of_day(), limit),
        {
            "Day": lambda day_end: day_end.day,
            "State": _state,
            "Ended": lambda day_end: remote.time(day_end.finished_at),
        },
    )


def interest(account: str, /, *, remote: Remote = REMOTE) -> None:
    """Show the interest that an account has accrued and been paid, before tax."""
    accrual = remote.client.interest(account)
    counted = f"{accrual.through}, as {accrual.product}"
    fields = {
        "Through": counted if accrual.through else "no day has counted it yet",
        "Accrued": remote.money(accrual.accrued, accrual.currency),
        "Paid": remote.money(accrual.paid, accrual.currency),
        "Unpaid": remote.money(accrual.unpaid, accrual.currency),
        "Carried": accrual.carried != "0" and f"{accrual.carried} of a minor unit",
    }
    output.show_fields(remote, accrual, fields)


def statements(
    account: str,
    through: date | None = None,
    /,
    *,
    csv: Csv = False,
    limit: MaxRows = 1000,
    remote: Remote = REMOTE,
) -> None:
    """List the statements that were issued for an account, or show the one that ends on a day."""
    if through and csv:
        output.print_document(remote.client.issued_statement_csv(account, through))
    elif through:
        found = remote.client.issued_statement(account, through)
        show_statement(remote, found, limit, newest_first=False)
    elif csv:
        raise arguments.UsageError("--csv needs the last day of one statement")
    else:
        currency = remote.client.account(account).currency
        output.show_list(
            remote,
            output.first(remote.client.issued_statements(account), limit),
            {
                "From": lambda issued: issued.first_day,
                "Through": lambda issued: issued.through,
                "Opening": lambda issued: remote.money(issued.opening, currency),
                "Closing": lambda issued: remote.money(issued.closing, currency),
            },
        )


def _state(day_end: EndOfDay) -> str:
    if day_end.step != "done":
        return f"at the step {day_end.step}" + (
            ", and waits for an operator" if day_end.stuck_at else ""
        )
    return "ended, with faults" if day_end.findings else "ended, and sound"


def _show(remote: Remote, day_end: EndOfDay) -> None:
    made, refused = day_end.schedules_made, day_end.schedules_refused
    fields = {
        "Day": day_end.day,
        "State": _state(day_end),
        "Schedules": made + refused and f"{made:,} made, {refused:,} refused",
        **{f"Fault {number}": fault for number, fault in enumerate(day_end.findings, 1)},
    }
    output.show_fields(remote, day_end, fields)
    if day_end.products and not remote.json:
        print()
        columns = ["Product", "Accounts", "Accrued", "Paid", "Fees", "Refused", "Statements"]
        rows = [
            [
                name,
                output.count(totals.accounts),
                remote.money(totals.interest_accrued, totals.currency),
                remote.money(totals.interest_paid, totals.currency),
                remote.money(totals.fees, totals.currency),
                output.count(totals.accounts_unpaid + totals.fees_refused),
                output.count(totals.statements),
            ]
            for name, totals in day_end.products.items()
        ]
        output.print_table(columns, rows)
