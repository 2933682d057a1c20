"""The `bahi periods` commands that go through a server."""

import sys
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.options import CloseId, MaxRows
from bahi.cli.progress import server_progress
from bahi.cli.remote import REMOTE, Remote
from bahi.client.periods import Periods, SignedClose

periods = App(name="periods", help="Close the books through a day, or reopen them.")


@periods.command
def show(id: CloseId = "", /, *, remote: Remote = REMOTE) -> None:
    """Show how far the books are closed, or one signed close."""
    if id:
        _show_close(remote, remote.client.signed_close(id))
    else:
        _show(remote, remote.client.periods())


@periods.command
def begin_closing(through: str, /, *, remote: Remote = REMOTE) -> None:
    """Let only an operator's entries that give a reason be effective by this day."""
    _show(remote, remote.client.begin_closing(through))


@periods.command
def checklist(through: str, /, *, remote: Remote = REMOTE) -> None:
    """Run the checks of a close, and close nothing. Exits with 1 if it would be refused."""
    with server_progress() as report:
        found = remote.client.checklist(through, report=report)
    if remote.json:
        output.print_json(found)
    else:
        for finding in found.findings:
            print(output.printable(f"{finding.level}: {finding.check}: {finding.detail}"))
        print(f"The books {'can' if found.ready else 'cannot'} close through {through}.")
    if not found.ready:
        sys.exit(1)


@periods.command
def close(through: str, /, *, remote: Remote = REMOTE) -> None:
    """Check the books, refuse every entry that is effective by this day, and sign the balances."""
    with server_progress() as report:
        closed = remote.client.close_period(through, report=report)
    if remote.json:
        output.print_json(closed)
    else:
        _show_close(remote, closed.close)


@periods.command
def reopen(
    start: Annotated[str, Parameter(name="FROM")], /, *, reason: str, remote: Remote = REMOTE
) -> None:
    """Open the books again from this day on."""
    _show(remote, remote.client.reopen_period(start, reason))


@periods.command(name="list")
def list_closes(*, limit: MaxRows = 100, remote: Remote = REMOTE) -> None:
    """List the signed closes, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.closes(), limit),
        {
            "Close": lambda close: close.id,
            "Through": lambda close: close.through,
            "Closed": lambda close: remote.time(close.closed_at),
            "By": lambda close: close.closed_by,
            "Status": lambda close: "reopened" if close.reopened else "stands",
        },
    )


@periods.command
def balances(id: CloseId, /, *, remote: Remote = REMOTE) -> None:
    """Print a close's signed balances as CSV."""
    for chunk in remote.client.closing_balances_csv(id):
        sys.stdout.buffer.write(chunk.encode())


def _show(remote: Remote, shown: Periods) -> None:
    fields = {
        "Closed through": shown.closed_through or "nothing is closed",
        "Closing through": shown.closing_through != shown.closed_through and shown.closing_through,
    }
    output.show_fields(remote, shown, fields)


def _show_close(remote: Remote, signed: SignedClose) -> None:
    manifest = signed.document
    fields = {
        "Close": manifest.id,
        "Closed through": manifest.through,
        "Closed": f"{remote.time(manifest.closed_at)} by {manifest.closed_by}",
        "Digest": signed.digest,
        "Signed by": signed.key,
    }
    output.show_fields(remote, signed, fields)
    if remote.json:
        return
    print()
    output.show_list(
        remote,
        manifest.totals,
        {
            "Currency": lambda total: total.currency,
            "Accounts": lambda total: total.accounts,
            "Debits": lambda total: remote.money(total.debits, total.currency),
            "Credits": lambda total: remote.money(total.credits, total.currency),
        },
    )
    for warning in manifest.warnings:
        print(output.printable(f"warning: {warning}"))
