"""bahi bank, end-of-day, interest and statements"""

import sys
from datetime import date, datetime, timedelta
from pathlib import Path

from cyclopts import App

from bahi.cli import arguments, output
from bahi.cli.commands.ledger.reports import show_statement
from bahi.cli.commands.payments.payments import Key, show_history
from bahi.cli.progress import progress
from bahi.cli.remote import LOCAL, Remote
from bahi.client.bank import EndOfDay

bank = App(name="bank", help="The bank's products and rails.")
end_of_day = App(name="end-of-day", help="Interest, fees, schedules, statements and checks.")


@bank.command
def apply(file: Path, /, *, key: Key = None, remote: Remote = LOCAL) -> None:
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
def show_bank(*, remote: Remote = LOCAL) -> None:
    """Print the settings that are in force, as JSON."""
    output.print_json(remote.client.bank_settings())


@bank.command
def rails(*, remote: Remote = LOCAL) -> None:
    """Show each rail's transfers in flight, beside its suspense account's balance."""
    output.show_list(
        remote,
        remote.client.rails(),
        {
            "Rail": lambda it: it.name,
            "Currency": lambda it: it.currency,
            "Transfers": lambda it: f"{it.transfers_in_flight:,}",
            "In flight": lambda it: remote.money(it.in_flight, it.currency),
            "Suspense": lambda it: remote.money(it.suspense, it.currency),
            "Unapplied": lambda it: remote.money(it.unapplied, it.currency),
            "Oldest": lambda it: remote.time(it.oldest_at),
        },
    )


@end_of_day.command
def run(through: date | None = None, /, *, remote: Remote = LOCAL) -> None:
    """End every day up to yesterday, or up to another. Exits with 1 if its checks find a fault."""
    through = through or datetime.now(remote.zone).date() - timedelta(days=1)
    remote.client.end_days(through)
    with progress("Ending days", "to go") as report:
        night = remote.client.wait_for_end_of_day(
            through, lambda it: report((through - it.day).days + 1)
        )
    _show(remote, night)
    if night.stuck_at:
        show_history(remote, night.history)
    if night.findings or night.stuck_at:
        sys.exit(1)


@end_of_day.command
def show(day: date, /, *, remote: Remote = LOCAL) -> None:
    """Show how far the end of a day has come, and what it did."""
    _show(remote, night := remote.client.end_of_day(day))
    show_history(remote, night.history)


@end_of_day.command(name="list")
def list_days(*, limit: int = 31, remote: Remote = LOCAL) -> None:
    """List the days, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.ends_of_day(), limit),
        {
            "Day": lambda it: it.day,
            "State": _state,
            "Ended": lambda it: remote.time(it.finished_at),
        },
    )


def interest(account: str, /, *, remote: Remote = LOCAL) -> None:
    """Show the interest that an account has accrued and been paid, before tax."""
    it = remote.client.interest(account)
    fields = {
        "Through": f"{it.through}, as {it.product}" if it.through else "no day has counted it yet",
        "Accrued": remote.money(it.accrued, it.currency),
        "Paid": remote.money(it.paid, it.currency),
        "Unpaid": remote.money(it.unpaid, it.currency),
        "Carried": it.carried != "0" and f"{it.carried} of a minor unit",
    }
    output.show_fields(remote, it, fields)


def statements(
    account: str,
    through: date | None = None,
    /,
    *,
    csv: bool = False,
    limit: int = 1000,
    remote: Remote = LOCAL,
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
                "From": lambda it: it.first_day,
                "Through": lambda it: it.through,
                "Opening": lambda it: remote.money(it.opening, currency),
                "Closing": lambda it: remote.money(it.closing, currency),
            },
        )


def _state(night: EndOfDay) -> str:
    if night.step != "done":
        return f"at the step {night.step}" + (
            ", and waits for an operator" if night.stuck_at else ""
        )
    return "ended, with faults" if night.findings else "ended, and sound"


def _show(remote: Remote, night: EndOfDay) -> None:
    made, refused = night.schedules_made, night.schedules_refused
    fields = {
        "Day": night.day,
        "State": _state(night),
        "Schedules": made + refused and f"{made:,} made, {refused:,} refused",
        **{f"Fault {n}": it for n, it in enumerate(night.findings, 1)},
    }
    output.show_fields(remote, night, fields)
    if night.products and not remote.json:
        print()
        columns = ["Product", "Accounts", "Accrued", "Paid", "Fees", "Refused", "Statements"]
        rows = [
            [
                name,
                f"{it.accounts:,}",
                remote.money(it.interest_accrued, it.currency),
                remote.money(it.interest_paid, it.currency),
                remote.money(it.fees, it.currency),
                f"{it.accounts_unpaid + it.fees_refused:,}",
                f"{it.statements:,}",
            ]
            for name, it in night.products.items()
        ]
        output.print_table(columns, rows)
