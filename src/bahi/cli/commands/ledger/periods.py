"""bahi periods"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter
from rich.console import Console

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.local.options import HERE, Local
from bahi.cli.progress import progress
from bahi.cli.remote import LOCAL, Remote
from bahi.client.periods import Periods, SignedClose

if TYPE_CHECKING:
    from bahi.features.audit.auditor import Auditor
    from bahi.features.audit.findings import Finding

periods = App(name="periods", help="Close the books through a day, or reopen them.")

Which = Annotated[str, Parameter(name="CLOSE", help="Its id, or its day for the newest.")]


@periods.command
def show(id: Which = "", /, *, remote: Remote = LOCAL) -> None:
    """Show how far the books are closed, or one signed close."""
    if id:
        _show_close(remote, remote.client.signed_close(id))
    else:
        _show(remote, remote.client.periods())


@periods.command
def begin_closing(through: str, /, *, remote: Remote = LOCAL) -> None:
    """Let only an operator's entries that give a reason be effective by this day."""
    _show(remote, remote.client.begin_closing(through))


@periods.command
def checklist(through: str, /, *, remote: Remote = LOCAL) -> None:
    """Run the checks of a close, and close nothing. Exits with 1 if it would be refused."""
    with Console(stderr=True).status("Checking"):
        found = remote.client.checklist(through)
    if remote.json:
        output.print_json(found)
    else:
        for it in found.findings:
            print(output.printable(f"{it.level}: {it.check}: {it.detail}"))
        print(f"The books {'can' if found.ready else 'cannot'} close through {through}.")
    if not found.ready:
        sys.exit(1)


@periods.command
def close(through: str, /, *, remote: Remote = LOCAL) -> None:
    """Check the books, refuse every entry that is effective by this day, and sign the balances."""
    with Console(stderr=True).status("Checking and signing"):
        closed = remote.client.close_period(through)
    if remote.json:
        output.print_json(closed)
    else:
        _show_close(remote, closed.close)


@periods.command
def reopen(
    start: Annotated[str, Parameter(name="FROM")], /, *, reason: str, remote: Remote = LOCAL
) -> None:
    """Open the books again from this day on."""
    _show(remote, remote.client.reopen_period(start, reason))


@periods.command(name="list")
def list_closes(*, limit: int = 100, remote: Remote = LOCAL) -> None:
    """List the signed closes, newest first."""
    output.show_list(
        remote,
        output.first(remote.client.closes(), limit),
        {
            "Close": lambda it: it.id,
            "Through": lambda it: it.through,
            "Closed": lambda it: remote.time(it.closed_at),
            "By": lambda it: it.closed_by,
            "Status": lambda it: "reopened" if it.reopened else "stands",
        },
    )


@periods.command
def balances(id: Which, /, *, remote: Remote = LOCAL) -> None:
    """Print a close's signed balances as CSV."""
    for chunk in remote.client.closing_balances_csv(id):
        sys.stdout.buffer.write(chunk.encode())


@periods.command
def verify(
    id: Which,
    /,
    *,
    public_key: Annotated[Path | None, Parameter(help="Default: the data folder's key.")] = None,
    local: Local = HERE,
) -> None:
    """Check a close's signature, and recompute its balances from the postings."""
    from bahi.domain.errors import Refusal
    from bahi.features.audit import signing_keys
    from bahi.features.audit.closes import close_checks
    from bahi.ledger.closes import chosen, stands

    async def check(auditor: "Auditor") -> "tuple[str, list[Finding], bool]":
        if public_key:
            signing_keys.read_public_key(public_key)  # A wrong file is no fault of the books.
        try:
            close = chosen(await close_checks.list_signed(auditor), id)
        except Refusal as refusal:
            raise UsageError(refusal.detail) from None
        with progress("Recomputing", "balances") as report:
            findings = await close_checks.check_close(auditor, close, public_key, progress=report)
        return close.id, findings, await stands((await auditor.journals())[0].rows, close)

    name, findings, is_standing = local.audit(check)
    for finding in findings:
        print(output.printable(f"{finding.level}: {finding.detail}"))
    if any(finding.level == "fault" for finding in findings):
        sys.exit(1)
    if is_standing:
        print(f"{name} is signed by the ledger, and agrees with its books.")
    else:
        print(f"{name} is signed by the ledger, and agreed with its books until it was reopened.")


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
            "Currency": lambda it: it.currency,
            "Accounts": lambda it: it.accounts,
            "Debits": lambda it: remote.money(it.debits, it.currency),
            "Credits": lambda it: remote.money(it.credits, it.currency),
        },
    )
    for warning in manifest.warnings:
        print(output.printable(f"warning: {warning}"))
