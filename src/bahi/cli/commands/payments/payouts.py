"""bahi payouts"""

from pathlib import Path

from cyclopts import App
from msgspec import Struct

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.ledger.reports import show_statement
from bahi.cli.commands.payments.payments import Key, show_history
from bahi.cli.progress import progress
from bahi.cli.remote import LOCAL, Remote
from bahi.cli.table_options import naming
from bahi.client.payouts import Payout, PayoutRun, PreviewedPayout, SentPayout
from bahi.files.options import Columns, Reading
from bahi.files.table import Table

payouts = App(name="payouts", help="Pay sellers what is available to them.")

_BANK_FILE = Columns(needed=["account", "amount"], optional=["payout"], amounts=["amount"])


class _Difference(Struct, frozen=True):
    account: str
    sent: int | None
    would_pay: int | None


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
    remote: Remote = LOCAL,
) -> None:
    """Pay each liability under a prefix its available balance, into clearing.

    Parameters
    ----------
    minimum
        A smaller balance waits for a later run.
    clearing
        It holds the money until the bank confirms. The sandbox has its own three accounts.
    suspense
        For a returned payout that its seller's account will not take.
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
        sent=_read_sent(remote, sent, currency) if sent else (),
        idempotency_key=key,
    )
    with progress("Paying", "sellers") as report:
        ended = remote.client.wait_for_payout_run(started.id, lambda it: report(it.paid))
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
    limit: int = 100,
    remote: Remote = LOCAL,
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
        _compare(remote, list(found), _read_sent(remote, sent, currency), currency, limit)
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
    run_id: str, /, *, total: str | None = None, key: Key = None, remote: Remote = LOCAL
) -> None:
    """The bank has paid a run. With --total, only if that is what the run comes to."""
    amount = remote.amount(total, remote.client.payout_run(run_id).currency) if total else None
    _show_run(remote, remote.client.confirm_payout_run(run_id, amount, idempotency_key=key))


@payouts.command(name="return")
def take_back(payout_id: str, /, *, reason: str, key: Key = None, remote: Remote = LOCAL) -> None:
    """The bank could not pay a payout, or has sent it back. It goes back to its seller."""
    _show_payout(remote, remote.client.return_payout(payout_id, reason, idempotency_key=key))


@payouts.command
def runs(*, state: str | None = None, limit: int = 100, remote: Remote = LOCAL) -> None:
    """List the runs, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.payout_runs(state), limit),
        {
            "Run": lambda it: it.id,
            "Started": lambda it: remote.time(it.created_at),
            "Prefix": lambda it: it.prefix,
            "Sellers": lambda it: f"{it.paid:,}",
            "Currency": lambda it: it.currency,
            "Amount": lambda it: remote.money(it.total, it.currency),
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
    limit: int = 100,
    csv: bool = False,
    remote: Remote = LOCAL,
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
            "Payout": lambda it: it.id,
            "Account": lambda it: it.account,
            "Amount": lambda it: remote.money(it.amount, it.currency),
            "State": lambda it: ": ".join(filter(None, [it.state, it.reason])),
        },
    )


@payouts.command
def show(id: str, /, *, remote: Remote = LOCAL) -> None:
    """Show a run with its history, or a payout."""
    if id.startswith("run_"):
        _show_run(remote, remote.client.payout_run(id), with_history=True)
    else:
        _show_payout(remote, remote.client.payout(id))


@payouts.command
def entries(payout_id: str, /, *, limit: int = 1000, remote: Remote = LOCAL) -> None:
    """Show the entries that a payout paid."""
    show_statement(remote, remote.client.paid_entries(payout_id), limit, newest_first=False)


def _read_sent(remote: Remote, path: Path, code: str) -> list[SentPayout]:
    if not (currency := remote.currencies.get(code)):
        raise UsageError(f"there is no currency {code}; see `bahi currencies list`")
    with naming(path):
        sent = [
            SentPayout(
                row.text("account").removeprefix("'"),  # Which keeps a spreadsheet from a formula.
                row.amount("amount", currency),
                row.text("payout") if "payout" in row else None,
            )
            for row in Table(path, _BANK_FILE, Reading(decimal="point"), remote.zone).rows()
        ]
    if not sent:
        raise UsageError(f"{path} has no payouts")
    if len({payout.account for payout in sent}) < len(sent):
        raise UsageError(f"{path} pays an account more than once, so it is not one run's file")
    return sent


def _compare(
    remote: Remote, due: list[PreviewedPayout], sent: list[SentPayout], currency: str, limit: int
) -> None:
    ids = {payout.account: payout.id for payout in due}
    for payout in sent:
        if payout.id and payout.id != ids.get(payout.account, payout.id):
            raise UsageError(f"{payout.id} is of another run: use that run's --key")
    ours = {payout.account: payout.amount for payout in due}
    theirs = {payout.account: payout.amount for payout in sent}
    differences = [
        _Difference(account, theirs.get(account), ours.get(account))
        for account in sorted(ours | theirs)
        if ours.get(account) != theirs.get(account)
    ]
    if not differences and not remote.json:
        print("The run would pay just what the bank was sent.")
        return
    output.show_list(
        remote,
        output.first(differences, limit),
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


def _show_run(remote: Remote, it: PayoutRun, *, with_history: bool = False) -> None:
    fields = {
        "Run": it.id,
        "State": _state(it),
        "Amount": f"{remote.money(it.total, it.currency)} {it.currency}",
        "Sellers": f"{it.paid:,} under {it.prefix}",
        "Skipped": it.skipped,
        "Through": f"{it.clearing}, from {it.bank}",
        "Cleared by": it.entry_id,
    }
    output.show_fields(remote, it, fields)
    if with_history:
        show_history(remote, it.history)


def _show_payout(remote: Remote, it: Payout) -> None:
    fields = {
        "Payout": f"{it.id}, of {it.run_id}",
        "State": ": ".join(filter(None, [it.state, it.reason])),
        "Amount": f"{remote.money(it.amount, it.currency)} {it.currency} for {it.account}",
        "Entry": it.entry_id,
        "Returned by": it.return_entry_id,
    }
    output.show_fields(remote, it, fields)
