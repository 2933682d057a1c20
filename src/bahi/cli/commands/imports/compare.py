"""The `bahi compare` command."""

import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
from cyclopts import Parameter

from bahi.cli import output
from bahi.cli.arguments import UsageError
from bahi.cli.commands.imports import options
from bahi.cli.commands.imports.options import PositiveSide, counted
from bahi.cli.options import DEFAULT_READING, FileOptions, MaxRows, errors_naming
from bahi.cli.progress import progress
from bahi.cli.remote import REMOTE, Remote
from bahi.cli.retries import with_retries
from bahi.features.imports.sources.balances import COLUMNS, Balances
from bahi.features.imports.sources.comparison import Comparison, Difference, Summary
from bahi.features.imports.sources.staging import Problems
from bahi.files.errors import RowError
from bahi.files.table import Table

_EVERY_SEGMENT = 100  # At this depth, a trial balance has a row for each account.


def compare(
    file: Path,
    /,
    *,
    as_of: Annotated[str | None, Parameter(help="The file's day, or time. Default: now.")] = None,
    prefix: Annotated[str | None, Parameter(help="Only the accounts under this.")] = None,
    positive: PositiveSide = None,
    limit: MaxRows = 100,
    reading: FileOptions = DEFAULT_READING,
    remote: Remote = REMOTE,
) -> None:
    """Check every balance against another system's file. Exits with 1 if any differs."""
    comparison = Comparison(remote.currencies, prefix)
    problems = Problems()
    with errors_naming(file):
        table = Table(file, COLUMNS, reading, remote.zone)
        balances = Balances(table.columns, positive)
        with_retries(partial(_read_ours, comparison, remote, prefix, as_of))
        _read_theirs(comparison, table, balances, problems)
        balances.check_signs()
    if problems.count:
        options.list_problems(file, problems, limit)
        raise UsageError(f"{file} has {counted(problems.count, 'problem')}; nothing was compared")

    differences = comparison.differences()
    listed = output.first(differences, limit)
    deque(differences, maxlen=0)  # The rest still count.
    summary = comparison.summary
    if not (summary.agree or summary.differ or summary.empty_on_one_side):
        raise UsageError("there is no account to compare, in the file or in the ledger")
    _show(remote, listed, summary)
    if summary.differ:
        sys.exit(1)


def _read_ours(
    comparison: Comparison, remote: Remote, prefix: str | None, as_of: str | None
) -> None:
    """Read our balances from a trial balance, which is one snapshot of every account and shard."""
    chunks = remote.client.trial_balance_csv(prefix, _EVERY_SEGMENT, as_of=as_of)
    with progress("Fetching", "balances") as report:
        for count, _ in enumerate(comparison.take_ours(chunks), 1):
            report(count)


def _read_theirs(
    comparison: Comparison, table: Table, balances: Balances, problems: Problems
) -> None:
    columns = set(table.columns or ())
    with progress("Reading", "rows") as report:
        for count, row in enumerate(table.rows(), 1):
            try:
                comparison.take_theirs(row, balances)
            except RowError as error:
                problems.add(error.row, error.cause)
            columns.update(row.cells)
            report(count, row.progress)
    options.note_unread(columns, COLUMNS)


def _show(remote: Remote, differences: list[Difference], summary: Summary) -> None:
    totals = [summary.totals[currency] for currency in sorted(summary.totals)]
    if remote.json:
        fields = msgspec.structs.asdict(summary)
        output.print_json({**fields, "totals": totals, "differences": differences})
        return
    if differences:
        output.show_list(remote, differences, _columns(remote))
        print()
    if totals:
        rows = [
            [total.currency, side, *(remote.money(amount, total.currency) for amount in amounts)]
            for total in totals
            for side, *amounts in (
                ("ours", total.our_debits, total.our_credits),
                ("theirs", total.their_debits, total.their_credits),
            )
        ]
        output.print_table(["Totals", "", "Debits", "Credits"], rows)
        print()
    for currency, amount in summary.migration_equity.items():
        if amount:
            print(f"Migration equity holds {remote.money(amount, currency)} {currency}.")
    if summary.empty_on_one_side:
        empty = counted(summary.empty_on_one_side, "account is", "accounts are")
        print(f"{empty} at 0 on one side and absent from the other.")
    agree = counted(summary.agree, "account agrees", "accounts agree")
    print(f"{agree}; {counted(summary.differ, 'differs', 'differ')}.")


def _columns(remote: Remote) -> dict[str, Callable[[Difference], object]]:
    def money(difference: Difference, amount: int | None) -> str:
        return remote.money(amount, difference.currency) if difference.currency else ""

    def gap(difference: Difference) -> int | None:
        return (
            None
            if difference.ours is None or difference.theirs is None
            else difference.ours - difference.theirs
        )

    return {
        "Account": lambda difference: difference.account,
        "Row": lambda difference: difference.row,
        "Finding": lambda difference: difference.finding.replace("_", " "),
        "Currency": lambda difference: difference.currency,
        "Ours": lambda difference: money(difference, difference.ours),
        "Theirs": lambda difference: money(difference, difference.theirs),
        "Difference": lambda difference: money(difference, gap(difference)),
    }
