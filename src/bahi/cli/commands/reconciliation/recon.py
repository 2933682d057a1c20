"""bahi recon"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from typing import Annotated

from cyclopts import App, Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.reconciliation import files, sources
from bahi.cli.commands.reconciliation.inspection import inspect
from bahi.cli.remote import LOCAL, Remote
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
def status(*, remote: Remote = LOCAL) -> None:
    """Show how each source stands."""
    _show_standings(remote, remote.client.standings())


@recon.command
def run(*, remote: Remote = LOCAL) -> None:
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
    limit: int = 100,
    remote: Remote = LOCAL,
) -> None:
    """List lines, postings and payouts, with what became of each.

    Parameters
    ----------
    type
        line, posting or payout.
    state
        Such as matched, not_yet_due or missing_outside.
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
def match(*item_ids: str, reason: str, remote: Remote = LOCAL) -> None:
    """Match open items by hand. Lines and postings must come to the same."""
    show_items(remote, remote.client.match(item_ids, reason))


@recon.command
def unmatch(match_id: str, /, *, reason: str, remote: Remote = LOCAL) -> None:
    """Part a match's items, or bring back a dismissed one. No rule will pair them again."""
    show_items(remote, remote.client.unmatch(match_id, reason))


@recon.command
def clearing(
    source: str, /, *, limit: int = 100, csv: bool = False, remote: Remote = LOCAL
) -> None:
    """Which payments make up a provider's clearing balance?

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
            "Reference": lambda it: it.reference,
            "Amount": lambda it: money(it.amount),
            "Since": lambda it: it.since,
            "Days": lambda it: it.age_days,
            "State": lambda it: it.state,
            "Batch": lambda it: it.batch,
            "Case": lambda it: it.case,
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
    output.print_table([found.currency, "Amount"], [(name, money(it)) for name, it in sums])


@recon.command
def trace(reference: str, /, *, remote: Remote = LOCAL) -> None:
    """Where is this payment's money? Give its reference, the provider's, or its entry's id."""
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
        *(("Booked", it, it.entry_id) for it in trail.postings),
        *(("Reported", it, _place(it)) for it in trail.provider_lines),
        *(("Paid out", it, f"batch {it.batch}") for it in filter(None, [trail.payout])),
        *(("At the bank", it, _place(it)) for it in trail.bank_lines),
    ]
    output.print_table(
        ["Step", "Day", "Source", "Amount", "Reference", "Where"],
        (
            (step, it.day, it.source, remote.money(it.amount, it.currency), it.reference, where)
            for step, it, where in steps
        ),
    )
    if trail.settled_by:
        print(f"Its settlement is booked as {trail.settled_by}.")
    if trail.cases:
        print(f"See {', '.join(trail.cases)}.")


def _place(item: Item) -> str:
    return f"{item.file}, line {item.place}"


def show_items(remote: Remote, found: Iterable[Item]) -> None:
    output.show_list(
        remote,
        found,
        {
            "Item": lambda it: it.id,
            "Type": lambda it: it.type,
            "Source": lambda it: it.source,
            "Day": lambda it: it.day,
            "Amount": lambda it: remote.money(it.amount, it.currency),
            "Reference": lambda it: it.reference,
            "State": lambda it: it.state,
            "Match or case": lambda it: " ".join(
                filter(None, [it.match, it.payout_match, it.case])
            ),
            "Where": lambda it: _place(it) if it.file else it.entry_id,
            "Text": lambda it: it.text[:60],
        },
    )


def _show_standings(remote: Remote, standings: Sequence[Standing]) -> None:
    output.show_list(
        remote,
        standings,
        {
            "Source": lambda it: it.source,
            "Statements to": lambda it: it.covered_through or "none yet",
            "Open cases": lambda it: it.open_cases,
            "Overdue": lambda it: it.overdue_cases,
            "Not yet due": lambda it: it.not_yet_due,
        },
    )
