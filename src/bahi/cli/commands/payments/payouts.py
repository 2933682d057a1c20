"""The `bahi payouts` commands."""

from collections.abc import Iterable
from pathlib import Path

from cyclopts import App

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.ledger.reports import show_statement
from bahi.cli.commands.payments import bank_files
from bahi.cli.commands.payments.bank_files import Difference
from bahi.cli.options import Key, MaxRows
from bahi.cli.progress import progress
from bahi.cli.remote import REMOTE, Remote
from bahi.client.payouts import Payout, PayoutRun

payouts = App(name="payouts", help="Pay sellers what is available to them.")


@payouts.command
def run(
    prefix: str,
    currency: str,
    /,
    *,
    minimum: str | None = None,
    clearing: str | None = None,
    bank: str | None = None,
    suspense: str | None = None,
    sent: Path | None = None,
    key: Key = None,
    remote: Remote = REMOTE,
) -> None:
    """Pay each liability under a prefix its available balance, into clearing.

    Parameters
    ----------
    minimum
        A smaller balance waits for a later run.
    clearing
        The account that holds the money until the bank confirms. The sandbox has its own.
    suspense
        The account for a returned payout that its seller's account will not take.
    sent
        After a restore: the CSV that the bank was sent. The run books just that, by force.
    """
    if sent and not key:
        raise UsageError("--sent needs the --key that the run had before the restore")
    started = remote.client.start_payout_run(
        prefix,
        currency,
        minimum=remote.amount(minimum, currency) if minimum else 1,
        clearing=clearing,
        bank=bank,
        suspense=suspense,
        sent=bank_files.read_sent(remote, sent, currency) if sent else (),
        idempotency_key=key,
    )
    with progress("Paying", "accounts") as report:
        ended = remote.client.wait_for_payout_run(started.id, lambda run: report(run.examined))
    _show_run(remote, ended, with_history=bool(ended.stuck_at))


@payouts.command
def preview(
    prefix: str,
    currency: str,
    /,
    *,
    key: str,
    minimum: str | None = None,
    clearing: str | None = None,
    bank: str | None = None,
    suspense: str | None = None,
    sent: Path | None = None,
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
) -> None:
    """Show what a run would pay at present, with its ids. It stores nothing.

    Parameters
    ----------
    key
        The idempotency key that the run would have, which gives its ids.
    sent
        The CSV that the bank was sent. Show only what differs from it, and exit with 1 if any does.
    """
    found = remote.client.preview_payout_run(
        prefix,
        currency,
        idempotency_key=key,
        minimum=remote.amount(minimum, currency) if minimum else 1,
        clearing=clearing,
        bank=bank,
        suspense=suspense,
    )
    if sent:
        differences = bank_files.differences(found, bank_files.read_sent(remote, sent, currency))
        _compare(remote, differences, currency, limit)
        return
    output.show_list(
        remote,
        output.first(found, limit),
        {
            "Run": lambda payout: payout.run_id,
            "Payout": lambda payout: payout.id,
            "Account": lambda payout: payout.account,
            "Amount": lambda payout: remote.money(payout.amount, currency),
        },
    )


@payouts.command
def confirm(
    run_id: str, /, *, total: str | None = None, key: Key = None, remote: Remote = REMOTE
) -> None:
    """Record that the bank has paid a run. With --total, only if the run comes to that amount."""
    amount = remote.amount(total, remote.client.payout_run(run_id).currency) if total else None
    _show_run(remote, remote.client.confirm_payout_run(run_id, amount, idempotency_key=key))


@payouts.command(name="return")
def take_back(payout_id: str, /, *, reason: str, key: Key = None, remote: Remote = REMOTE) -> None:
    """Record that the bank could not pay a payout, and give the money back to its seller."""
    _show_payout(remote, remote.client.return_payout(payout_id, reason, idempotency_key=key))


@payouts.command
def runs(*, state: str | None = None, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """List the runs, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.payout_runs(state), limit),
        {
            "Run": lambda run: run.id,
            "Started": lambda run: remote.time(run.created_at),
            "Prefix": lambda run: run.prefix,
            "Sellers": lambda run: output.count(run.paid),
            "Currency": lambda run: run.currency,
            "Amount": lambda run: remote.money(run.total, run.currency),
            "State": _state,
        },
    )


@payouts.command(name="list")
def list_payouts(
    run_id: str,
    /,
    *,
    state: str | None = None,
    account: str | None = None,
    limit: MaxRows = 100,
    csv: bool = False,
    remote: Remote = REMOTE,
) -> None:
    """List a run's payouts.

    Parameters
    ----------
    csv
        Print as CSV all that the bank is to pay, or all of another --state.
    """
    if csv:
        output.print_document(remote.client.payouts_csv(run_id, state=state, account=account))
        return
    output.show_list(
        remote,
        output.first(remote.client.payouts(run_id, state=state, account=account), limit),
        {
            "Payout": lambda payout: payout.id,
            "Account": lambda payout: payout.account,
            "Amount": lambda payout: remote.money(payout.amount, payout.currency),
            "State": lambda payout: ": ".join(filter(None, [payout.state, payout.reason])),
        },
    )


@payouts.command
def show(id: str, /, *, remote: Remote = REMOTE) -> None:
    """Show a run with its history, or a payout."""
    if id.startswith("run_"):
        _show_run(remote, remote.client.payout_run(id), with_history=True)
    else:
        _show_payout(remote, remote.client.payout(id))


@payouts.command
def entries(payout_id: str, /, *, limit: MaxRows = 1000, remote: Remote = REMOTE) -> None:
    """Show the entries that a payout paid."""
    show_statement(remote, remote.client.paid_entries(payout_id), limit, newest_first=False)


def _compare(remote: Remote, found: Iterable[Difference], currency: str, limit: int) -> None:
    differences = output.first(found, limit)
    if not differences and not remote.json:
        print("The run would pay just what the bank was sent.")
        return
    output.show_list(
        remote,
        differences,
        {
            "Account": lambda difference: difference.account,
            "Sent": lambda difference: remote.money(difference.sent, currency),
            "Would pay": lambda difference: remote.money(difference.would_pay, currency),
        },
    )
    if differences:
        raise UsageError("the run would not pay what the bank was sent: start it with --sent")


def _state(run: PayoutRun) -> str:
    return run.state + (", and waits for an operator" if run.stuck_at else "")


def _show_run(remote: Remote, run: PayoutRun, *, with_history: bool = False) -> None:
    fields = {
        "Run": run.id,
        "State": _state(run),
        "Amount": f"{remote.money(run.total, run.currency)} {run.currency}",
        "Sellers": f"{run.paid:,} under {run.prefix}",
        "Skipped": run.skipped,
        "Through": f"{run.clearing}, from {run.bank}",
        "Cleared by": run.entry_id,
    }
    output.show_fields(remote, run, fields)
    if with_history:
        output.show_history(remote, run.history)


def _show_payout(remote: Remote, payout: Payout) -> None:
    fields = {
        "Payout": f"{payout.id}, of {payout.run_id}",
        "State": ": ".join(filter(None, [payout.state, payout.reason])),
        "Amount": f"{remote.amounts({payout.currency: payout.amount})} for {payout.account}",
        "Entry": payout.entry_id,
        "Returned by": payout.return_entry_id,
    }
    output.show_fields(remote, payout, fields)
