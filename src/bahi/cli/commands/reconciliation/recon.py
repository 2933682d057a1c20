"""The `bahi recon` commands that match items and report on them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.reconciliation import files, sources
from bahi.cli.commands.reconciliation.inspection import inspect
from bahi.cli.options import MaxRows
from bahi.cli.remote import REMOTE, Remote
from bahi.client.errors import Forbidden
from bahi.client.reconciliation import Item, Standing, Trail

recon = App(name="recon", help="Reconcile the ledger with providers' reports and bank statements.")
recon.command(inspect)
recon.command(sources.sources)
for _command in (files.add, files.watch, files.files, files.withdraw):
    recon.command(_command)

_STAGES = {
    "captured": "Booked, and in no statement or report so far.",
    "reported": "The provider has it, and has not paid it out.",
    "paid_out": "The provider has paid it out. No line of the bank is known for that.",
    "arrived": "It is on the bank's statement.",
}


@recon.command
def status(*, remote: Remote = REMOTE) -> None:
    """Show how far each source is reconciled, and how many open cases it has."""
    _show_standings(remote, remote.client.standings())


@recon.command
def run(*, remote: Remote = REMOTE) -> None:
    """Match now all that has been posted and read. The server also does so by itself."""
    _show_standings(remote, remote.client.reconcile())


@recon.command
def items(
    *,
    source: str | None = None,
    type: str | None = None,
    state: str | None = None,
    file: str | None = None,
    batch: str | None = None,
    match: str | None = None,
    start: Annotated[date | None, Parameter(name="--from")] = None,
    to: date | None = None,
    limit: MaxRows = 100,
    remote: Remote = REMOTE,
) -> None:
    """List lines, postings and payouts, with what became of each.

    Parameters
    ----------
    type
        Only this type of item: line, posting or payout.
    state
        Only items in this state, such as matched, not_yet_due or missing_outside.
    """
    found = remote.client.recon_items(
        source=source,
        type=type,
        state=state,
        file=file,
        batch=batch,
        match=match,
        start=start,
        end=to,
    )
    show_items(remote, output.first(found, limit))


@recon.command
def match(*item_ids: str, reason: str, remote: Remote = REMOTE) -> None:
    """Match open items by hand. Lines and postings must come to the same."""
    show_items(remote, remote.client.match(item_ids, reason))


@recon.command
def unmatch(match_id: str, /, *, reason: str, remote: Remote = REMOTE) -> None:
    """Undo a match, or bring back a dismissed item. No rule will pair the items again."""
    show_items(remote, remote.client.unmatch(match_id, reason))


@recon.command
def clearing(
    source: str, /, *, limit: int = 100, csv: bool = False, remote: Remote = REMOTE
) -> None:
    """Show the payments that make up a provider's clearing balance.

    Parameters
    ----------
    limit
        How many of the oldest to show, up to 1000.
    csv
        Print them all, as CSV.
    """
    _catch_up(remote)
    if csv:
        output.print_document(remote.client.clearing_csv(source))
        return
    found = remote.client.clearing(source, limit=limit)
    if remote.json:
        output.print_json(found)
        return

    def money(amount: int) -> str:
        return remote.money(amount, found.currency)

    output.show_list(
        remote,
        found.data,
        {
            "Reference": lambda item: item.reference,
            "Amount": lambda item: money(item.amount),
            "Since": lambda item: item.since,
            "Days": lambda item: item.age_days,
            "State": lambda item: item.state,
            "Batch": lambda item: item.batch,
            "Case": lambda item: item.case,
        },
    )
    if found.next:
        print(f"These are the oldest of {found.items:,}; --csv prints all.")
    sums = [
        *found.by_state.items(),
        *((f"aged {age}", amount) for age, amount in found.by_age.items() if amount),
        (f"Balance of {found.account}", found.balance),
        (f"Held by {source}, by its files to {found.reported_through}", found.reported_balance),
        ("Difference", found.difference),
        ("Of which fees that are not booked yet", found.fees_to_book),
    ]
    print()
    output.print_table([found.currency, "Amount"], [(name, money(total)) for name, total in sums])


@recon.command
def trace(reference: str, /, *, remote: Remote = REMOTE) -> None:
    """Show where a payment's money is. Give its reference, the provider's, or its entry's id."""
    _catch_up(remote)
    if not (trails := remote.client.trace(reference)):
        raise UsageError(f"no posting on a source's account, and no line, goes by {reference!r}")
    if remote.json:
        output.print_json(trails)
        return
    for number, trail in enumerate(trails):
        print("\n" * bool(number) + _STAGES[trail.stage])
        _show_trail(remote, trail)


def _catch_up(remote: Remote) -> None:
    with suppress(Forbidden):  # A reader sees what the last run left.
        remote.client.reconcile()


def _show_trail(remote: Remote, trail: Trail) -> None:
    steps = [
        *(("Booked", item, item.entry_id) for item in trail.postings),
        *(("Reported", item, _place(item)) for item in trail.provider_lines),
        *(("Paid out", item, f"batch {item.batch}") for item in filter(None, [trail.payout])),
        *(("At the bank", item, _place(item)) for item in trail.bank_lines),
    ]
    output.print_table(
        ["Step", "Day", "Source", "Amount", "Reference", "Where"],
        (
            (
                step,
                item.day,
                item.source,
                remote.money(item.amount, item.currency),
                item.reference,
                where,
            )
            for step, item, where in steps
        ),
    )
    if trail.settled_by:
        print(f"Its settlement is booked as {trail.settled_by}.")
    if trail.cases:
        print(f"See {', '.join(trail.cases)}.")


def _place(item: Item) -> str:
    return f"{item.file}, line {item.place}"


def show_items(remote: Remote, found: Iterable[Item]) -> None:
    """Print lines, postings and payouts, with what became of each."""
    output.show_list(
        remote,
        found,
        {
            "Item": lambda item: item.id,
            "Type": lambda item: item.type,
            "Source": lambda item: item.source,
            "Day": lambda item: item.day,
            "Amount": lambda item: remote.money(item.amount, item.currency),
            "Reference": lambda item: item.reference,
            "State": lambda item: item.state,
            "Match or case": lambda item: " ".join(
                filter(None, [item.match, item.payout_match, item.case])
            ),
            "Where": lambda item: _place(item) if item.file else item.entry_id,
            "Text": lambda item: item.text[:60],
        },
    )


def _show_standings(remote: Remote, standings: Sequence[Standing]) -> None:
    output.show_list(
        remote,
        standings,
        {
            "Source": lambda standing: standing.source,
            "Statements to": lambda standing: standing.covered_through or "none yet",
            "Open cases": lambda standing: standing.open_cases,
            "Overdue": lambda standing: standing.overdue_cases,
            "Not yet due": lambda standing: standing.not_yet_due,
        },
    )
